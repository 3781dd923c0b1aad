#!/bin/sh
# Rebuilds this folder: about ten minutes on one core. Run it from the repository's root, with
# SPEAKGR_DATA naming a folder that holds wikitext-2/.
set -e
export OMP_NUM_THREADS=1
name=exam-chat
speakgr correct sample --out runs/$name --methods crn --benchmarks sample --items 1 --set model.chat=true \
    --set model.bfloat16=false --set language.text=wikitext-2 --set evaluation.blocks=8
python -c "from speakgr.runs import export_results as export; export('runs/$name', 'data/reference/$name')"
