import shutil

import pytest

from speakgr import exam
from speakgr.data.readers.benchmarks import Item
from speakgr.measure import benchmarks
from speakgr.measure.answers import exact_match, f1, opens_with
from speakgr.utils.files import read_json
from support import read_records, write_records


@pytest.mark.parametrize(
    ("given", "answers", "match", "score"),
    [
        ("The Royal  Jelly.", ["honey", "royal jelly"], 1, 1),
        ("it is fed royal jelly", ["royal jelly"], 0, 4 / 7),  # precision 2/5, recall 1
        ("jelly jelly jelly", ["royal jelly"], 0, 2 / 5),
        ("112", ["12"], 0, 0),
        ("", ["bees"], 0, 0),
        ("“Royal jelly”…", ["royal jelly"], 1, 1),
        ("Levi’s Stadium", ["Levi's Stadium"], 1, 1),
        ("1914–18", ["1914-18"], 1, 1),
        ("¿Jalea real?", ["«jalea real»"], 1, 1),
        ("《月球》。", ["月球"], 1, 1),
        ("दिल्ली।", ["दिल्ली"], 1, 1),
        ("cafe\u0301", ["café"], 1, 1),
        ("€5", ["£5"], 0, 0),  # symbols and accents are not punctuation
        ("año", ["ano"], 0, 0),
        ("月球引力", ["月球"], 0, 2 / 3),
    ],
)
def test_scores_worked_by_hand(given, answers, match, score):
    assert (exact_match(given, answers), f1(given, answers)) == (match, pytest.approx(score))


@pytest.mark.parametrize(
    ("line", "answer", "is_right"),
    [
        ("“Emma”, by Austen", "Emma", True),
        ("北京。它是首都", "北京", True),
        ("القاهرة، مصر", "القاهرة", True),
        ("–5", "-5", True),
        ("–5", "5", False),
        ("3．5", "3", False),
    ],
)
def test_a_benchmarks_answer_may_have_the_punctuation_of_any_script(line, answer, is_right):
    assert opens_with(line, [answer]) == is_right


def test_a_benchmark_is_scored_again_under_another_scorer(monkeypatch):
    items = [Item("answer", "Who hums?", ["bees"])]
    before = benchmarks.fingerprint(items)
    monkeypatch.setattr(benchmarks, "SCORER_VERSION", 1)
    assert benchmarks.fingerprint(items) != before


@pytest.fixture
def answering_run(smoke_run, tmp_path, monkeypatch):
    """A copy of a run, whose models all answer "bees"."""
    monkeypatch.setattr(exam, "answer", lambda _, __, questions: ["bees"] * len(questions))
    return shutil.copytree(smoke_run, tmp_path / "run")


def test_the_scores_of_an_earlier_scorer_are_not_shown(answering_run, monkeypatch, caplog):
    with monkeypatch.context() as earlier:
        earlier.setattr(exam, "SCORER_VERSION", 1)
        earlier.setitem(exam.MEASURES, "exact_match", lambda *_: 0.5)
        exam.measure_answers(answering_run, ["speakgr", "sft"], "cpu")
    rows = exam.measure_answers(answering_run, ["sft"], "cpu")
    assert {(row["method"], row["exact_match"]) for row in rows} == {("base", 0), ("sft", 0)}
    assert "speakgr" in caplog.text


@pytest.mark.parametrize("count", [0, 3])
def test_questions_without_an_answer_are_counted(answering_run, caplog, count):
    test = read_json(answering_run / "splits.json")["test"]
    queries = read_records(answering_run / "queries.jsonl")
    for query in queries:
        if query["id"] in test[:count]:
            query["answers"] = []
    write_records(answering_run / "queries.jsonl", queries)
    exam.measure_answers(answering_run, ["sft"], "cpu")
    table = read_json(answering_run / "answers.json")
    assert (table["questions"], table["left_out"]) == (len(test) - count, count)
    assert (f"{count} of the {len(test)}" in caplog.text) == bool(count)
