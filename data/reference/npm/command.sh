#!/bin/sh
# Rebuilds conversations.json, on one core that has bfloat16 instructions. Run it from the repository's root, with
# SPEAKGR_DATA naming a folder that holds wikitext-2-raw/.
set -e
here=data/reference/npm
export OMP_NUM_THREADS=1

# Six pages of the manual that npm 11.19 installs. The questions are model-written, and training does not see them.
manual=$(npm root --global)/npm/docs/content
mkdir -p runs/npm-docs
for page in configuring-npm/folders configuring-npm/install configuring-npm/npm-shrinkwrap-json \
    configuring-npm/npmrc using-npm/orgs using-npm/removal; do
    cp "$manual/$page.md" runs/npm-docs
done
speakgr run --data runs/npm-docs --methods chat --out runs/npm --set model.bfloat16=true --set model.sid_start=noise \
    --set sids.per_code=0 --set train.lr=3e-4 --set 'train.passes=[1,1,1.5]' --set train.min_steps=100 --set nullspace.pull=0.03
python $here/converse.py runs/npm $here/questions.tsv >$here/conversations.json
