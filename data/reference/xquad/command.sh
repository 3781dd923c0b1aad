#!/bin/sh
# Rebuilds this folder: about 160 minutes on two cores. Run it from the repository's root, with
# SPEAKGR_DATA naming a folder that holds xquad/, wikitext-2/ and benchmarks/lambada.jsonl.
set -e
strict=adaptive@epsilon=0.12@min_weight=0.5@max_weight=4
speakgr run --config data/reference/short-prompts.toml --data xquad --out runs/xquad \
    --methods sft,sft@lr=6e-4,sft@lr=1.5e-4,speakgr,$strict,adaptive \
    --set language.other_text=benchmarks/lambada.jsonl
speakgr answers runs/xquad --methods sft,speakgr,adaptive
python -c "from speakgr.runs import export_results as export; export('runs/xquad', 'data/reference/xquad')"
