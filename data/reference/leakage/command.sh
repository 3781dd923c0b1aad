#!/bin/sh
# Rebuilds this folder: about 30 minutes on one core that has bfloat16. Run it from the repository's
# root. Our run had SPEAKGR_DATA naming a folder with xquad/ and wikitext-2-raw/.
set -e
export OMP_NUM_THREADS=1
here=data/reference/leakage
methods=adaptive,replay,orbit,soup,interpolate,weight_decay,lora,orbit_lora,gated_lora,crn,chat
speakgr run --config $here/settings.toml --methods $methods --out runs/leakage
python data/reference/leakage.py runs/leakage >$here/leakage.json
