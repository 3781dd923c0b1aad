from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell

from speakgr.course import cell_setup, open_lesson
from speakgr.course.cells import MEAN_POOLED
from speakgr.errors import UserError


def test_the_cells_get_the_profiles_models_unless_they_ask_for_the_tiny_one():
    for real in map(cell_setup, ["course", "reference"]):
        assert (real.model, real.embedder) == ("HuggingFaceTB/SmolLM2-135M-Instruct", MEAN_POOLED)
    reference = cell_setup("reference", "tiny")
    assert cell_setup("course", "my/model").model == "my/model"
    assert reference.model == "tiny" and Path(reference.embedder).is_dir()
    assert Path(cell_setup("course", overrides="sids.embedder=hashed").embedder).is_dir()
    title = reference.curves(sft=[{"fkl": 1.0}]).layout.title.text
    assert "mean nothing" in repr(reference) and "mean nothing" in title


@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        ({"seed": 1}, "`out`"),
        ({"overrides": "device=nowhere"}, 'overrides = {"device": "cpu"}'),
        ({"overrides": "train.lrr=1"}, "train.lr?"),
    ],
)
def test_a_wrong_setting_fails_its_cell_with_the_message_alone(given, remedy, smoke_run):
    shell, shown = InteractiveShell.instance(), []
    shell._showtraceback = lambda kind, error, lines: shown.extend(lines)
    shell.push({"open_it": lambda: open_lesson("smoke", out=smoke_run, methods="sft", **given)})
    result = shell.run_cell("open_it()")
    InteractiveShell.clear_instance()
    assert not result.success and len(shown) == 1 and remedy in shown[0]
    assert " --" not in shown[0]


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("`--profile smoke` needs no download.", 'profile = "smoke" needs no download.'),
        ("Or --set language.text=sample.", 'Or overrides = {"language.text": "sample"}.'),
        ("/cache/models--out--seed: No such file.", "/cache/models--out--seed: No such file."),
    ],
)
def test_flags_become_parameters_and_a_users_own_dashes_stay(message, shown):
    assert UserError(message)._render_traceback_() == [shown]
