import shutil
from itertools import permutations

import pytest
import torch

from speakgr import benchmarking
from speakgr.cli import main
from speakgr.config import stored_config
from speakgr.data.checksums import checksum
from speakgr.data.readers.benchmarks import Benchmark, Item, read_benchmarks
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.measure.benchmarks import score_items
from speakgr.measure.scoreboard import scoreboard
from speakgr.model.pretrained import load_original
from speakgr.report.standings import standings
from speakgr.runs.folder import RunFolder
from speakgr.utils.files import read_json, write_json
from support import ARCHITECTURES, disturb, make_pair, own_logits, write_records

CHOICE = {"query": "Which?", "choices": ["a", "b", "c", "d"], "gold": 0}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_a_choice_is_the_likeliest_per_character_over_the_text_tokens(architecture):
    retriever = make_pair(architecture)[1]
    model, tokenizer = retriever.model, retriever.template.tokenizer
    disturb(model, 0.2)

    def per_character(prompt, answer):
        ids, start = tokenizer.encode(f"{prompt} {answer}"), len(tokenizer.encode(prompt))
        logits = own_logits(model.lm, ids)[:, : model.vocabulary.text_size].log_softmax(1)
        return sum(logits[at - 1, ids[at]] for at in range(start, len(ids))) / len(answer)

    orders = enumerate(permutations(["ice", "icing", "a tide", "zz"], 3))
    items = [Item("choice", "Q" * (1 + n % 5), list(choices), n % 3) for n, choices in orders]
    best = (max(item.answers, key=lambda a: per_character(item.prompt, a)) for item in items)
    expected = [int(found == i.answers[i.gold]) for found, i in zip(best, items, strict=True)]
    assert score_items(model, tokenizer, items) == expected and 0 < sum(expected) < len(items)


def having_learnt(text):
    retriever = make_pair()[1]
    lm, tokenizer = retriever.model.lm, retriever.template.tokenizer
    ids = torch.tensor([tokenizer.encode(text)])
    optimiser = torch.optim.Adam(lm.parameters(), 1e-2)
    for _ in range(60):
        optimiser.zero_grad()
        lm(input_ids=ids, labels=ids).loss.backward()
        optimiser.step()
    return retriever.model, tokenizer


@pytest.mark.parametrize("kind", ["completion", "answer"])
def test_a_model_that_has_learnt_a_line_gets_that_answer_right_and_no_other(kind):
    items = [Item(kind, "Q:", [answer]) for answer in ("red sky", "red sea", "red")]
    assert score_items(*having_learnt("Q: red sky. Yes\n"), items) == [1, 0, kind == "completion"]


@pytest.mark.parametrize(
    ("line", "right", "wrong"),
    [
        ("3.5", ["3.5"], ["3", "35", "5"]),
        ("1,000, or so", ["1,000", "1000"], ["1", "1.000"]),
        ("-4.", ["−4"], ["4"]),
        ("J. K. Rowling. She wrote", ["J. K. Rowling"], ["Rowling"]),
        ("Paris, France", ["paris", "Paris, France"], ["France"]),
        ("a. Yes", ["A"], ["B"]),
        ("the the", [], ["A"]),
        ("", [], ["A"]),
    ],
)
def test_a_short_answer_is_marked_whole(line, right, wrong, monkeypatch):
    def write(model, tokenizer, prompts, *_):
        return [line] * len(prompts)

    monkeypatch.setattr("speakgr.measure.benchmarks.continuations", write)
    items = [Item("answer", "Q:", [answer]) for answer in right + wrong]
    assert score_items(*load_original("tiny"), items) == [1] * len(right) + [0] * len(wrong)


def test_a_long_answer_is_given_room():
    answer = "red sky at night is best"
    assert score_items(*having_learnt(f"Q: {answer}\n"), [Item("answer", "Q:", [answer])]) == [1]


@pytest.mark.parametrize("kind", ["choice", "completion", "answer"])
def test_a_prompt_longer_than_the_context_loses_its_beginning(kind):
    teacher, retriever = make_pair("gpt2")  # which has no position beyond its context
    tokenizer, limit = retriever.template.tokenizer, teacher.context_tokens
    ours, other = (
        score_items(teacher, tokenizer, [Item(kind, start + "Q" * limit, ["no", "on"])])
        for start in ("one", "another")
    )
    assert ours == other
    with pytest.raises(UserError, match="line 1: an answer takes"):
        score_items(teacher, tokenizer, [Item(kind, "Q", ["n" * limit], place="line 1")])


def test_scores_that_another_rule_marked_are_not_reused(smoke_run, tmp_path):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    path = write_records(tmp_path / "sums.jsonl", [{"question": "1 + 2?", "answer": "3"}])
    cut_at_the_stop = checksum([["answer", "1 + 2?\nAnswer:", ["3"], 0]])
    stored = {"sums, 1 items": {"checksum": cut_at_the_stop, "right": "1"}}
    write_json(folder / "base/benchmarks.json", stored)
    board = benchmarking.measure_benchmarks(folder, [path])
    assert board["rows"][0]["scores"]["sums"]["score"] == 0


