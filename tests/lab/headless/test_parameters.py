import pytest

from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.headless.parameters import lesson_config, read_parameter


@pytest.mark.parametrize(
    "overrides",
    [
        {"train.lr": 1e-4, "model.chat": False},
        {"train": {"lr": "1e-4"}, "model.chat": "false"},  # as papermill delivers them
        ["train.lr=1e-4", "model.chat=false"],
        "train.lr=1e-4; model.chat=false;",
    ],
)
def test_overrides_in_every_form(overrides):
    config = lesson_config("smoke", seed="3", overrides=overrides)
    assert (config.train.lr, config.model.chat, config.seed) == (1e-4, False, 3)


def test_the_course_trains_as_the_replication_does():
    course, replication = (load_config(name).values() for name in ("course", "replication"))
    keys = ["model.sid_start", "search.guided", "train.lr", "speak.positions"]
    keys += ["speak.passage_every", *(key for key in course if key.startswith("adaptive."))]
    assert {key: course[key] for key in keys} == {key: replication[key] for key in keys}


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"model": "gpt2"}, {"data": "xquad"}, {"overrides": "train.lr=1"}]
)
def test_the_reference_profile_does_not_pretend_to_follow_a_setting(change):
    assert lesson_config("reference", data="sample", seed=0).profile == "reference"
    with pytest.raises(UserError, match="cannot change"):
        lesson_config("reference", **change)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(".5", 0.5), ("1e-4", 1e-4), ("3", 3), ("False", False), ("None", None)],
        *[("[1, 2]", [1, 2]), ("2024-03-01", "2024-03-01"), ("12:30:00", "12:30:00")],
        ("[2024-03-01, [12:30:00]]", ["2024-03-01", ["12:30:00"]]),
        ("{n = 1, at = [2024-03-01T12:30:00]}", {"n": 1, "at": ["2024-03-01T12:30:00"]}),
    ],
)
def test_a_parameter_has_the_type_that_papermill_gives_it(text, value):
    assert repr(read_parameter(text)) == repr(value)
