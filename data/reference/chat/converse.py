"""Hold real conversations with a trained run, and write what happened. Every turn is a fresh one.

converse.py xquad RUN validation|test    the run's questions, and those of other articles
converse.py file RUN QUESTIONS           a table of questions, beside BM25
converse.py speed RUN                    the wait for the first word; use an idle machine
"""

import json
import random
import sys
from pathlib import Path
from statistics import fmean, median
from time import perf_counter
from typing import Any

import torch

from speakgr.config import DataSettings
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.sources import load_corpus, with_queries
from speakgr.exam import take_exam
from speakgr.measure.answers import f1, says
from speakgr.measure.intervals import mean_interval
from speakgr.model.saving import load_retriever
from speakgr.runs import Run
from speakgr.runs.models import open_reader
from speakgr.search import Search
from speakgr.serving import Conversation, Reply, load_chat, load_run
from speakgr.stored import read_stored
from speakgr.utils.prompts import reading_turn

STRAYS, SECOND_TURNS, TIMED, MOST_TOKENS = 40, 12, 8, 64
FOLLOW_UPS = ("And who was involved?", "how come?", "What year was it?", "Can you say more on it?")


def fresh(chat: Conversation, text: str) -> Reply:
    chat.reset()
    return chat.say(text, max_tokens=MOST_TOKENS)


def share(values: list[Any]) -> dict[str, Any]:
    return {"mean": fmean(values), "interval": mean_interval(values), "of": len(values)}


def answered(corpus: Corpus, replies: dict[str, Reply]) -> dict[str, Any]:
    cited = {id_: [one.id for one in reply.sources] for id_, reply in replies.items()}
    return {
        "searches": share([reply.searched for reply in replies.values()]),
        "cites nothing": share([not ids for ids in cited.values()]),
        "cites the right document": share([cited[id_] == corpus.relevant(id_) for id_ in cited]),
    }


def xquad(folder: Path, part: str) -> dict[str, Any]:
    collection, chat, whole = read_stored(folder), load_chat(folder), load_corpus("xquad")
    corpus, ids = collection.corpus, getattr(collection.splits, part)
    outside = [whole.queries[id_] for id_ in whole.queries if id_ not in corpus.queries]
    half = len(outside) // 2  # the two parts share one article at most
    strays = random.Random(0).sample(outside[:half] if part == "test" else outside[half:], STRAYS)
    replies, kept, stuck = {}, [], []
    for id_ in ids:
        replies[id_] = first = fresh(chat, corpus.queries[id_])
        if first.sources and len(kept) + len(stuck) < 2 * SECOND_TURNS:
            if len(kept) == len(stuck):
                second = chat.say(FOLLOW_UPS[len(kept) % len(FOLLOW_UPS)], max_tokens=1)
                kept.append([one.id for one in second.sources] == [first.sources[0].id])
            else:
                stuck.append(bool(chat.say(strays[len(stuck)], max_tokens=1).sources))
    config = Run(folder).config
    original = open_reader(folder / "base", config)
    base = take_exam(Search(folder, config, collection), original, ids, ["retrieved"])
    ours = [f1(replies[id_].text * bool(replies[id_].sources), corpus.answers[id_]) for id_ in ids]
    theirs = list(map(f1, base["retrieved"], [corpus.answers[id_] for id_ in ids]))
    return answered(corpus, replies) | {
        "F1": share(ours),
        "F1 of the original, reading BM25's passage": share(theirs),
        "F1, less the original's": share([a - b for a, b in zip(ours, theirs, strict=True)]),
        "other articles: cites": share([bool(fresh(chat, text).sources) for text in strays]),
        "other articles, after a cited answer: cites": share(stuck),
        "follow-up: keeps its source": share(kept),
    }


def file(folder: Path, name: str) -> dict[str, Any]:
    chat = load_chat(folder)
    corpus = with_queries(Corpus(chat.documents), DataSettings(queries=name))
    replies = {id_: fresh(chat, text) for id_, text in corpus.queries.items()}
    for id_, reply in replies.items():
        print(corpus.queries[id_], [one.id for one in reply.sources], reply.text, file=sys.stderr)
    found = answered(corpus, replies)
    found["holds the answer"] = share([says(r.text, corpus.answers[q]) for q, r in replies.items()])
    for label, run in [("its own search", chat), ("BM25", load_run(folder, "bm25"))]:
        firsts = zip(corpus.queries, run.search(list(corpus.queries.values()), 1), strict=True)
        right = [[one.id for one in first] == corpus.relevant(id_) for id_, first in firsts]
        found[f"right document first: {label}"] = share(right)
    return found


@torch.no_grad()
def speed(folder: Path) -> dict[str, Any]:
    """Medians, in seconds. The search includes its rereading."""
    chat, stock = load_chat(folder), load_retriever(folder / "chat/model")
    collection, times = read_stored(folder), []
    for text in collection.held_out_texts[-TIMED - 1 :]:
        chat.reset()
        clock = [perf_counter()]
        reply = chat.say(text, lambda _, clock=clock: clock.append(perf_counter()), max_tokens=1)
        if not reply.sources:
            continue
        turn = [{"role": "user", "content": reading_turn(text, reply.sources[0].passage)}]
        inputs = stock.template.tokenizer.apply_chat_template(
            turn, add_generation_prompt=True, return_tensors="pt"
        )
        marks = [perf_counter()]
        stock.model.lm(**inputs)
        marks.append(perf_counter())
        chat.search(text, 5, reread=5)
        marks.append(perf_counter())
        chat.search(text, 5)
        marks.append(perf_counter())
        times.append(
            [clock[1] - clock[0], *torch.tensor(marks, dtype=torch.float64).diff().tolist()]
        )
    names = ("first word", "stock forward pass", "search", "search without rereading")
    return dict(zip(names, map(median, zip(*times[1:], strict=True)), strict=True))


if __name__ == "__main__":
    kind, run, *rest = sys.argv[1:]
    measure = {"xquad": xquad, "file": file, "speed": speed}[kind]
    print(json.dumps(measure(Path(run), *rest), indent=1))
