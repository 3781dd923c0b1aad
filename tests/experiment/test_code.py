"""A result follows its code: an edit is never shown the old result, and a comment is no edit."""

import ast
import os
import runpy
import shutil
import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell

from speakgr.config import load_config
from speakgr.course import open_lesson
from speakgr.errors import UserError
from speakgr.experiment import code, run
from speakgr.experiment.variants import resolve_variants

CONFIG = load_config("smoke", {"device": "cpu"})
HELPERS = """
import torch
from functools import cache, partial

SCALE, FACTORS, KINDS = 1.0, torch.zeros(5000), {"a", "b", "c"}
criterion = torch.nn.MSELoss(reduction="none")
squash = torch.tanh

@torch.enable_grad()
def gap(teacher, student, shift=0):
    return sum([SCALE * (teacher - student) + FACTORS[2500] + shift for _ in KINDS])

def tempered(values, T):
    return values / T

soften = partial(tempered, T=1.0)
halve = lambda values: values / 2

@cache
def power():
    return 2

class Square:
    def __call__(self, values):
        return self.raised(values)

    @staticmethod
    def raised(values):
        return values ** power()

square = Square()

def divergence(teacher, student):
    return (square(gap(teacher, student)) + criterion(soften(teacher), halve(student))).mean(-1)
"""
METHOD = """
from dataclasses import dataclass
from speakgr.methods import SpeakGR

@dataclass
class Mine(SpeakGR):
    strength: float = 0.5

    def token_divergence(self, teacher, student):
        return self.strength * divergence(squash(teacher), student)
"""
EDITS = [
    ("self.strength *", "self.strength +"),
    ("= 0.5", "= 0.7"),
    (".mean(-1)", ".sum(-1)"),
    ("(teacher - student)", "(student - teacher)"),
    ("shift=0", "shift=1"),
    ("= 1.0, torch", "= 2.0, torch"),
    ("zeros(5000)", "zeros(5000).index_fill(0, torch.tensor(2500), 1)"),
    ("MSELoss", "L1Loss"),
    ('"none"', '"sum"'),
    ("tanh", "sigmoid"),
    ("T=1.0", "T=8"),
    ("/ T", "* T"),
    ("/ 2", "/ 3"),
    ("return 2", "return 4"),
    ("** power", "* power"),
]
NO_EDITS = [
    ("\ndef ", "\n# A comment.\n\n\ndef "),
    ("student):\n        ", 'student):\n        """Says what it is."""\n        '),
    ("(SpeakGR):\n", '(SpeakGR):\n    """Mine."""\n'),
    ("values / T", "(\n        values/T\n    )"),
    ("square = Square()", "square = Square()\nunrelated = 1"),
]


@pytest.fixture
def run_cell():
    shell = InteractiveShell.instance()

    def run(source):
        shell.run_cell(source).raise_error()
        return shell.user_ns

    yield run
    InteractiveShell.clear_instance()


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a module that can be imported, and that Python has not yet loaded."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def write(name, source):
        names.add(name)
        sys.modules.pop(name, None)
        (tmp_path / f"{name}.py").write_text(source)
        return tmp_path / f"{name}.py"

    yield write
    for name in names:
        sys.modules.pop(name, None)


def code_of(request):
    return resolve_variants([request], CONFIG)[0].code


@pytest.mark.parametrize("form", ["cells", "file", "object", "from", "module", "lazy"])
def test_every_edit_that_a_method_reaches_is_seen_and_nothing_else(form, run_cell, write):
    def seen(old="", new=""):
        helpers, method = HELPERS.replace(old, new), METHOD.replace(old, new)
        if form == "cells":
            run_cell(helpers)
            return code_of(run_cell(method)["Mine"]())
        write("helpers", helpers)
        through = method.replace("* divergence(squash", "* helpers.divergence(helpers.squash")
        sources = {
            "from": f"from helpers import divergence, squash\n{method}",
            "module": f"import helpers\n{through}",
            "lazy": through.replace("return", "import helpers; return"),
        }
        file = write("my", sources.get(form, helpers + method))
        return code_of(runpy.run_path(file)["Mine"]() if form == "object" else f"{file}:Mine")

    first = seen()
    assert [edit for edit in EDITS if seen(*edit) == first] == []
    whole_module = form in ("module", "lazy")
    assert [edit for edit in NO_EDITS if seen(*edit) != first] == NO_EDITS[-1:] * whole_module


