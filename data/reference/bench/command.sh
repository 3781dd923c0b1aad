#!/bin/sh
# Rebuilds this folder: about 40 minutes on two otherwise idle cores, with 12 GB of memory. Run it from the
# repository's root, with TRL installed and SPEAKGR_DATA naming a folder that holds
# xquad/ and wikitext-2-raw/.
set -e
here=data/reference/bench
speakgr bench steps trl search kl trie --data xquad --set model.bfloat16=false --json 2>&1 >$here/ratios.json |
    grep -v -e 'repeats the held-out' -e FutureWarning -e warnings.warn >$here/notes.txt
OMP_NUM_THREADS=1 speakgr bench search --data xquad --set model.bfloat16=true --json >$here/search.json
speakgr bench --scale --json >$here/scale.json
OMP_NUM_THREADS=1 speakgr bench orbit cache --set model.bfloat16=false --data xquad --json 2>&1 >$here/rivals.json |
    grep -v 'repeats the held-out' >$here/rivals.txt
