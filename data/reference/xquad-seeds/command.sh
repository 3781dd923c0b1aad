#!/bin/sh
# Rebuilds one seed's folder, as in `command.sh 0 sft nullspace`. Run it from the repository's root, with
# SPEAKGR_DATA naming a folder that holds xquad/, wikitext-2-raw/ and benchmarks/.
set -e
export OMP_NUM_THREADS=1
here=data/reference/xquad-seeds
seed=$1
shift
for method in "$@"; do
    speakgr run --config $here/settings.toml --seed "$seed" --methods "$method" --out "runs/xquad-seed-$seed"
    speakgr answers "runs/xquad-seed-$seed"
    python -c "from speakgr.runs import export_results as export; export('runs/xquad-seed-$seed', '$here/seed-$seed')"
done