def test_code_without_a_source_and_a_files_other_effects_are_followed(write):
    def executed(source):
        exec(source, names := {"__name__": "__main__"})
        return code_of(names["Mine"]())

    source = HELPERS + METHOD
    assert executed(source) == executed(f"\n{source}") != executed(source.replace("/ T", "* T"))
    patched = METHOD + "import helpers\ndef mine(): return {}\nhelpers.patched = mine"
    write("helpers", "")
    assert len({str(code_of(f"{write('my', patched.format(n))}:Mine")) for n in (1, 2)}) == 2


def test_a_newer_pythons_empty_fields_change_nothing(write, monkeypatch):
    request = f"{write('my', HELPERS + METHOD)}:Mine"
    before = code_of(request)
    monkeypatch.setattr(ast.FunctionDef, "_fields", (*ast.FunctionDef._fields, "promises"))
    monkeypatch.setattr(ast.FunctionDef, "promises", [], raising=False)
    assert code_of(request) == before


def test_an_edit_that_python_has_not_loaded_is_refused(write):
    helpers = write("helpers", HELPERS)
    request = f"{write('my', f'from helpers import divergence, squash{METHOD}')}:Mine"
    before = code_of(request)
    helpers.write_text(f"# A comment moves every line.\n{HELPERS}")
    assert code_of(request) == before
    helpers.write_text(HELPERS.replace("/ T", "* T"))
    with pytest.raises(UserError, match=r"helpers\.py was edited after Python had loaded it"):
        code_of(request)


def test_two_versions_of_a_loss_stand_in_one_table(run_cell, tmp_path, caplog):
    method = run_cell(HELPERS + METHOD)["Mine"]()
    given = {"out": tmp_path, "methods": [method], "overrides": {"train.steps": [0, 3, 0]}}
    first = open_lesson("smoke", **given).rows["Mine"]
    run_cell("SCALE = 30.0")  # the class's own cell is not run again
    second = open_lesson("smoke", **given)
    assert second.methods == ["Mine_2"] and second.rows["Mine_2"]["fkl"] != first["fkl"]
    assert first in second.read("results.json")["rows"] and "This is Mine_2" in caplog.text
    run_cell("SCALE = 1.0")
    assert open_lesson("smoke", **given).rows["Mine"] == first


def test_a_file_is_trained_again_only_when_it_is_edited(smoke_run, tmp_path, write):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    source = "from speakgr.methods import Method\nclass Mine(Method):\n    scale = 1\n"
    for text in (source, f"# A comment.\n{source}", source.replace("1", "2"), source):
        rows = run(CONFIG, folder, [f"lora+{write('my', text)}:Mine@steps=[0,1,0]"])
    names = ["adaptive", "lora+Mine@steps=[0,1,0]", "lora+Mine_2@steps=[0,1,0]"]
    assert [row["method"] for row in rows[-3:]] == names


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Edits a released copy of the package, as it would be found by a new process."""
    ignore = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(code.PACKAGE, tmp_path / "speakgr", ignore=ignore)
    monkeypatch.setattr(code, "PACKAGE", package)
    monkeypatch.setattr(code, "STAMP", package / "released.json")
    monkeypatch.setattr(code, "LOADED", dict(code.LOADED))
    code.stamp()

    def edit(module, line):
        path = package / f"{module.replace('.', os.sep)}.py"
        path.write_bytes(path.read_bytes() + line.encode())
        code.LOADED[f"speakgr.{module}"] = path.read_bytes()

    return edit


def test_an_edit_of_the_library_is_refused_but_a_comment_and_a_release_are_not(edit, tmp_path):
    config = load_config("smoke", {"device": "cpu", "train.steps": [0, 1, 0]})
    folder = tmp_path / "run"
    rows = run(config, folder, ["sft", "adaptive"])
    edit("losses", "\n# A comment.\n")
    edit("methods.orbit", "OTHER_METHOD = 1\n")
    assert run(config, folder, ["sft", "adaptive"]) == rows

    edit("methods.speakgr", "EDITED = 1\n")
    assert run(config, folder, ["sft"]) == rows
    with pytest.raises(UserError, match=r"adaptive was trained.*methods\.speakgr changed"):
        run(config, folder, ["adaptive"])
    edit("losses", "EDITED = 1\n")
    with pytest.raises(UserError, match=r"sft was trained differently: speakgr\.losses changed"):
        run(config, folder, ["sft"])
    edit("sids", "EDITED = 1\n")
    with pytest.raises(UserError, match=r"a different run: the code of speakgr\.sids changed"):
        run(config, folder, ["lora"])

    code.stamp()
    assert run(config, folder, ["sft", "adaptive"]) == rows
    (code.PACKAGE / "losses.py").write_text("NOT_LOADED = 1\n")
    with pytest.raises(UserError, match="Restart Python"):
        run(config, folder, ["sft"])
