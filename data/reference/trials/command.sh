#!/bin/sh
# Rebuilds validation.csv: a run for each line of trials.txt, JOBS of them at once. Run it from the repository's root,
# with SPEAKGR_DATA naming a folder that holds xquad/, squad-dev/, cranfield/, amazon-office/ and wikitext-2-raw/.
set -e
export OMP_NUM_THREADS=1
here=data/reference/trials
xargs -L 1 -P "${JOBS:-1}" sh -c \
    'speakgr run --config '$here'/settings.toml --out runs/trials/$0 "$@" && rm -r runs/trials/$0/*/model' <$here/trials.txt
python $here/table.py runs/trials/* >$here/validation.csv
