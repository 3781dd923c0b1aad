#!/bin/sh
# Rebuilds this folder: about 20 minutes on one core. Run it from the repository's root.
set -e
OMP_NUM_THREADS=1 python - <<'END'
from speakgr.course import open_lesson
from speakgr.runs import export_results

overrides = {
    "model": {"sid_start": "noise", "query_template": "Query: {query}\n"},
    "train.steps": [4, 32, 14],
    "speak.rollout_every": 10,
    "nullspace.pull": 0.03,
    "evaluation.snapshots": [],
}
run = open_lesson(out="runs/spectrum", methods="sft,speakgr,nullspace", overrides=overrides)
for method in run.methods:
    run.recorded("spectrum", method)
export_results(run.folder, "data/reference/spectrum")
END
