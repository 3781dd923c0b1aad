#!/bin/sh
# Rebuilds coverage.csv: about an hour on one core. Run it like command.sh.
set -e
export OMP_NUM_THREADS=1
here=data/reference/trials
trial() {
    name=$1
    shift
    speakgr run --config $here/settings.toml --set model.bfloat16=false --set train.lr=1.5e-4 \
        --methods sft --out runs/coverage/$name "$@"
}
abstracts="--data cranfield/cran.all.1400.xml --set data.max_documents=400 --set data.passage_words=700"
trial abstracts $abstracts
trial abstracts-long-spans $abstracts --set pseudo_queries.span_words=20

# Held-out sentences would favour spans, so generated questions are judged on XQuAD's real ones.
# As on Cranfield, no real question trains.
untaught="--data xquad-small --set train.passes=[0.5,0.5,0]"
trial paragraphs $untaught
python - runs/coverage/paragraphs/documents.jsonl >runs/coverage/generated.jsonl <<'END'
import json
import sys

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("google/flan-t5-base")
model = AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-base")
torch.manual_seed(0)
for document in map(json.loads, open(sys.argv[1])):
    prompt = tokenizer(f"Ask a question about this passage: {document['text']}", return_tensors="pt")
    drawn = model.generate(**prompt, do_sample=True, top_k=10, max_new_tokens=24, num_return_sequences=14)
    queries = tokenizer.batch_decode(drawn, skip_special_tokens=True)
    print(json.dumps({"_id": document["id"], "queries": list(filter(str.strip, queries))}))
END
trial paragraphs-generated $untaught --set pseudo_queries.file=runs/coverage/generated.jsonl

python - runs/coverage/*/ >$here/coverage.csv <<'END'
import sys
from pathlib import Path

import pandas as pd

from speakgr.runs import open_run

tables = {Path(run).name: open_run(run).table("validation") for run in sys.argv[1:]}
table = pd.concat(tables, names=["trial"]).reset_index().query("method == 'sft'")
table[["trial", "mrr@10", "ndcg@10", "fkl"]].to_csv(sys.stdout, index=False, float_format="%.3f")
END
