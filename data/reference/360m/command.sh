#!/bin/sh
# Rebuilds this folder, in under half an hour on a GPU. Run it from the repository's root. Our run had
# SPEAKGR_DATA naming a folder with xquad/ and wikitext-2-raw/.
set -e
speakgr run --profile replication --model HuggingFaceTB/SmolLM2-360M-Instruct --methods sft,speakgr \
    --set evaluation.untrained=false --set train.checkpoint_every=2000 --out runs/360m
data/reference/keep.sh runs/360m 360m
