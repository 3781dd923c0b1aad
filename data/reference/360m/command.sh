#!/bin/sh
# Rebuilds this folder: about 50 minutes on one core. Run it from the repository's root, with SPEAKGR_DATA
# naming a folder that holds xquad/, wikitext-2-raw/ and benchmarks/lambada.jsonl.
set -e
export OMP_NUM_THREADS=1
here=data/reference/360m
speakgr run --config $here/settings.toml --methods sft,nullspace --out runs/360m
python -c "from speakgr.runs import export_results as export; export('runs/360m', '$here')"
rm $here/*/ranking.trec
