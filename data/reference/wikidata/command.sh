#!/bin/sh
# Rebuilds this folder: about ten minutes on one core. Run it from the repository's root, with
# SPEAKGR_DATA naming a folder that holds wikitext-2/ and benchmarks/.
set -e
export OMP_NUM_THREADS=1
name=wikidata
python data/reference/$name/pairs.py
speakgr correct runs/$name.jsonl --out runs/$name --items 100 --set evaluation.blocks=8 \
    --set language.text=wikitext-2 --set model.bfloat16=false
python -c "from speakgr.runs import export_results as export; export('runs/$name', 'data/reference/$name')"
