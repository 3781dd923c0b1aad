#!/bin/sh
# Rebuilds this folder: about half an hour on one core. Its SIDs and splits are those of ../xquad-seeds. Run it
# from the repository's root, with SPEAKGR_DATA naming a folder that holds xquad/, wikitext-2-raw/ and benchmarks/.
set -e
export OMP_NUM_THREADS=1
name=xquad-constant-rate
speakgr run --config data/reference/xquad-seeds/settings.toml --set model.bfloat16=false --methods sft@decay_share=0 --out runs/$name
python -c "from speakgr.runs import export_results as export; export('runs/$name', 'data/reference/$name')"
