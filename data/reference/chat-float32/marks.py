"""`nullspace` with and without two new tokens after the query, on the validation questions.

Ordinary text never holds these marks, so they might give retrieval inputs of its own.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from speakgr import runs
from speakgr.experiment.inputs import read_inputs
from speakgr.measure.intervals import mean_interval
from speakgr.methods.nullspace import Nullspace
from speakgr.model import new_retriever
from speakgr.runs.models import open_model
from speakgr.search import Search
from speakgr.training.loop import start_training, train

folder = Path(sys.argv[1])  # a run that holds `nullspace`
config = runs.Run(folder).config
inputs = read_inputs(config)
queries = inputs.splits.validation
search = Search(folder, config, inputs.collection)

# A recommender's user tokens are new rows that train as the SID rows do.
marked = new_retriever(
    inputs.teacher, inputs.template, config.sids.levels, config.sids.codes, users=2
)
closing = [*marked.template.closing, *marked.model.vocabulary.user_rows]
marked = replace(marked, template=replace(marked.template, closing=closing))
state = start_training(Nullspace(), inputs.context(config, marked))
train(state, marked, search.sids, inputs.task.batches(folder, config), config.train)

found = {}
ranks = []
for name, retriever in [("marks", marked), ("no marks", open_model(folder / "nullspace", config))]:
    ranks.append(inputs.task.score(queries, inputs.task.rank(search, retriever, queries))["mrr@10"])
    drift = inputs.drift_texts["validation"].measure(retriever.model)
    found[name] = {"mrr@10": fmean(ranks[-1]), "fkl": drift.fkl}
gains = [with_marks - without for with_marks, without in zip(*ranks, strict=True)]
print(json.dumps(found | {"difference": fmean(gains), "interval": mean_interval(gains)}, indent=1))
