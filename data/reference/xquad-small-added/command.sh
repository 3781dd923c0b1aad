#!/bin/sh
# Rebuilds this folder: about 10 minutes on two cores, after ../xquad-small/command.sh and from the
# same place. Of XQuAD's first 100 paragraphs, that run has 80.
set -e
name=xquad-small-added
speakgr add runs/xquad-small xquad --set data.max_documents=100 --out runs/$name
python -c "from speakgr.runs import export_results as export; export('runs/$name', 'data/reference/$name')"
