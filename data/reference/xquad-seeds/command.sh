#!/bin/sh
# Rebuilds these folders: about an hour and a half on one core that has bfloat16. Run it from the
# repository's root, with SPEAKGR_DATA naming a folder that holds xquad/, wikitext-2-raw/ and benchmarks/.
set -e
export OMP_NUM_THREADS=1
here=data/reference/xquad-seeds
for seed in 0 1 2; do
    speakgr run --config $here/settings.toml --seed $seed --methods sft,speakgr,nullspace --out runs/xquad-seed-$seed
done
speakgr answers runs/xquad-seed-0
for seed in 0 1 2; do
    data/reference/keep.sh runs/xquad-seed-$seed xquad-seeds/seed-$seed
done
python data/reference/leakage.py runs/xquad-seed-0 >$here/seed-0/leakage.json
