#!/bin/sh
# Rebuilds this folder: about 30 minutes on two cores. Run it from the repository's root.
set -e
speakgr notebooks --out runs/sample-course
python - <<'END'
from speakgr.course import open_lesson
from speakgr.runs import export_results

# Every recording for every method, so that a notebook can show any of them without a model.
run = open_lesson(out="runs/sample-course", methods="sft,speakgr,adaptive")
for method in run.methods:
    for what in ("snapshot", "searches", "rollouts", "mechanism"):
        run.recorded(what, method)
export_results(run.folder, "data/reference/course")
END
