"""Benchmarks and corrections, in the layouts that others publish."""

import gzip
import json

import pytest

from speakgr.data.pairs import read_pairs
from speakgr.data.readers.benchmarks import Item, read_benchmarks
from speakgr.errors import UserError
from support import write_records

CHOICES = ["stone", "context", "cork", "iron"]
ARC = {"text": CHOICES, "label": list("1234")}
AI2 = [{"text": text, "label": label} for text, label in zip(CHOICES, "ABCD", strict=True)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", {"options": CHOICES, "answer": "c"}),
        ("a.jsonl", {"choices": CHOICES, "answer": "cork"}),
        ("a.jsonl", {"options": dict(zip("DCBA", CHOICES[::-1], strict=True)), "answer": "C"}),
        ("a.csv", f'question,choices,answerKey\nWhat floats?,"{ARC}",3'),
        (
            "a.csv",
            "question,answer_a,answer_b,answer_c,answer_d,answer\n"
            "What floats?,stone,context,cork,iron,C",
        ),
        ("a.jsonl", {"choices": ARC, "answerKey": "3"}),
        ("a.jsonl", {"question": {"stem": "What floats?", "choices": AI2}, "answerKey": "C"}),
        (
            "a.csv",
            "question,choices,answer\nWhat floats?,\"['stone' 'context'\n 'cork' 'iron']\",2"
            "\nWhat sinks?,\"['iron' 'cork']\",0",
        ),
        ("a.csv", "input,A,B,C,D,target\nWhat floats?,stone,context,cork,iron,C\n"),
        ("a.csv", "What sinks?,air,foam,hay,lead,D\nWhat floats?,stone,context,cork,iron,C\n"),
        ("a.csv", "Question,A,B,C,D,E,Answer\nWhat floats?,stone,context,cork,iron,,C\n"),
        ("a.tsv", f"question\tchoices\tanswer\nWhat floats?\t{CHOICES}\t2\nWhich?\t[1, 2]\t0"),
    ],
)
def test_every_layout_of_choices_gives_the_same_item(tmp_path, name, content):
    text = content if name != "a.jsonl" else json.dumps({"question": "What floats?"} | content)
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(text.encode()))
    (tmp_path / "~$a.csv").write_text("Excel's lock")
    [found] = read_benchmarks([tmp_path], 5)
    assert found.name == "a" and Item("choice", "What floats?\nAnswer:", CHOICES, 2) in found.items


def test_a_number_that_is_both_a_choice_and_a_position_is_refused(tmp_path):
    item = {"question": "1 + 1", "choices": ["1", "2", "3"]}
    path = write_records(tmp_path / "a.jsonl", [item | {"answer": 1}, item | {"answer": "2"}])
    with pytest.raises(UserError, match="line 2: '2' is a choice, and the position of another"):
        read_benchmarks([path], 5)


def test_positions_are_refused_unless_one_shows_that_they_count_from_0(tmp_path):
    items = [{"question": "Which?", "choices": CHOICES, "gold": gold} for gold in (1, 2, 3, 0)]
    with pytest.raises(UserError, match="could count from 0 or from 1"):
        read_benchmarks([write_records(tmp_path / "a.jsonl", items[:3])], 5)
    [found] = read_benchmarks([write_records(tmp_path / "a.jsonl", items)], 5)
    assert sorted(item.gold for item in found.items) == [0, 1, 2, 3]


def test_a_cell_of_answers_is_read_as_its_texts(tmp_path):
    cell = {"text": ["bees", "wasps"], "answer_start": [0, 9]}
    (tmp_path / "a.csv").write_text(f'question,answer\nWho hums?,"{cell}"')
    assert read_benchmarks([tmp_path], 5)[0].items[0].answers == ["bees", "wasps"]


def test_an_instruction_comes_before_its_input(tmp_path, caplog):
    rows = [
        {"instruction": "Double it.", "input": "4", "output": "8"},
        {"instruction": "Halve it.", "context": "4", "response": "2"},
        {"instruction": "Name a prime.", "input": "", "output": "7"},
        {"instruction": "Name a square.", "output": "9"},
        {"instruction": "Draw a circle.", "input": "", "output": ""},
    ]
    pairs = read_pairs(str(write_records(tmp_path / "pairs.jsonl", rows)))
    assert [(pair.question, *pair.answers) for pair in pairs] == [
        ("Double it.\n4", "8"),
        ("Halve it.\n4", "2"),
        ("Name a prime.", "7"),
        ("Name a square.", "9"),
    ]
    assert "Left out 1 instruction(s)" in caplog.text


@pytest.mark.parametrize(
    ("columns", "answer", "message"),
    [
        ("option1,option2", 2, "the choices are numbered"),
        ("opa,opb", "B", "every answer is a letter"),
    ],
)
def test_choices_under_other_names_are_not_taken_for_a_short_answer(
    tmp_path, columns, answer, message
):
    (tmp_path / "a.csv").write_text(f"question,{columns},answer\nWhat floats?,iron,cork,{answer}")
    with pytest.raises(UserError, match=message):
        read_benchmarks([tmp_path], 5)


def test_a_passage_comes_before_its_question(tmp_path):
    item = {"context": "Cork floats.", "question": "What floats?", "answer": "cork"}
    [found] = read_benchmarks([write_records(tmp_path / "a.jsonl", [item])], 5)
    assert found.items[0].prompt == "Cork floats.\nWhat floats?\nAnswer:"
