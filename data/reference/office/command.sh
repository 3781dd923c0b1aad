#!/bin/sh
# Rebuilds this folder: about three hours on one core. Run it from the repository's root, with
# SPEAKGR_DATA naming a folder that holds amazon-office/, wikitext-2/ and benchmarks/lambada.jsonl.
set -e
export OMP_NUM_THREADS=1
name=office
speakgr run --config data/reference/short-prompts.toml --data amazon-office --out runs/$name \
    --methods sft,speakgr,orbit,soup,nullspace,nullspace+speakgr \
    --set recommend.use_index=false --set recommend.validation_users=300 --set model.sid_noise=1.0 \
    --set 'train.steps=[0,0,200]' --set train.batch_size=16 --set train.micro_batch_size=128 \
    --set speak.prompts=4 --set speak.max_tokens=24 --set orbit.tau=0.002 --set soup.every=50 \
    --set evaluation.blocks=16 --set evaluation.side_blocks=4 --set evaluation.probe_every=20 \
    --set evaluation.probe_blocks=2 --set language.other_text=benchmarks/lambada.jsonl
python -c "from speakgr.runs import export_results as export; export('runs/$name', 'data/reference/$name')"
rm data/reference/$name/test_qrels.trec data/reference/$name/*/ranking.trec  # large, and the data's own

# The full Beauty files load and train. This needs amazon-beauty/ too.
speakgr run --config data/reference/short-prompts.toml --data amazon-beauty --out runs/beauty --methods sft --set 'train.steps=[0,0,20]' \
    --set recommend.validation_users=16 --set recommend.test_users=16 --set model.sid_noise=1.0 \
    --set train.batch_size=16 --set train.micro_batch_size=128 \
    --set evaluation.blocks=1 --set evaluation.side_blocks=1 --set evaluation.probe_blocks=1
cp runs/beauty/sft/history.jsonl data/reference/$name/beauty.jsonl
