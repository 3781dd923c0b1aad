"""What a reader's edits to notebooks 04 and 05 lead to. The cells run on the tiny model."""

import shutil

import nbformat
import plotly.express as px
import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell

from speakgr.course import compare_with_library, try_divergence
from speakgr.errors import UserError
from speakgr.headless.runner import find
from speakgr.losses import forward_kl


@pytest.fixture
def shell(monkeypatch):
    for name in ("template", "labels", "height"):  # which a notebook sets
        monkeypatch.setattr(px.defaults, name, getattr(px.defaults, name))
    monkeypatch.setattr("speakgr.course.figures._show", lambda figure: None)
    yield InteractiveShell.instance()
    InteractiveShell.clear_instance()


def run_cells(shell, number, first="", last="", edit=("", ""), **parameters):
    """Run a notebook's cells, with an edit, from the one that holds `first` to `last`'s."""
    [path] = find([number])
    cells = nbformat.read(path, as_version=4).cells
    sources = [cell.source for cell in cells if cell.cell_type == "code"]
    start = next(index for index, source in enumerate(sources) if first in source)
    end = next(index for index in range(start, len(sources)) if last in sources[index])
    chosen = sources[start : end + 1]
    assert edit[0] in "".join(chosen)
    for source in chosen:
        shell.run_cell(source.replace(*edit), store_history=True).raise_error()
        shell.push({"profile": "smoke", **parameters})


@pytest.mark.parametrize(
    ("number", "edit", "warned"),
    [
        ("04", ("", ""), []),
        ("04", ("p.exp() * (p - q)", "q.exp() * (q - p)"), []),
        ("04", ("flatten(0, 1)).mean()", "flatten(0, 1)).sum()"), ["speak"]),
        ("04", ("[:, -1, :text_size].topk", "[:, -1, :text_size].neg().topk"), ["sample"]),
        ("05", ("", ""), []),
        ("05", ("math.exp(eta * error)", "math.exp(-eta * error)"), ["control", "control"]),
    ],
)
def test_the_cells_run_on_after_an_edit_and_name_what_differs(number, edit, warned, shell, caplog):
    last = {"04": "class MyLoss", "05": "Controller(weight="}[number]
    run_cells(shell, number, last=last, edit=edit)
    assert [record.args[0] for record in caplog.records if record.name.endswith("edits")] == warned


def test_the_simulation_follows_the_readers_controller(shell):
    def coefficients():
        return shell.user_ns["simulation"](eta=0.3).data[1].y

    run_cells(shell, "05", last="def simulation")
    assert max(coefficients()) > 0.45  # the second half needs 0.5
    run_cells(shell, "05", "def control", "def control", edit=("0.01), 1.0)", "0.01), 0.2)"))
    assert max(coefficients()) == 0.2


def test_every_version_of_a_loss_stays_in_the_run(shell, smoke_run, tmp_path, caplog):
    out = shutil.copytree(smoke_run, tmp_path / "run")
    given = {"out": out, "methods": "sft", "overrides": "device=cpu"}

    def full_run(own):
        caplog.clear()
        run_cells(shell, "04", "class MyLoss", "open_lesson(", ("own = []", own), **given)
        changes = [record for record in caplog.records if record.name.endswith("variants")]
        return shell.user_ns["run"], len(changes)

    run_cells(shell, "04", last="def divergence", **given)
    run, changes = full_run("own = [MyLoss()]")
    assert (run.methods, changes) == (["sft", "MyLoss"], 0)
    run_cells(shell, "04", "def divergence", "def divergence", ("(p - q)", "(p - q).abs()"))
    run, changes = full_run("own = [MyLoss()]")
    both = ["sft", "MyLoss", "MyLoss_2"]
    assert (run.methods, changes) == (both, 1)
    assert run.rows["MyLoss"]["fkl"] != run.rows["MyLoss_2"]["fkl"]

    run_cells(shell, "04", "profile =", "profile =", **given)
    for own in ("own = [MyLoss()]", "own = []"):
        run, changes = full_run(own)
        assert (run.methods, changes) == (both, 0)
    assert set(run.curves()["method"]) == set(both)


def top_20(teacher, student, same_tokens):
    p, tokens = teacher.log_softmax(-1).topk(20)
    q = student.log_softmax(-1)
    q = q.gather(-1, tokens) if same_tokens else q.topk(20).values
    return (p.exp() * (p - q)).sum(-1)


@pytest.mark.parametrize(
    ("divergence", "named"),
    [
        (lambda t, s: forward_kl(t, s).mean(), "mean"),
        (lambda t, s: (t - s).square(), "Sum"),
        (lambda t, s: forward_kl(t, s).tolist(), "list"),
        (lambda t, s: forward_kl(t, s.detach()), "detach"),
        (lambda t, s: forward_kl(s, t), "first argument"),
        (lambda t, s: forward_kl(t, s).detach() + 0 * s.sum(-1), "no gradient"),
        (lambda t, s: (t * (t / s).log()).sum(-1), "NaN"),
        (lambda t, s: (t - s).square().sum(-1).sqrt(), "gradient of NaN"),
        (lambda t, s: (t.softmax(0) * (t - s)).sum(-1), "positions"),
        (lambda t, s: forward_kl(t.topk(20).values, s), "RuntimeError"),
    ],
)
def test_a_divergence_that_cannot_train_is_refused_in_one_line(divergence, named):
    with pytest.raises(UserError, match=named) as refusal:
        try_divergence(divergence)
    assert len(refusal.value._render_traceback_()) == 1


@pytest.mark.parametrize(
    ("divergence", "named"),
    [
        (lambda t, s: top_20(t, s, same_tokens=True), "likeliest"),
        (lambda t, s: top_20(t, s, same_tokens=False), "same tokens"),
    ],
)
def test_a_divergence_on_the_top_tokens_is_warned_of(divergence, named, caplog):
    try_divergence(divergence)
    [warning] = caplog.messages
    assert named in warning


@pytest.mark.parametrize(
    "divergence",
    [
        forward_kl,
        lambda t, s: (s.softmax(-1) * (s.log_softmax(-1) - t.log_softmax(-1))).sum(-1),
        lambda t, s: 4 * forward_kl(t / 2, s / 2),
        lambda t, s: (t - s).square().mean(-1),
        lambda t, s: (t.softmax(-1) - s.softmax(-1)).abs().sum(-1),
        lambda t, s: -(t.softmax(-1) * s.log_softmax(-1)).sum(-1),
    ],
)
def test_a_sound_divergence_passes_without_a_warning(divergence, caplog):
    try_divergence(divergence)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("yours", "quoted"),
    [([1.0, 2.5], "2.5"), ([1.0, torch.nan], "nan"), ([1.0, 2.0, 3.0], "3 numbers")],
)
def test_a_difference_from_the_library_is_quoted_with_what_follows(yours, quoted, caplog):
    compare_with_library("mine", torch.tensor([1.0, 2.0]), [1, 2], otherwise="It follows.")
    compare_with_library("mine", yours, [1, 2], otherwise="It follows.")
    [warning] = caplog.messages
    assert quoted in warning and warning.endswith("It follows.")
