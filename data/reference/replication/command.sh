#!/bin/sh
# Rebuilds these folders, in about eleven hours on one core that has bfloat16. Run it from the
# repository's root. Our runs had SPEAKGR_DATA naming a folder with xquad/, nq-open/ and wikitext-2-raw/.
set -e
export OMP_NUM_THREADS=1

# record CORPUS SEED METHODS [OPTION …]
record() {
    name=replication/$1/seed-$2
    seed=$2
    methods=$3
    shift 3
    speakgr run --profile replication --seed "$seed" --methods "$methods" --out "runs/$name" "$@"
    data/reference/keep.sh "runs/$name" "$name"
}

record xquad 0 sft,speakgr,sft@lr=3e-4,speakgr@lr=3e-4,nullspace,sft@lr=6e-4,speakgr@lr=6e-4,adaptive
for number in 1 2; do
    record xquad $number sft,speakgr,adaptive
done
targets=adaptive@epsilon=0.25,adaptive@epsilon=0.5,adaptive@epsilon=2
orbit=sft@decay_share=0,orbit@tau=0.007,orbit@tau=0.013,orbit@tau=0.02
record nq 0 sft,speakgr,adaptive,$targets,replay,$orbit --data nq-open --set data.max_documents=400
for number in 1 2; do
    record nq $number sft,speakgr,adaptive --data nq-open --set data.max_documents=400
done
