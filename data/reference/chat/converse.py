"""Hold real conversations with a trained run, and write what happened. Every turn is a fresh one.

converse.py xquad RUN              the run's test questions, and those of other articles
converse.py file RUN QUESTIONS     a table of questions, beside BM25
"""

import json
import random
import sys
from collections.abc import Sequence
from operator import sub
from pathlib import Path
from statistics import fmean
from typing import Any

from speakgr.config import DataSettings
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.sources import load_corpus, with_queries
from speakgr.exam import take_exam
from speakgr.measure.answers import f1, says
from speakgr.measure.intervals import mean_interval
from speakgr.runs import Run
from speakgr.runs.models import open_reader
from speakgr.search import Search
from speakgr.serving import Conversation, Reply, load_chat, load_run
from speakgr.serving.searching import Found
from speakgr.stored import read_stored

STRAYS = 40
SECOND_TURNS = 12
MOST_TOKENS = 64
FOLLOW_UPS = ("And who was involved?", "how come?", "What year was it?", "Can you say more on it?")


def fresh(chat: Conversation, text: str) -> Reply:
    chat.reset()
    return chat.say(text, max_tokens=MOST_TOKENS)


def shares(measures: dict[str, list[Any]]) -> dict[str, Any]:
    return {
        name: {"mean": fmean(values), "interval": mean_interval(values), "of": len(values)}
        for name, values in measures.items()
    }


def ids_of(found: Sequence[Found]) -> list[str]:
    return [one.id for one in found]


def answered(corpus: Corpus, replies: dict[str, Reply]) -> dict[str, list[Any]]:
    return {
        "searches": [reply.searched for reply in replies.values()],
        "cites nothing": [not reply.sources for reply in replies.values()],
        "cites the right document": [
            ids_of(reply.sources) == corpus.relevant(id_) for id_, reply in replies.items()
        ],
    }


def xquad(folder: Path) -> dict[str, Any]:
    collection = read_stored(folder)
    chat = load_chat(folder)
    whole = load_corpus("xquad")
    corpus = collection.corpus
    ids = collection.splits.test
    outside = [whole.queries[id_] for id_ in whole.queries if id_ not in corpus.queries]
    strays = random.Random(0).sample(outside[: len(outside) // 2], STRAYS)
    replies = {}
    kept = []
    stuck = []
    for id_ in ids:
        replies[id_] = first = fresh(chat, corpus.queries[id_])
        if first.sources and len(kept) + len(stuck) < 2 * SECOND_TURNS:
            if len(kept) == len(stuck):
                second = chat.say(FOLLOW_UPS[len(kept) % len(FOLLOW_UPS)], max_tokens=1)
                kept.append(ids_of(second.sources) == ids_of(first.sources[:1]))
            else:
                stuck.append(bool(chat.say(strays[len(stuck)], max_tokens=1).sources))
    config = Run(folder).config
    original = open_reader(folder / "base", config)
    base = take_exam(Search(folder, config, collection), original, ids, ["retrieved"])
    known = [corpus.answers[id_] for id_ in ids]
    said = [reply.text if reply.sources else "" for reply in replies.values()]
    ours = list(map(f1, said, known))
    theirs = list(map(f1, base["retrieved"], known))
    found = answered(corpus, replies) | {
        "F1": ours,
        "F1 of the original, reading BM25's passage": theirs,
        "F1, less the original's": list(map(sub, ours, theirs)),
        "other articles: cites": [bool(fresh(chat, text).sources) for text in strays],
        "other articles, after a cited answer: cites": stuck,
        "follow-up: keeps its source": kept,
    }
    return shares(found)


def file(folder: Path, name: str) -> dict[str, Any]:
    chat = load_chat(folder)
    corpus = with_queries(Corpus(chat.documents), DataSettings(queries=name))
    replies = {id_: fresh(chat, text) for id_, text in corpus.queries.items()}
    for id_, reply in replies.items():
        print(corpus.queries[id_], ids_of(reply.sources), reply.text, file=sys.stderr)
    found = answered(corpus, replies)
    found["holds the answer"] = [says(r.text, corpus.answers[q]) for q, r in replies.items()]
    for label, run in [("its own search", chat), ("BM25", load_run(folder, "bm25"))]:
        firsts = zip(corpus.queries, run.search(list(corpus.queries.values()), 1), strict=True)
        right = [ids_of(first) == corpus.relevant(id_) for id_, first in firsts]
        found[f"right document first: {label}"] = right
    return shares(found)


kind, run, *rest = sys.argv[1:]
measure = {"xquad": xquad, "file": file}[kind]
print(json.dumps(measure(Path(run), *rest), indent=1))
