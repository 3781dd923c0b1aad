#!/bin/sh
# Rebuilds validation.csv: about an hour on one core that has bfloat16 instructions. Run it from the repository's
# root, with SPEAKGR_DATA naming a folder that holds xquad/, cranfield/ and wikitext-2-raw/.
set -e
export OMP_NUM_THREADS=1
here=data/reference/trials
trial() {
    name=$1
    shift
    speakgr run --config $here/settings.toml --out runs/trials/$name "$@"
}
no_cue='model.query_template="Query: {query}\n"'
# Without its queries, which are all for testing, Cranfield is measured on held-out sentences.
abstracts="--data cranfield/cran.all.1400.xml --set data.max_documents=400 --set data.passage_words=700"

trial xquad-2 --data xquad --set "$no_cue" --methods nullspace,sft,nullspace@sid_lr_scale=3
trial xquad-2-questions --data xquad --set "$no_cue" --set pseudo_queries.form=questions --methods nullspace
trial xquad-2-terms --data xquad --methods sft,nullspace,sft@lr=1.5e-4,nullspace@train.lr=1.5e-4@budget=0.01
trial xquad-1-terms --data xquad --set sids.per_code=1 --methods nullspace
trial abstracts-2 $abstracts --set "$no_cue" --methods nullspace,nullspace@sid_lr_scale=3
trial abstracts-2-terms $abstracts --methods nullspace

python - runs/trials/* >$here/validation.csv <<'END'
import sys

import pandas as pd

from speakgr.runs import open_run

tables = {run.rpartition("/")[2]: open_run(run).table("validation") for run in sys.argv[1:]}
table = pd.concat(tables, names=["trial"]).reset_index().dropna(subset=["mrr@10", "fkl"])
table[["trial", "method", "mrr@10", "ndcg@10", "fkl"]].to_csv(sys.stdout, index=False, float_format="%.3f")
END
