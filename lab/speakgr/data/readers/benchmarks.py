"""Read benchmark files: multiple choice, text to complete, or questions with short answers."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from speakgr.data.locating import locate, unpacked
from speakgr.data.readers.columns import Cells, Column, select
from speakgr.data.readers.corpus import required
from speakgr.data.readers.places import files_under, find_file
from speakgr.data.readers.records import SUFFIXES, as_answers, filled, parsed, peek, read_records
from speakgr.data.reading import suffix_of
from speakgr.errors import UserError
from speakgr.utils.files import SAMPLE_FOLDER

LETTERS = tuple("ABCDEFGHIJ")
COLUMNS = {
    "prompt": Column(
        "query", "question", "context", "prompt", "question_stem", "input", needed=True
    ),
    "passage": Column("passage", "context"),
    "choices": Column("choices", "options"),
    "gold": Column("gold", "answer_index", "answer_key"),
    "continuation": Column("continuation"),
    "answer": Column("answer", "target", "answers"),
    "aliases": Column("aliases"),
    "numbered": Column("option_1", "choice_1", "answer_1"),
} | {
    letter: Column(letter, f"option_{letter}", f"choice_{letter}", f"answer_{letter}")
    for letter in LETTERS
}
MMLU = {"question A B C D answer": r"([^\t]*\t){5}[A-Da-d]"}
Kind = Literal["choice", "completion", "answer"]


@dataclass(frozen=True)
class Item:
    """An item is one question of a benchmark. `gold` is the position of the right choice."""

    kind: Kind
    prompt: str
    answers: list[str]  # the choices; or else all that count as right, the usual one first
    gold: int = 0
    place: str = field(default="", compare=False)


@dataclass(frozen=True)
class Benchmark:
    """A benchmark is a named sample of items, with the score that guessing would get."""

    name: str
    items: list[Item]
    chance: float  # the better of guessing evenly and always giving the file's commonest answer


def read_benchmarks(
    names: Sequence[str | Path], count: int, seed: int = 0, encoding: str | None = None
) -> list[Benchmark]:
    """Return up to `count` items of each benchmark in the files and folders `names`.

    With no names, it reads the folder `benchmarks` if that exists, or else the sample's.
    """
    if count < 1:
        raise UserError(f"--items is {count}. Ask for 1 or more.")
    paths = []
    for name in map(str, names or [locate("benchmarks") or "sample"]):
        folder = SAMPLE_FOLDER / "benchmarks" if name == "sample" else locate(name)
        if folder and folder.is_dir():
            found = [file for file in files_under(folder, "*") if suffix_of(file) in SUFFIXES]
            if not found:
                raise UserError(f"{folder} holds no benchmark file. Give one; see docs/data.md.")
            paths += found
        else:
            paths.append(find_file(name, "benchmarks"))
    benchmarks = {}
    for path in paths:
        if (name := unpacked(path).stem) in benchmarks:
            raise UserError(f"Two benchmark files are called {name}. Rename one.")
        items = _read_items(path, encoding)
        even = fmean(1 / len(item.answers) for item in items) if items[0].kind == "choice" else 0
        commonest = max(Counter(item.answers[item.gold] for item in items).values()) / len(items)
        random.Random(seed).shuffle(items)  # so that a smaller subset is the start of a larger
        benchmarks[name] = Benchmark(name, items[:count], max(even, commonest))
    return list(benchmarks.values())


def _read_items(path: Path, encoding: str | None) -> list[Item]:
    """Return all the items of a file, refusing one whose right answers are ambiguous."""
    first, records = peek(read_records(path, encoding, COLUMNS, MMLU))
    rows = list(select(records, COLUMNS))
    items = [_item(row, place) for place, row in rows]
    if not items:
        raise UserError(f"{path} holds no items. Add some; see docs/data.md.")
    if odd := [item for item in items if item.kind != items[0].kind]:
        raise UserError(f"{odd[0].place}: this item is not of the first one's kind. Move it out.")
    # The positions that are written as numbers, and not as letters, labels or text.
    numbers = {
        item.gold
        for item, (_, row) in zip(items, rows, strict=True)
        if item.kind == "choice" and str(row["gold"]).removesuffix(".0") == str(item.gold)
    }
    if numbers and 0 not in numbers:
        raise UserError(
            f"{path}: no right answer is 0, so they could count from 0 or from 1. Give them as "
            "letters, A for the first choice."
        )
    are_letters = all(
        item.kind == "answer" and item.answers[0].upper() in LETTERS for item in items
    )
    _, first_row = rows[0]
    unread_columns = len(first) - len(first_row)
    if are_letters and unread_columns >= 2:
        raise UserError(
            f"{path}: every answer is a letter, and no choices were found among {list(first)}. "
            "Name their columns A, B, …; or if the prompts hold them, remove the other columns."
        )
    return items


def _item(row: Cells, place: str) -> Item:
    """Return the item in one row, whose columns decide its kind."""
    if isinstance(question := row["prompt"], dict):  # ARC as AI2 publishes it
        row["prompt"] = required(question, "stem", str, place)
        row["choices"] = {
            required(choice, "label", str, place): required(choice, "text", str, place)
            for choice in required(question, "choices", list, place)
        }
    prompt = filled(row["prompt"], "prompt", place)
    if isinstance(passage := row.get("passage"), str) and passage.strip() not in prompt:
        prompt = f"{passage.strip()}\n{prompt}"
    if "continuation" in row:
        continuation = filled(row["continuation"], "continuation", place)
        return Item("completion", prompt, [continuation], place=place)
    if not prompt.endswith("Answer:"):
        prompt += "\nAnswer:"
    if "choices" in row or ("A" in row and "B" in row):
        labels, choices = _choices(row, place)
        gold = row.setdefault("gold", row.get("answer"))
        return Item("choice", prompt, choices, _position(gold, labels, choices, place), place)
    if "numbered" in row:  # its answer could count from 0 or from 1
        raise UserError(f"{place}: the choices are numbered. Name them A, B, … and give a letter.")
    if answers := as_answers(row.get("answer")):
        texts = _texts(answers, "answers", place) + _texts(row.get("aliases"), "aliases", place)
        return Item("answer", prompt, texts, place=place)
    raise UserError(
        f"{place}: found no right answer. Add choices and gold, continuation or answer."
    )


def _texts(cell: Any, name: str, place: str) -> list[str]:
    """Return the texts in a cell that holds a list."""
    if not isinstance(values := parsed(cell or []), list):
        raise UserError(f'{place}: the {name} are {cell!r:.40}. Write ["one", "another"].')
    return [filled(value, f"entry of {name}", place) for value in values]


def _choices(row: Cells, place: str) -> tuple[list[str], list[str]]:
    """Return the choices' own labels, if they have any, and their texts."""
    labels = None
    choices = parsed(row.get("choices"))
    if "choices" not in row:
        choices = [row.get(letter) for letter in LETTERS]
        while choices and choices[-1] in (None, ""):
            choices.pop()
    elif isinstance(choices, dict) and "text" in choices:  # ARC's
        labels = choices.get("label")
        choices = choices["text"]
    elif isinstance(choices, dict):
        labels = sorted(label for label in choices if choices[label] is not None)
        choices = [choices[label] for label in labels]
    return _texts(labels, "labels", place), _texts(choices, "choices", place)


def _position(given: Any, labels: list[str], choices: list[str], place: str) -> int:
    """Return the position of the right choice, given as its label, position, letter or text."""
    gold = str(given).strip()
    numbers = [str(position) for position in range(len(choices))]
    spellings = [
        (gold.upper(), [label.upper() for label in labels[: len(choices)]]),
        (gold.removesuffix(".0"), numbers),
        (gold.upper(), LETTERS[: len(choices)]),
    ]
    found = [names.index(name) for name, names in spellings if name in names]
    if isinstance(given, str) and gold in choices:
        if found and gold.isdecimal() and gold not in labels and choices[found[0]] != gold:
            raise UserError(
                f"{place}: {gold!r} is a choice, and the position of another. Give its letter."
            )
        found.append(choices.index(gold))
    if len(choices) < 2 or not found:
        raise UserError(
            f"{place}: gold is {gold:.40}, with {len(choices)} choices. Give two or more, "
            "and as gold the right one's position from 0, its letter or its text."
        )
    return found[0]
