#!/bin/sh
# Rebuilds this folder: about ten minutes on one core that has bfloat16 instructions. Run it from the repository's
# root, with SPEAKGR_DATA naming a folder that holds xquad/, wikitext-2-raw/ and benchmarks/lambada.jsonl.
set -e
here=data/reference/chat
OMP_NUM_THREADS=1 speakgr run --config $here/settings.toml --methods chat --out runs/chat
data/reference/keep.sh runs/chat chat
