#!/bin/sh
# Rebuilds this folder: about 55 minutes on two cores. Run it from the repository's root, with
# SPEAKGR_DATA naming a folder that holds xquad/, wikitext-2/ and benchmarks/lambada.jsonl.
set -e
name=xquad-small
speakgr run --config data/reference/short-prompts.toml --data $name --out runs/$name \
    --methods sft,speakgr,sft@lr=1e-4,speakgr@lr=1e-4,speakgr@prompts=12,speakgr@rollout_every=1 \
    --set 'train.steps=[3,35,12]' --set evaluation.blocks=32 --set evaluation.side_blocks=8 \
    --set language.other_text=benchmarks/lambada.jsonl
python -c "from speakgr.runs import export_results as export; export('runs/$name', 'data/reference/$name')"
