#!/bin/sh
# Rebuilds this folder: about 20 minutes on two otherwise idle cores, with 12 GB of memory. Run it
# from the repository's root, with SPEAKGR_DATA naming a folder that holds xquad/ and wikitext-2/.
set -e
here=data/reference/bench
speakgr bench steps search kl trie --config data/reference/short-prompts.toml --data xquad --json 2>&1 >$here/ratios.json | grep -v 'repeats the held-out' >$here/notes.txt
speakgr bench --scale --json >$here/scale.json
OMP_NUM_THREADS=1 speakgr bench orbit cache --config data/reference/short-prompts.toml --data xquad --json 2>&1 >$here/rivals.json |
    grep -v 'repeats the held-out' >$here/rivals.txt
