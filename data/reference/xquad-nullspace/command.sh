#!/bin/sh
# Rebuilds this folder: about an hour on one core. It is ../xquad-seeds/seed-0 in float32. Run it from the
# repository's root, with SPEAKGR_DATA naming a folder that holds xquad/, wikitext-2-raw/ and benchmarks/.
set -e
export OMP_NUM_THREADS=1
name=xquad-nullspace
speakgr run --config data/reference/xquad-seeds/settings.toml --set model.bfloat16=false --methods nullspace --out runs/$name
speakgr answers runs/$name
speakgr run --config data/reference/xquad-seeds/settings.toml --set model.bfloat16=false --methods sft@decay_share=0 --out runs/$name
python -c "from speakgr.runs import export_results as export; export('runs/$name', 'data/reference/$name')"
