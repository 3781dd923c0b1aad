#!/bin/sh
# Rebuilds this folder: about half an hour on one core. Run it from the repository's root, with
# SPEAKGR_DATA naming a folder that holds wikitext-2/ and benchmarks/.
set -e
export OMP_NUM_THREADS=1
name=exam

# The rate is chosen on the trained questions alone.
mkdir -p runs
grep '"trained"' data/sample/exam.jsonl >runs/trained.jsonl
speakgr correct runs/trained.jsonl --out runs/$name-rates \
    --methods crn@lr=3e-4,crn@lr=1e-3,crn@lr=3e-3,crn@lr=1e-2 --set correct.dpo_steps=0 \
    --set model.bfloat16=false --set language.text=sample --set evaluation.blocks=1 --benchmarks sample --items 1
cp runs/$name-rates/corrections.json data/reference/$name/rates.json

methods=crn
for variant in crn crn@kl_weight=0.01 'crn@also_reads=[10,20]' crn@inject_at=24 crn@inject_at=8 lora; do
    methods="$methods,$variant@dpo_steps=0"
done
speakgr correct sample --out runs/$name --methods "$methods" --items 100 \
    --set model.bfloat16=false --set language.text=wikitext-2 --set evaluation.blocks=8
data/reference/keep.sh runs/$name $name
