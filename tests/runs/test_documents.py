"""Ids in a run's TREC files."""

import json
from urllib.parse import unquote

from hypothesis import given
from hypothesis import strategies as st

from speakgr.config import load_config
from speakgr.experiment import run
from speakgr.measure.retrieval import trec_id
from speakgr.stored import read_stored
from speakgr.utils.files import read_json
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


def test_an_older_folder_keeps_its_spelling_and_is_read_back(tmp_path):
    folder = finish(tmp_path, ids := ["x%20y", "x %41"])
    qrels = folder / "test_qrels.trec"
    qrels.write_bytes(qrels.read_bytes().replace(b"%25", b"%"))
    finish(tmp_path, ids, ["sft"])
    for number in (0, 2):
        assert {*column(folder / "sft/ranking.trec", number)} == {*column(qrels, number)}

    (folder / "queries.jsonl").unlink()  # which version 1 did not have
    manifest = read_json(folder / "manifest.json") | {"format_version": 1}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert read_stored(folder).corpus.judgments == {f"q {id_}": {id_: 1} for id_ in ids}
