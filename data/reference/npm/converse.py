"""converse.py RUN QUESTIONS: ask each question in a fresh conversation, and say what happened."""

import json
import sys
from collections import defaultdict
from statistics import fmean

from speakgr.config import DataSettings
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.sources import with_queries
from speakgr.measure.answers import says
from speakgr.measure.intervals import mean_interval
from speakgr.serving import load_chat, load_run

folder, questions = sys.argv[1:]
chat = load_chat(folder)
searchers = {"its own search": chat, "BM25": load_run(folder, "bm25")}
corpus = with_queries(Corpus(chat.documents), DataSettings(queries=questions))
marks = defaultdict(list)
for id_, question in corpus.queries.items():
    chat.reset()
    reply = chat.say(question, max_tokens=64)
    right = corpus.relevant(id_)
    marks["searches"].append(reply.searched)
    marks["cites nothing"].append(not reply.sources)
    marks["cites the right document"].append([one.id for one in reply.sources] == right)
    marks["holds the answer"].append(says(reply.text, corpus.answers[id_]))
    for name, run in searchers.items():
        marks[f"right document first: {name}"].append([run.search(question, 1)[0].id] == right)

shares = {
    name: {"mean": fmean(values), "interval": mean_interval(values), "of": len(values)}
    for name, values in marks.items()
}
print(json.dumps(shares, indent=1))
