#!/bin/sh
# Rebuilds this folder: about an hour on one core. Run it from the repository's root, with SPEAKGR_DATA
# naming a folder that holds xquad/, wikitext-2-raw/ and benchmarks/lambada.jsonl.
set -e
export OMP_NUM_THREADS=1
here=data/reference/cost
cheap="speakgr@prompts=1@text=fixed speakgr@prompts=2@passage_every=0@rollout_every=12"
for method in sft speakgr@prompts=1@rollout_every=24 nullspace speakgr sft@decay_share=0 $cheap; do
    speakgr run --config $here/settings.toml --methods $method --out runs/cost
    python -c "from speakgr.runs import export_results as export; export('runs/cost', '$here')"
done
