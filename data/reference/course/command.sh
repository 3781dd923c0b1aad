#!/bin/sh
# Rebuilds this folder: about 20 minutes on one core that has bfloat16. Run it from the repository's root.
set -e
run=runs/sample-course
python - <<'END'
from speakgr.course import open_lesson

# The paper's methods get every recording, so that notebooks 01 to 07 can show them without a model.
run = open_lesson(methods="sft,speakgr,adaptive")
for method in run.methods:
    for what in ("searches", "rollouts", "mechanism", "spectrum", "asked"):
        run.recorded(what, method)
for what in ("geometry", "asked"):
    run.recorded(what, "base")
run.answers
del run  # it holds the models that were measured

open_lesson(methods="sft@lr=3e-4")  # for notebook 03
open_lesson(methods="replay,orbit,orbit@tau=0.007")  # for notebook 08
open_lesson(methods="sft@sid_start=documents,nullspace@sid_start=documents").spectrum()  # for 11
END
data/reference/keep.sh $run course
for method in base sft speakgr adaptive; do  # an export leaves these out, but the sample is ours to quote
    cp $run/$method/recorded/asked.json data/reference/course/$method/recorded/
done
