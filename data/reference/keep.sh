#!/bin/sh
# keep.sh RUN NAME: export a run as the reference run NAME, without its rankings and judgments, which are large.
set -e
python -c "from speakgr.runs import export_results as export; export('$1', 'data/reference/$2')"
find "data/reference/$2" -name '*.trec' -delete
