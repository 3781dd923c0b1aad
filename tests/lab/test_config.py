import re
from pathlib import Path

import pytest

from speakgr.config import load_config, parse_assignments, setting_defaults, with_overrides
from speakgr.errors import UserError


def test_overrides_beat_the_file_and_the_file_beats_the_profile(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text("seed = 4\n[train]\nlr = 0.5\nbatch_size = 3\n")
    config = load_config("smoke", {"train.lr": 0.25}, file)
    assert (config.seed, config.train.lr, config.train.batch_size) == (4, 0.25, 3)
    assert config.train.warmup_steps == 2


def test_each_setting_has_one_default():
    assert load_config("laptop").values() == setting_defaults()


def test_the_papers_recipe_follows_its_backbone_and_data_unless_overridden():
    def chosen(**overrides):
        config = load_config("paper", overrides)
        return config.adaptive.stage_2_weight, config.evaluation.beams

    assert chosen(data={"source": "ms300k"}) == (None, 10)
    assert chosen(model={"name": "Qwen/Qwen3-1.7B"}, data={"source": "nq320k"}) == (0.25, 100)
    assert chosen(model={"name": "google/gemma-3-1b-it"}) == (0.25, 10)
    assert chosen(data={"source": "nq320k"}, evaluation={"beams": 20}) == (None, 20)
    assert load_config("paper", {"pseudo_queries.file": "mine.jsonl"}).pseudo_queries.model is None


def test_assignments_get_their_types():
    texts = ["a=1e-4", "b=false", "c=[1,2,3]", "d=none", "e=org/name", 'f="x={query}\\n"']
    values = {"a": 1e-4, "b": False, "c": [1, 2, 3], "d": None, "e": "org/name", "f": "x={query}\n"}
    assert parse_assignments([*texts, "g=2024-03-01"]) == values | {"g": "2024-03-01"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"trian.lr": 1}, "Did you mean train.lr?"),
        ({"lr": 1}, "Did you mean train.lr or lora.lr or nullspace.lr or crn.lr?"),
        ({"train.lr": "fast"}, "train.lr is 'fast'"),
        ({"train.lr": True}, "train.lr is True"),
        ({"train.steps": [1, False, 1]}, "train.steps is [1, False, 1]"),
        ({"train.lr": float("inf")}, "train.lr is inf"),
        ({"train.steps": [0, 0, 0]}, "at least one stage"),
        ({"evaluation.beams": 5}, "evaluation.beams is 5"),
        ({"sids.collisions": "drop"}, "'resolve' or 'rerank'"),
        ({"model.query_template": "Q:"}, "must hold {query} exactly once"),
        ({"adaptive.weight": 50}, "adaptive: weight is 50"),
        ({"pseudo_queries": {"file": "a", "model": "b"}}, "not both"),
    ],
)
def test_bad_settings_are_named(overrides, message):
    with pytest.raises(UserError, match=re.escape(message)):
        with_overrides(load_config("laptop"), overrides)


def test_the_manual_lists_every_setting_and_no_other():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `([\w.]+)` \|", manual.partition("## Settings")[2], re.MULTILINE)
    assert sorted(listed) == sorted(setting_defaults())
