#!/bin/sh
# Rebuilds replies.jsonl: about five minutes on one core. Run it from the repository's root.
# The turns are model-written, and were chosen before the model was trained.
set -e
here=data/reference/notes
speakgr run --data data/sample/notes --methods chat --out runs/notes \
    --set language.text=sample --set evaluation.blocks=4 --set evaluation.side_blocks=1 --set evaluation.probe_blocks=1
speakgr chat runs/notes --json <$here/turns.txt >$here/replies.jsonl
