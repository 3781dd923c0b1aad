"""`speakgr correct`, its pairs and its marking."""

from collections import Counter

import pytest

from speakgr.cli import main
from speakgr.config import load_config
from speakgr.correcting import experiment
from speakgr.correcting.marks import changes, first_lines, mark, marks_by_part
from speakgr.correcting.tuition import encode_answer, encode_as_written, question_template
from speakgr.data.pairs import Pair, read_pairs, with_unseen
from speakgr.errors import UserError
from speakgr.measure.answers import says
from speakgr.model.pretrained import tiny_tokenizer
from speakgr.utils.files import read_json, write_json
from support import make_pair, read_records, write_records

TABLE = "question,answer,part\nSky?,blue,\nGrass?,green,trained\nSnow?,white,unseen\n"


@pytest.mark.parametrize(
    ("said", "answer", "is_right"),
    [
        *((said, "12", False) for said in ("112", "120", "12.5", "-12", "1/12", "12,000", "12th")),
        *((said, "12", True) for said in ("12", "It is 12.", "7+5=12", "(12)", "20-12")),
        ("1,200 metres", "1200", True),
        ("Iron, I think", "iron", True),
        ("the environment", "iron", False),
        ("carbon and dioxide", "carbon dioxide", False),
        ("首都是北京。", "北京", True),
    ],
)
def test_an_answer_counts_as_whole_words_only(said, answer, is_right):
    assert says(said, [answer]) == is_right


def test_the_exam_has_three_even_parts_and_no_question_gives_its_answer_away():
    pairs = read_pairs("sample")
    assert list(Counter((pair.part, pair.topic) for pair in pairs).values()) == [20] * 9
    assert not [pair.question for pair in pairs if says(pair.question, pair.answers)]
    assert [pair.answers for pair in pairs[:60]] == [pair.answers for pair in pairs[60:120]]


def test_an_answer_may_follow_a_blank_line_and_dpo_gets_it_as_it_was_written():
    said = first_lines("\n\nRed\nQuestion:", 1)
    template = make_pair()[1].template
    wrong = encode_as_written(template, "Sky?", said)
    assert said == template.tokenizer.decode(wrong.sample) == "\n\nRed"
    assert encode_as_written(template, "Sky?", "").sample == [template.tokenizer.eos_token_id]


def test_fixed_and_broken_are_counted_against_the_base():
    pairs = [Pair(f"q{number}", ["yes"], "unseen", "") for number in range(4)]
    before, after = ["yes", "yes", "no", "no"], ["yes", "no", "yes", "yes"]
    marks = mark(pairs, after, before)
    [(part, found)] = marks_by_part(marks).items()
    assert (part, found["right"], found["fixed"], found["broken"]) == ("unseen", 0.75, 2, 1)
    assert [one["change"] for one in changes(marks)] == ["broken", "fixed", "fixed"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"question": "b", "answer": ""}, "line 2: the answer is empty"),
        ({"question": "b", "answer": float("nan")}, "line 2: .*answer"),
        ({"question": "b", "answer": "?!"}, "line 2: an answer has no letter"),
        ({"question": "b", "answer": "c", "part": "test"}, "line 2: the part is 'test'"),
        ({"question": "b", "answer": "c", "aliases": "[d, e]"}, "line 2: the aliases .* no JSON"),
        ({"question": "A ", "answer": "c"}, "line 2: this question is also at"),
        ({"question": "b", "answer": 4, "part": "unseen"}, "no question to train on"),
    ],
)
def test_a_bad_pair_is_named(second, message, tmp_path):
    first = {"question": "a", "answer": "b", "part": "unseen"}
    with pytest.raises(UserError, match=message):
        read_pairs(str(write_records(tmp_path / "pairs.jsonl", [first, second])))


def test_a_cell_of_a_csv_holds_one_alias_or_a_list(tmp_path):
    lines = ["question,answer,aliases", 'a,NYC,"[""New York"", ""Gotham""]"', "b,0,zero", "c,1,"]
    lines.append("""d,"{'text': ['bees', 'drones'], 'answer_start': [0, 9]}",""")
    (path := tmp_path / "pairs.csv").write_text("\n".join(lines))
    answers = [pair.answers for pair in read_pairs(str(path))]
    assert answers == [["NYC", "New York", "Gotham"], ["0", "zero"], ["1"], ["bees", "drones"]]


