"""Queries that are documents too."""

import pytest

from speakgr.config import load_config
from speakgr.data.readers.corpus import Corpus
from speakgr.exam import take_exam
from speakgr.experiment import run
from speakgr.measure.retrieval import own_documents
from speakgr.runs.models import open_reader
from speakgr.runs.search import Search
from speakgr.stored import read_stored
from support import write_records

BIRDS = ["heron", "wren", "swift", "crane", "finch", "raven"]


def test_a_querys_own_document_has_its_id_and_its_text_and_is_not_relevant():
    corpus = Corpus(
        documents={"same": "a  b", "titled": "T a b", "id": "c", "asked for": "a b", "text": "a b"},
        queries=dict.fromkeys(["same", "titled", "id", "asked for", "other"], "a b"),
        judgments={"asked for": {"asked for": 1}, "same": {"same": 0}},
        titles={"titled": "T"},
    )
    assert own_documents(corpus, [*corpus.queries]) == ["same", "titled", None, None, None]


@pytest.mark.parametrize("collisions", ["resolve", "rerank"])
def test_no_row_ranks_a_querys_own_document_and_each_still_has_ten(tmp_path, collisions):
    asked = {bird: f"Where would a {bird} nest?" for bird in BIRDS}
    twins = {f"{bird}2": f"The {bird} will nest under eaves" for bird in BIRDS}
    documents = [{"id": id_, "text": text} for id_, text in (asked | twins).items()]
    queries = [{"id": b, "text": asked[b], "doc_id": f"{b}2", "split": "test"} for b in BIRDS]
    data = {
        "source": str(write_records(tmp_path / "documents.jsonl", documents)),
        "queries": str(write_records(tmp_path / "queries.jsonl", queries)),
    }
    settings = {"language.text": "sample", "train.steps": [2, 0, 0], "sids.collisions": collisions}
    config, folder = load_config("smoke", settings | {"data": data}), tmp_path / "run"
    assert run(config, folder, ["sft"])[1]["recall@1"] == 1
    for name in ("bm25", "dense", "sft"):
        lines = [line.split() for line in (folder / name / "ranking.trec").read_text().splitlines()]
        assert len(lines) == 60 and not [line for line in lines if line[0] == line[2]]
    said = take_exam(
        Search(folder, config, read_stored(folder)),
        open_reader(folder / "base", config),
        BIRDS,
        ["retrieved"],
    )
    assert said["found"] == list(twins)
