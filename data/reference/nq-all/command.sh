#!/bin/sh
# Rebuilds this folder, in under half an hour on a GPU. Run it from the repository's root. Our run had
# SPEAKGR_DATA naming a folder with nq-open/ and wikitext-2-raw/.
set -e
speakgr run --profile replication --data nq-open --set train.batch_size=48 --methods sft,speakgr,sft@lr=3e-4 \
    --set evaluation.untrained=false --set train.checkpoint_every=2000 --out runs/nq-all
data/reference/keep.sh runs/nq-all nq-all
