#!/bin/sh
# Rebuilds this folder: about an hour on one core. Run it as ../chat/command.sh is run.
set -e
here=data/reference/chat-float32
export OMP_NUM_THREADS=1
speakgr run --config data/reference/chat/settings.toml --set model.bfloat16=false \
    --methods chat,nullspace,chat@reading_weight=0 --out runs/chat-float32
python -c "from speakgr.runs import export_results as export; export('runs/chat-float32', '$here')"
