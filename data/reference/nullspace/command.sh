#!/bin/sh
# Rebuilds this folder: about 40 minutes on one core that has bfloat16 instructions. Run it from the
# repository's root, with SPEAKGR_DATA naming a folder that holds xquad/, wikitext-2/ and benchmarks/lambada.jsonl.
set -e
export OMP_NUM_THREADS=1
name=nullspace
ablations=nullspace@pull=0.003,nullspace@pull=0,data/reference/$name/ablation.py:UsualBasis
speakgr run --config data/reference/short-prompts.toml --data xquad-small --out runs/$name --methods nullspace,sft,$ablations,nullspace+speakgr \
    --set 'train.steps=[3,35,12]' --set evaluation.blocks=16 --set evaluation.side_blocks=8 \
    --set evaluation.probe_every=50 --set evaluation.probe_blocks=2 --set evaluation.reread=5 \
    --set model.bfloat16=true --set language.other_text=benchmarks/lambada.jsonl
python -c "from speakgr.runs import export_results as export; export('runs/$name', 'data/reference/$name')"
