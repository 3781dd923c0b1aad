#!/bin/sh
# Rebuilds this folder: about three minutes on one core. Run it from the repository's root.
set -e
python -c "from speakgr.course import open_shop; open_shop(methods='sft,orbit')"
data/reference/keep.sh runs/sample-course-shop shop
for name in popular prefix markov sft orbit; do  # notebook 09 shows what each recommends
    cp runs/sample-course-shop/$name/ranking.trec data/reference/shop/$name/
done