def test_a_subset_is_seeded_and_chance_is_the_better_of_two_guesses(tmp_path):
    records = [CHOICE | {"query": f"Q{n}", "gold": n % 4} for n in range(20)]
    even = write_records(tmp_path / "even.jsonl", records)
    skewed = write_records(tmp_path / "skewed.jsonl", [CHOICE] * 3 + [CHOICE | {"gold": 1.0}])
    [few, lopsided], [more] = read_benchmarks([even, skewed], 5), read_benchmarks([even], 9)
    assert few.items == more.items[:5] != read_benchmarks([even], 5, seed=1)[0].items
    assert (few.chance, lopsided.chance) == (0.25, 0.75)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (CHOICE | {"gold": 4}, "line 2: gold is 4"),
        (CHOICE | {"choices": "a, b"}, "line 2: the choices are"),
        (CHOICE | {"query": " "}, "line 2: the prompt is empty"),
        ({"query": "Which?", "answer": "a"}, "line 2: this item is not of the first one's kind"),
        ({"query": "Which?"}, "line 2: found no right answer"),
    ],
)
def test_a_bad_item_is_named(second, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_benchmarks([write_records(tmp_path / "mine.jsonl", [CHOICE, second])], 5)


def test_the_average_leaves_out_what_base_cannot_do():
    benchmarks = [Benchmark(name, [], 0.5) for name in ("known", "guessed")]
    base = {"known": [1] * 90 + [0] * 10, "guessed": [1] * 60 + [0] * 40}
    tuned = {"known": [1] * 70 + [0] * 30, "guessed": [1] * 100}
    board = scoreboard(benchmarks, {"base": base, "tuned": tuned})
    assert [benchmark["counts"] for benchmark in board["benchmarks"]] == [True, False]
    row = board["rows"][1]
    assert (row["average"], row["average_difference"]) == pytest.approx((0.7, -0.2))
    assert row["scores"]["known"]["p"] < 0.001


def test_the_command_scores_each_model_once(smoke_run, tmp_path, capsys, monkeypatch):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    command = ["benchmarks", str(folder), "--items", "6", "--all"]
    assert main(command) == 0
    printed, board = capsys.readouterr().out, read_json(folder / "benchmarks.json")
    assert [row["method"] for row in board["rows"]] == ["base", "sft", "speakgr", "adaptive"]
    assert all(list(row["scores"]) == ["phrases", "science"] for row in board["rows"])
    monkeypatch.setattr(benchmarking, "score_items", None)
    assert main(command) == 0 and capsys.readouterr().out == printed


def test_scoring_one_method_adds_to_the_table(smoke_run, tmp_path, monkeypatch, caplog):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    monkeypatch.setattr(benchmarking, "counts", lambda benchmark, base: benchmark.name == "science")

    def rows(method, items, **options):
        benchmarking.measure_benchmarks(folder, ["sample"], [method], items, **options)
        return {row["method"]: row for row in read_json(folder / "benchmarks.json")["rows"]}

    first, second = rows("adaptive", 3, everything=True), rows("sft", 3)
    assert [*second] == ["base", "sft", "adaptive"] and second["adaptive"] == first["adaptive"]
    assert [*rows("sft", 2)] == ["base", "sft"] and "adaptive leaves the table" in caplog.text
    assert rows("sft", 3) == second


def test_training_again_removes_the_tables_that_showed_the_old_model(smoke_run, tmp_path):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    tables = [folder / "answers.json", folder / "benchmarks.json"]
    for table in tables:
        write_json(table, {"rows": []})
        write_json(folder / "sft" / table.name, {})
    shutil.rmtree(folder / "sft/model")
    (folder / "sft/measures.json").unlink()
    run(stored_config(read_json(folder / "manifest.json")["config"]), folder, ["sft"])
    assert not any(table.exists() for table in tables)


def test_the_standings_pair_each_method_with_sft(smoke_run):
    scores = {"sft": 0.2, "speakgr": 0.9}
    board = {"rows": [{"method": m, "average": a, "intervals": {}} for m, a in scores.items()]}
    sft, speakgr, adaptive = standings(smoke_run, ["sft", "speakgr", "adaptive"], board)
    plain = RunFolder(smoke_run).rows["speakgr"]["versus_sft"]
    assert speakgr["difference"] == plain["mrr@10_difference"] and "p" not in sft
    assert speakgr["intervals"]["difference"] == plain["intervals"]["mrr@10_difference"]
    assert "average" in speakgr["fronts"] and adaptive["dtip_average"] is None
    assert "fkl" in min(sft, speakgr, adaptive, key=lambda row: row["fkl"])["fronts"]


def test_times_on_other_hardware_are_not_compared(smoke_run, tmp_path):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    settings = read_json(folder / "adaptive/settings.json")
    settings["hardware"]["cpu"] = "another"
    write_json(folder / "adaptive/settings.json", settings)
    sft, speakgr, adaptive = standings(folder, ["sft", "speakgr", "adaptive"], None)
    assert speakgr["cost"] == speakgr["train_seconds"] / sft["train_seconds"]
    assert "cost" not in adaptive and "p" in adaptive


def test_an_older_record_of_the_same_hardware_is_compared(smoke_run, tmp_path):
    folder = shutil.copytree(smoke_run, tmp_path / "older")
    settings = read_json(folder / "sft/settings.json")
    del settings["hardware"]["bfloat16"]
    write_json(folder / "sft/settings.json", settings)
    sft, speakgr = standings(folder, ["sft", "speakgr"], None)
    assert speakgr["cost"] == speakgr["train_seconds"] / sft["train_seconds"]
