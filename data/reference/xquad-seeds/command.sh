#!/bin/sh
# Rebuilds these folders: about six hours on one core. Run it from the repository's root,
# with SPEAKGR_DATA naming a folder that holds xquad/, wikitext-2-raw/ and benchmarks/.
set -e
export OMP_NUM_THREADS=1
here=data/reference/xquad-seeds
train() {
    speakgr run --config $here/settings.toml --seed $1 --methods $2 --out runs/xquad-seed-$1
}

for seed in 0 1 2; do
    train $seed sft,speakgr,nullspace,adaptive
done
speakgr answers runs/xquad-seed-0
train 0 sft@lr=4.5e-4,orbit,orbit@tau=0.000375,orbit@tau=0.0015,replay,adaptive@epsilon=0.28,adaptive@epsilon=0.035
train 0 speakgr@prompts=6@max_tokens=32@passage_every=0@positions=sampled@rollout_every=1    # the paper's speak loss
python - <<'END'
from pathlib import Path

from speakgr.course.run import Run

Run(Path("runs/xquad-seed-0"), "", ["sft@lr=4.5e-4"], live=True).mechanism()
END
for seed in 0 1 2; do
    data/reference/keep.sh runs/xquad-seed-$seed xquad-seeds/seed-$seed
done
