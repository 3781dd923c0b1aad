#!/bin/sh
# Rebuilds this folder: under two hours on one core. Run it from the repository's root, with SPEAKGR_DATA
# naming a folder that holds cranfield/, wikitext-2-raw/ and benchmarks/lambada.jsonl.
set -e
export OMP_NUM_THREADS=1
here=data/reference/cranfield
speakgr run --config $here/settings.toml --methods sft,nullspace --out runs/cranfield
data/reference/keep.sh runs/cranfield cranfield
