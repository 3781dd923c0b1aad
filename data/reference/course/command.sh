#!/bin/sh
# Rebuilds this folder and ../course-noise: about 20 minutes on two cores. Run it from the repository's root.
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
for method in ["base", *run.methods]:
    run.recorded("asked", method)

# For notebook 02: the same SIDs and batches, with the SID rows started from noise.
noise = open_lesson(
    out="runs/sample-course-noise", methods="sft", overrides={"model.sid_start": "noise"}
)
export_results(noise.folder, "data/reference/course-noise")
END
speakgr answers runs/sample-course
python -c "from speakgr.runs import export_results as export; export('runs/sample-course', 'data/reference/course')"
for method in base sft speakgr adaptive; do  # an export leaves these out, but the sample is ours to quote
    cp runs/sample-course/$method/recorded/asked.json data/reference/course/$method/recorded/
done
