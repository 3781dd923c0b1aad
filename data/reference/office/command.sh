#!/bin/sh
# Rebuilds this folder: about an hour on one core. Run it from the repository's root, with
# SPEAKGR_DATA naming a folder that holds amazon-office/, wikitext-2-raw/ and benchmarks/.
set -e
export OMP_NUM_THREADS=1
speakgr run --config data/reference/office/settings.toml --methods sft,interpolate,orbit,soup,weight_decay --out runs/office
speakgr benchmarks runs/office benchmarks/arc_easy.jsonl benchmarks/lambada.jsonl benchmarks/piqa.jsonl --items 100
data/reference/keep.sh runs/office office
