#!/bin/sh
# Rebuilds this folder: about 20 minutes on two cores. Run it from the repository's root.
set -e
run=runs/sample-course
python - <<'END'
from speakgr.course import open_lesson

# Every recording for every method, so that a notebook can show any of them without a model.
run = open_lesson(methods="sft,speakgr,adaptive,nullspace")
for method in run.methods:
    for what in ("snapshot", "searches", "rollouts", "mechanism", "spectrum", "asked"):
        run.recorded(what, method)
for what in ("geometry", "asked"):
    run.recorded(what, "base")
END
speakgr answers $run
data/reference/keep.sh $run course
for method in base sft speakgr adaptive nullspace; do  # an export leaves these out, but the sample is ours to quote
    cp $run/$method/recorded/asked.json data/reference/course/$method/recorded/
done
