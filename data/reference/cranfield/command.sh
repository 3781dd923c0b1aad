#!/bin/sh
# Rebuilds this folder: about 70 minutes on one core that has bfloat16. Run it from the repository's root, with
# SPEAKGR_DATA naming a folder that holds cranfield/, wikitext-2-raw/ and benchmarks/lambada.jsonl.
set -e
export OMP_NUM_THREADS=1
here=data/reference/cranfield
speakgr run --config $here/settings.toml --methods sft,speakgr,nullspace --out runs/cranfield
data/reference/keep.sh runs/cranfield cranfield
python data/reference/leakage.py runs/cranfield >$here/leakage.json
