"""Methods as a run asks for them: by name, from a file, combined, and with their own settings."""

import shutil
from dataclasses import dataclass

import pytest

from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.experiment.variants import resolve_variants
from speakgr.methods import Method, Step
from speakgr.model.pretrained import load_pretrained
from speakgr.training.loop import schedule
from speakgr.utils.files import read_json
from support import read_records

CONFIG = load_config("smoke", {"device": "cpu"})


@dataclass
class Scaled(Method):
    strength: float = 1.0


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("lora+crn", "Lora and Crn cannot train together"),
        ("lora+spekgr", "no method 'spekgr'"),
        ("lora+", "no method 'lora\\+'"),
        ("orbit+speakgr@fsdp=true", "needs whole weights"),
    ],
)
def test_a_combination_that_cannot_work_is_refused_with_the_reason(name, reason):
    with pytest.raises(UserError, match=reason):
        resolve_variants([name], CONFIG)


def test_a_setting_goes_to_whichever_part_has_it():
    [variant] = resolve_variants(["lora+speakgr@rank=3@weight=2@train.lr=1e+0"], CONFIG)
    config = variant.config
    assert (config.lora.rank, config.speak.weight, config.train.lr) == (3, 2, 1)


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "c++" / "my@home.py"
    path.parent.mkdir()
    path.write_text(
        "from speakgr.methods import Method\n"
        "class Mine(Method):\n"
        "    def __init__(self, strength=1, lr: float = 0.5):\n"
        "        self.strength, self.lr = strength, lr\n"
        "    def after_update(self, model, step):\n"
        "        return {'strength': self.strength}\n"
    )
    return path


def test_a_class_in_a_file_takes_its_settings_after_those_of_the_config(file, caplog):
    [variant] = resolve_variants([f"lora+{file}:Mine@strength=0.3@Mine.lr=2@lr=0.25"], CONFIG)
    assert variant.name == "lora+Mine@strength=0.3@Mine.lr=2@lr=0.25"
    assert vars(variant.method.parts[1]) == {"strength": 0.3, "lr": 2}
    assert variant.config.lora.lr == 0.25 and "write @Mine.lr=" in caplog.text


@pytest.mark.parametrize(
    ("setting", "message"),
    [("strength=high", "Mine.strength is 'high'"), ("strenght=1", "It has .*Mine.strength")],
)
def test_a_wrong_setting_of_its_own_is_named(file, setting, message):
    with pytest.raises(UserError, match=message):
        resolve_variants([f"{file}:Mine@{setting}"], CONFIG)


def test_objects_are_named_by_their_settings_only_where_they_must_be():
    def names(*requests):
        return [variant.name for variant in resolve_variants(requests, CONFIG)]

    assert names(Scaled(0.1), Scaled(0.3)) == ["Scaled@strength=0.1", "Scaled@strength=0.3"]
    assert names(Scaled(0.1), "sft") == ["Scaled", "sft"]
    with pytest.raises(UserError, match="occurs twice"):
        names(Scaled(0.1), Scaled(0.1))


def test_own_settings_and_seeds_give_rows_of_their_own_in_one_run(smoke_run, tmp_path, file):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    run(CONFIG, folder, ["sft@seed=1", "sft@seed=0"])
    found = run(CONFIG, folder, [f"{file}:Mine@strength=0.3@seed=1"])
    assert run(CONFIG, folder, ["sft"]) == found  # the others are checked, though not asked for
    rows, mine = {row["method"]: row for row in found}, "Mine@strength=0.3@seed=1"
    assert rows["sft@seed=0"]["fkl"] == rows["sft"]["fkl"] != rows["sft@seed=1"]["fkl"]
    assert rows[mine]["fkl"] == rows["sft@seed=1"]["fkl"]
    assert [rows[name]["versus_sft"]["method"] for name in (mine, "speakgr")] == [
        "sft@seed=1",
        "sft",
    ]
    assert read_records(folder / mine / "history.jsonl")[0]["strength"] == 0.3
    for name in ("sids.json", "splits.json"):
        assert read_json(folder / name) == read_json(smoke_run / name)


def test_what_cannot_converse_is_refused_before_any_method_trains(tmp_path):
    lm, tokenizer = load_pretrained("tiny")
    tokenizer.chat_template = None
    for part in (lm, tokenizer):
        part.save_pretrained(tmp_path / "plain")
    for settings, message in [
        ({"model.name": str(tmp_path / "plain")}, "needs a chat template"),
        ({"data.source": "sample-shop"}, "not histories"),
    ]:
        with pytest.raises(UserError, match=message):
            run(load_config("smoke", settings), tmp_path / "run", ["sft", "chat"])
    assert not (tmp_path / "run").exists()


def test_a_retrieval_loss_that_takes_a_mean_is_refused_before_any_method_trains(tmp_path):
    class Averaged(Method):
        def retrieval_loss(self, logits, codes):
            return super().retrieval_loss(logits, codes) / len(codes)

    with pytest.raises(UserError, match=r"Averaged\.retrieval_loss"):
        run(CONFIG, tmp_path / "run", ["sft", ("speakgr", Averaged())])
    assert not (tmp_path / "run").exists()


def test_a_retrieval_loss_may_read_what_prepare_sets(smoke_run, tmp_path):
    class Doubled(Method):
        factor = None

        def prepare(self, context):
            self.factor = 2

        def retrieval_loss(self, logits, codes):
            return self.factor * super().retrieval_loss(logits, codes)

    folder = shutil.copytree(smoke_run, tmp_path / "run")
    run(CONFIG, folder, [Doubled()])
    plain, doubled = (read_records(folder / name / "history.jsonl") for name in ("sft", "Doubled"))
    assert doubled[0]["retrieval_loss"] == 2 * plain[0]["retrieval_loss"]


def test_orbits_schedule_worked_by_hand():
    settings = load_config("orbit").train
    steps = (Step(taken - 1, 50_000, "histories") for taken in (5000, 10_000, 25_000, 45_000))
    rates = [settings.lr * schedule(step, settings) for step in steps]
    assert rates == pytest.approx([0.01, 0.02, (0.02 + 1e-5) / 2, 1e-5])