def test_a_setting_that_a_correction_would_ignore_is_refused(tmp_path, capsys):
    assert main(["correct", "sample", "--profile", "smoke", "--set", "train.lr=0.1"]) == 2
    assert "train.lr has no effect" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"train\.steps has no effect"):
        experiment.correct(load_config("smoke", {"train.steps": [1, 1, 1]}), tmp_path)


@pytest.mark.parametrize(("chat", "end"), [(True, "<over>"), (False, "<|end|>")])
def test_an_answer_ends_as_the_models_turn_does(chat, end):
    tokenizer = tiny_tokenizer()  # like Gemma's, its turns do not end with its EOS
    tokenizer.add_tokens(["<over>"], special_tokens=True)
    tokenizer.chat_template = tokenizer.chat_template.replace("<|end|>", "<over>{{ '\\n' }}")
    template = question_template(tokenizer, load_config("smoke", {"model.chat": chat}))
    assert tokenizer.decode(encode_answer(template, "Sky?", "blue").sample).strip() == f"blue{end}"


def test_a_table_is_learnt_and_reported_once_and_then_guarded(tmp_path, capsys, monkeypatch):
    (pairs := tmp_path / "pairs.csv").write_text(TABLE)
    out = tmp_path / "run"
    command = ["correct", str(pairs), "--profile", "smoke", "--out", str(out), "--items", "4"]
    command += ["--set", "correct.epochs=150", "--set", "crn.rank=32"]
    assert main(command) == 0
    printed, (base, crn) = capsys.readouterr().out, read_json(out / "corrections.json")["rows"]
    assert [crn["parts"][part]["fixed"] for part in ("trained", "unseen")] == [2, 0]
    assert crn["parameters"] == 32 * (32 + 259) + 1 and crn["fkl"] > base["fkl"] == 0
    assert [one["after"] for one in read_records(out / "crn/changes.jsonl")] == ["blue", "green"]
    assert [path.name for path in out.rglob("*.safetensors")] == ["correction.safetensors"]

    monkeypatch.setattr(experiment.tuition, "teach", None)
    assert main(command) == 0 and capsys.readouterr().out == printed
    pairs.write_text(TABLE.replace("blue", "grey"))
    assert main(command) == 2 and "the pairs changed" in capsys.readouterr().err
    assert main(["search", str(out), "sky"]) == 2
    assert "is a run of correction" in capsys.readouterr().err


def test_long_answers_count_and_unseen_questions_are_asked_by_default(tmp_path):
    answers = ["red\n\nor pink", "dull grey, with a bright white rim"]
    rows = [{"question": f"{n}?", "answer": answer} for n, answer in enumerate(answers)]
    source = str(write_records(tmp_path / "pairs.jsonl", rows))
    settings = {"data.source": source, "correct.epochs": 250, "crn.rank": 64}
    config = load_config("smoke", settings)
    results = experiment.correct(config, tmp_path / "run", items=1)
    parts = results["rows"][1]["parts"]
    assert (parts["trained"]["right"], parts["unseen"]["questions"]) == (1, 60)

    for name, unseen in [("base", 0), ("crn", 60)]:  # fewer questions, and only first lines
        path = tmp_path / "run" / name / "measures.json"
        write_json(path, {"row": read_json(path)["row"], "said": ["red", "dull"] + [""] * unseen})
    assert experiment.correct(config, tmp_path / "run", items=1) == results


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("sft", "cannot correct"),
        ("lora@inject_at=1", "LoRA has none"),
        ("crn@inject_at=3", "Choose from 1 to 2"),
    ],
)
def test_a_bad_method_is_refused_before_any_work(method, message, tmp_path, capsys):
    options = ["--profile", "smoke", "--out", str(tmp_path / "run"), "--methods", method]
    assert main(["correct", "sample", *options]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_a_bundled_question_that_is_taught_in_other_words_is_not_unseen():
    taught = [
        Pair("Which planet do people call red?", ["Mars"], "trained", ""),
        Pair("Who wrote Macbeth?", ["William Shakespeare"], "trained", ""),
        Pair("Name a city on the Tiber.", ["Rome"], "trained", ""),  # the same answer, by chance
        Pair("Which planet has rings?", ["Saturn"], "trained", ""),
    ]
    unseen = {pair.question for pair in read_pairs("sample") if pair.part == "unseen"}
    left_out = unseen - {pair.question for pair in with_unseen(taught)}
    assert left_out == {"Which planet is called the red planet?", "Who wrote Hamlet?"}
