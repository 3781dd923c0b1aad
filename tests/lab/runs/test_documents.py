"""Ids in a run's TREC files, and rows that an earlier release measured."""

from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speakgr.config import load_config
from speakgr.experiment import run
from speakgr.measure.retrieval import trec_id
from speakgr.runs.folder import RunFolder
from speakgr.stored import read_stored
from speakgr.utils.files import read_json, write_json
from support import write_records

TEXTS = {"x y": "otters juggle stones", "x%20y": "herons wait", "x %41": "newts hide", "9%": "elms"}


@given(st.text("% \t\u2003250aF", min_size=1))
def test_an_id_is_one_word_that_decodes_to_itself(id_):
    assert [unquote(word) for word in trec_id(id_).split()] == [id_]


def finish(tmp_path, ids, methods=()):
    documents = [{"id": id_, "text": TEXTS[id_]} for id_ in ids]
    queries = [
        {"id": f"q {id_}", "text": f"{TEXTS[id_]}?", "doc_id": id_, "split": "test"} for id_ in ids
    ]
    data = {
        "source": str(write_records(tmp_path / "documents.jsonl", documents)),
        "queries": str(write_records(tmp_path / "queries.jsonl", queries)),
    }
    settings = {"data": data, "language.text": "sample", "train.steps": [1, 0, 0]}
    run(load_config("smoke", settings), tmp_path / "run", methods)
    return tmp_path / "run"


def column(path, number):
    return [line.split()[number] for line in path.read_text().splitlines()]


def test_ids_that_differ_are_spelt_differently(tmp_path):
    folder = finish(tmp_path, TEXTS)
    for name in ("test_qrels.trec", "bm25/ranking.trec"):
        assert column(folder / name, 2) == ["x%20y", "x%2520y", "x%20%2541", "9%"]
        assert [*map(unquote, column(folder / name, 0))] == [f"q {id_}" for id_ in TEXTS]


def as_released(folder, method, **changes):
    """Makes a row's files what an earlier release would have left."""
    path = folder / method / "measures.json"
    measures = read_json(path)
    del measures["removed"], measures["row"]["unreranked"]
    measures["row"] |= changes
    write_json(path, measures)
    write_json(folder / "results.json", {"rows": [measures["row"]]})


def test_an_older_spelling_is_read_back_and_then_mended(tmp_path):
    folder = finish(tmp_path, ids := ["x%20y", "x %41"])
    before = {path: path.read_bytes() for path in folder.rglob("*.trec")}
    for path, content in before.items():
        path.write_bytes(content.replace(b"%25", b"%"))
    for method in ("bm25", "dense", "untrained"):
        as_released(folder, method)
    (folder / "queries.jsonl").unlink()  # which version 1 did not have
    assert read_stored(folder).corpus.judgments == {f"q {id_}": {id_: 1} for id_ in ids}
    finish(tmp_path, ids)
    assert {path: path.read_bytes() for path in before} == before


def test_an_older_row_has_the_reranker_and_an_honest_interval_and_is_measured_again(tmp_path):
    folder = finish(tmp_path, TEXTS, ["sft"])
    right = RunFolder(folder).rows["sft"]["mrr@10"]
    reranked = {"mrr@10": 1.0, "intervals": {"mrr@10": [1.0, 1.0]}}
    as_released(folder, "sft", reranked=reranked, **{"mrr@10": 0.01})
    row = RunFolder(folder).rows["sft"]
    assert (row["mrr@10"], row["unreranked"]["mrr@10"]) == (1, 0.01)
    assert row["intervals"]["mrr@10"] == pytest.approx([4 / (4 + 1.96**2), 1], abs=1e-4)
    assert RunFolder(finish(tmp_path, TEXTS)).rows["sft"]["mrr@10"] == right < 1


@pytest.mark.parametrize(
    ("text", "ranking", "kept"),
    [("elms", "", True), ("蜜蜂酿蜜", "", False), ("elms", "a Q0 a 1 2 bm25\n", False)],
)
def test_an_older_row_is_kept_unless_it_was_wrong(tmp_path, text, ranking, kept):
    """BM25 could not read Chinese, and a query that is a document could find itself."""
    source = write_records(
        tmp_path / "d.jsonl", [{"id": "a", "text": "oaks"}, {"id": "b", "text": text}]
    )
    query = {"id": "a", "text": "oaks", "doc_id": "b", "split": "test"}
    data = {"source": str(source), "queries": str(write_records(tmp_path / "q.jsonl", [query]))}
    config, folder = load_config("smoke", {"data": data}), tmp_path / "run"
    run(config, folder, [])
    as_released(folder, "bm25", **{"mrr@10": 0.123})
    (folder / "bm25/ranking.trec").write_text(ranking)
    assert (run(config, folder, [])[1]["mrr@10"] == 0.123) == kept
