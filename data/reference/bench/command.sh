#!/bin/sh
# Rebuilds this folder: about 40 minutes on two otherwise idle cores, with 12 GB of memory. Run it from the
# repository's root, with TRL installed and SPEAKGR_DATA naming a folder that holds
# xquad/ and wikitext-2-raw/.
set -e
here=data/reference/bench
speakgr bench steps trl search kl trie --data xquad --set model.bfloat16=false --device cpu --json 2>&1 >$here/ratios.json |
    grep -v -e 'repeats the held-out' -e FutureWarning -e warnings.warn >$here/notes.txt
OMP_NUM_THREADS=1 speakgr bench search --data xquad --set model.bfloat16=true --device cpu --json >$here/search.json
speakgr bench --scale --device cpu --json >$here/scale.json
OMP_NUM_THREADS=1 speakgr bench orbit cache --set model.bfloat16=false --data xquad --device cpu --json 2>&1 >$here/rivals.json |
    grep -v 'repeats the held-out' >$here/rivals.txt

# The rest takes two minutes, and needs a CUDA device.
python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' || exit 0
export OMP_NUM_THREADS=4
{
    speakgr bench steps trl search --data xquad --random-weights --json >$here/gpu.json
    speakgr bench steps --profile replication --random-weights --json >$here/gpu-replication.json
    speakgr bench steps trl --profile gpu --data xquad --random-weights --json >$here/gpu-qwen3.json
} 2>&1 | grep -e 'with random weights' -e 'Median seconds' >$here/gpu.txt
