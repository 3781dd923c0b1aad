#!/bin/sh
# Rebuilds this folder: about ten minutes on one core. Run it from the repository's root.
set -e
python -c "from speakgr.course import open_shop; open_shop(methods='sft,orbit')"
data/reference/keep.sh runs/sample-course-shop shop
for method in sft orbit; do  # notebook 09 shows what they recommend
    cp runs/sample-course-shop/$method/ranking.trec data/reference/shop/$method/
done
