"""`nq-open`, on a few made-up records in the layout of its published file."""

import gzip
import json

import datasets
import pytest

from speakgr.data.readers import nq_open
from speakgr.data.readers.sources import load_corpus, named_to_fetch
from speakgr.errors import UserError


def record(question, answer, title, text):
    return {"question": question, "answers": [answer], "ctxs": [{"title": title, "text": text}]}


RECORDS = [
    record("who hums", "bees", "Bee", "Bees hum."),
    record("what do bees make", "honey", "Bee", "They make honey."),
    record("what do bees do", "hum", "Bee", "Bees hum."),
    record("what turns", "the tide", "Tide", "The tide turns."),
    record("what is sweet", "crème brûlée", "Crème brûlée", "It is sweet."),
    record("who floats", "otters", "Otter", "Otters float."),
    record("when was the mill built", "1850", "Mill", "It was built in 1850."),
]


def write(path, records):
    path.parent.mkdir(exist_ok=True)
    lines = "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in records)
    path.write_bytes(gzip.compress(lines.encode()))


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The path that stands in for the address of the download."""
    path = tmp_path / "published.jsonl.gz"
    monkeypatch.setattr(nq_open, "URL", str(path))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setenv("SPEAKGR_DATA", str(tmp_path))
    return path


@pytest.mark.parametrize("is_local", [True, False], ids=["local copy", "download"])
def test_each_distinct_passage_is_a_document(tmp_path, published, is_local):
    write(tmp_path / nq_open.LOCAL_FILE if is_local else published, RECORDS)
    assert (named_to_fetch("nq-open") is None) == is_local
    corpus = load_corpus("nq-open")
    assert corpus.documents == {
        "Bee#0": "Bee Bees hum.",
        "Bee#1": "Bee They make honey.",
        "Tide#0": "Tide The tide turns.",
        "Crème brûlée#0": "Crème brûlée It is sweet.",
        "Otter#0": "Otter Otters float.",
        "Mill#0": "Mill It was built in 1850.",
    }
    assert list(corpus.queries.values()) == [one["question"] for one in RECORDS]
    assert list(corpus.answers.values()) == [one["answers"] for one in RECORDS]
    relevant = [corpus.relevant(query) for query in ("q1", "q2", "q3")]
    assert relevant == [["Bee#0"], ["Bee#1"], ["Bee#0"]]
    assert corpus.given_splits == {
        "test": ["q1", "q3", "q5", "q7"],
        "train": ["q2", "q4"],
        "validation": ["q6"],
    }


@pytest.mark.parametrize(
    ("damage", "field"),
    [({"ctxs": []}, "ctxs"), ({"ctxs": [{"title": "Bee"}]}, "text"), ({"question": 7}, "question")],
)
def test_a_damaged_record_is_named(tmp_path, published, damage, field):
    write(tmp_path / nq_open.LOCAL_FILE, [RECORDS[0], RECORDS[1] | damage])
    with pytest.raises(UserError, match=f'line 2: .*"{field}"'):
        load_corpus("nq-open")


def test_a_failed_download_says_where_a_copy_can_go(published):
    with pytest.raises(UserError, match=f"{nq_open.LOCAL_FILE} .*SPEAKGR_DATA"):
        load_corpus("nq-open")
