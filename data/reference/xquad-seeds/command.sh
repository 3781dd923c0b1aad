#!/bin/sh
# Rebuilds these folders: about half an hour a seed, on one core that has bfloat16 instructions. Run it from the
# repository's root, with SPEAKGR_DATA naming a folder that holds xquad/, wikitext-2-raw/ and benchmarks/.
set -e
export OMP_NUM_THREADS=1
here=data/reference/xquad-seeds
for seed in 0 1 2; do
    run=runs/xquad-seed-$seed
    speakgr run --config $here/settings.toml --seed $seed --methods sft,speakgr,nullspace --out $run
    if [ $seed = 0 ]; then
        speakgr answers $run
    fi
    python -c "from speakgr.runs import export_results as export; export('$run', '$here/seed-$seed')"
done
speakgr export $here/seed-0 $here/seed-1 $here/seed-2 --out runs/xquad-seeds    # the means and intervals
