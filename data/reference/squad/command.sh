#!/bin/sh
# Rebuilds this folder: about an hour on one core that has bfloat16. Run it from the repository's root, with
# SPEAKGR_DATA naming a folder that holds squad-dev/dev-v1.1.json, wikitext-2-raw/ and benchmarks/lambada.jsonl.
set -e
export OMP_NUM_THREADS=1
here=data/reference/squad
speakgr run --config $here/settings.toml --methods sft,speakgr,nullspace --out runs/squad
data/reference/keep.sh runs/squad squad
python data/reference/leakage.py runs/squad >$here/leakage.json
