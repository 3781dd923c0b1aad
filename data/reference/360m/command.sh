#!/bin/sh
# Rebuilds this folder: about 50 minutes on one core. Run it from the repository's root, with SPEAKGR_DATA
# naming a folder that holds xquad/, wikitext-2-raw/ and benchmarks/lambada.jsonl.
set -e
export OMP_NUM_THREADS=1
here=data/reference/360m
speakgr run --config $here/settings.toml --methods sft,nullspace --out runs/360m
data/reference/keep.sh runs/360m 360m
