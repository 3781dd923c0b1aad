#!/bin/sh
# Rebuilds this folder: under three hours on one core. Run it from the repository's root, with SPEAKGR_DATA
# naming a folder that holds squad-dev/dev-v1.1.json, wikitext-2-raw/ and benchmarks/lambada.jsonl.
set -e
export OMP_NUM_THREADS=1
speakgr run --config data/reference/squad/settings.toml --methods sft,speakgr,adaptive,nullspace --out runs/squad
python - <<'END'
from pathlib import Path

from speakgr.course.run import Run

Run(Path("runs/squad"), "", ["sft", "speakgr"], live=True).mechanism()
END
data/reference/keep.sh runs/squad squad
