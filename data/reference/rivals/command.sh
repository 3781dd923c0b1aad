#!/bin/sh
# Rebuilds this folder: about three hours on one core. Run it from the repository's root,
# with SPEAKGR_DATA naming a folder that holds xquad/, wikitext-2/ and benchmarks/.
set -e
export OMP_NUM_THREADS=1
name=rivals
methods=sft,sft@lr=1e-4,weight_decay,orbit@tau=0.001,orbit,orbit@tau=0.0025,soup,interpolate
methods=$methods,speakgr,adaptive,speakgr@text=fixed,notebooks/reverse_kl.py:ReverseKL,replay
methods=$methods,lora,lora@lr=3e-3,orbit_lora@lr=3e-3@distance=l2@tau=35,gated_lora@lr=3e-3,crn
speakgr run --config data/reference/short-prompts.toml --data xquad-small --out runs/$name --methods $methods \
    --set 'train.steps=[3,35,12]' --set speak.prompts=4 --set speak.max_tokens=24 \
    --set evaluation.blocks=16 --set evaluation.side_blocks=4 \
    --set evaluation.probe_every=50 --set evaluation.probe_blocks=2 \
    --set language.other_text=benchmarks/lambada.jsonl
speakgr benchmarks runs/$name --items 100
python -c "from speakgr.runs import export_results as export; export('runs/$name', 'data/reference/$name')"
