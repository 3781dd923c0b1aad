#!/bin/sh
# Rebuilds this folder: the course's SIDs and batches, with the SID rows started from noise. Run it from the repository's root.
set -e
python - <<'END'
from speakgr.course import open_lesson

open_lesson(out="runs/sample-course-noise", methods="sft", overrides={"model.sid_start": "noise"})
END
data/reference/keep.sh runs/sample-course-noise course-noise
