#!/bin/sh
# Rebuilds this folder: about 45 minutes on two cores. Run it from the repository's root, with
# SPEAKGR_DATA naming a folder that holds xquad/, wikitext-2/ and benchmarks/lambada.jsonl.
set -e
name=xquad-small-high-rate
speakgr run --config data/reference/short-prompts.toml --data xquad-small --out runs/$name \
    --methods sft,speakgr,adaptive,adaptive@epsilon=0.3,adaptive@epsilon=1.2 \
    --set train.lr=1e-3 --set 'train.steps=[3,35,12]' --set adaptive.epsilon=0.6 \
    --set evaluation.blocks=32 --set evaluation.side_blocks=8 \
    --set language.other_text=benchmarks/lambada.jsonl
python -c "from speakgr.runs import export_results as export; export('runs/$name', 'data/reference/$name')"
