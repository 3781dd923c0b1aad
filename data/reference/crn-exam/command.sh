#!/bin/sh
# Rebuilds this folder: a quarter of an hour on one core. Run it from the repository's root, with SPEAKGR_DATA naming
# a folder that holds wikitext-2-raw/, benchmarks/, and crn-exam/cehri_exam.json from github.com/eulogik/prajna (MIT).
set -e
export OMP_NUM_THREADS=1
speakgr correct "$SPEAKGR_DATA/crn-exam/cehri_exam.json" --out runs/crn-exam --items 100 --set evaluation.blocks=8 \
    --methods crn,crn@kl_weight=0.01,lora@kl_weight=0@dpo_steps=0@rank=19@alpha=38
data/reference/keep.sh runs/crn-exam crn-exam
