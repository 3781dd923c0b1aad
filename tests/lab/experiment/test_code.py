"""A result follows its code: an edit is never shown the old result, and a comment is no edit."""

import ast
import importlib
import re
import runpy
import shutil
import sys
from copy import deepcopy
from unittest.mock import Mock

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from safetensors.torch import load_file

from speakgr.adding import add_documents
from speakgr.cli import main
from speakgr.config import load_config, with_overrides
from speakgr.course import open_lesson
from speakgr.errors import UserError
from speakgr.experiment import code, fitting, reuse, run
from speakgr.experiment.variants import resolve_variants
from speakgr.methods import base
from speakgr.runs import open_run
from speakgr.runs.folder import RunFolder
from speakgr.runs.version import VERSION
from speakgr.utils.files import bundled
from support import read_records

CONFIG = load_config("smoke", {"device": "cpu"})
BRIEF = load_config("smoke", {"device": "cpu", "train.steps": [0, 2, 0], "data.max_documents": 8})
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
    ("def power():", "def power() -> int:"),
    ("(self, teacher, student):", "(self, teacher: object, student: 'Tensor') -> None:"),
    ("def tempered(values, T):", "from torch import Tensor\ndef tempered(values: Tensor, T):"),
    ("\nsquash =", "\nsquash: object ="),
    ("strength: float", "strength: int | float"),
]
UNRELATED = ("square = Square()", "square = Square()\nunrelated = 1")
SCALED = """
from speakgr.methods import Method
{}
class Mine(Method):
    def after_update(self, model, step):
        {}
        return {{"scale": helper.SCALE}}
"""
TWEAK = """
from speakgr.methods import base
plain = base.retrieval_loss
base.retrieval_loss = lambda *arguments, **options: {} * plain(*arguments, **options)
"""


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
    """Return a function that writes an importable module, which Python has not yet loaded."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def write(name, source):
        names.add(name)
        sys.modules.pop(name, None)
        (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        return tmp_path / f"{name}.py"

    yield write
    for name in names:
        sys.modules.pop(name, None)


def code_of(request):
    return resolve_variants([request], CONFIG)[0].own_code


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
    assert all(old in HELPERS + METHOD for old, _ in NO_EDITS)
    assert [edit for edit in NO_EDITS if seen(*edit) != first] == []
    assert (seen(*UNRELATED) == first) == (form == "cells")  # a file counts whole


def test_code_without_a_source_is_followed():
    def executed(source):
        exec(source, names := {"__name__": "__main__"})
        return code_of(names["Mine"]())

    source = HELPERS + METHOD
    assert executed(source) == executed(f"\n{source}") != executed(source.replace("/ T", "* T"))


@pytest.mark.parametrize(
    ("old", "new", "is_edit"),
    [
        ("@dataclass\nclass A:\n a: int = 1", "@dataclass\nclass A:\n a = 1", True),
        ("@dataclass\nclass A:\n a: int = 1", "@dataclass\nclass A:\n a: ClassVar = 1", True),
        ("class A(NamedTuple):\n a: int\n b: int", "class A(NamedTuple):\n b: int\n a: int", True),
        ("class A(BaseModel):\n a: int", "class A(BaseModel):\n b: int", True),
        ("class A(BaseModel):\n a: int = 1", "class A(BaseModel):\n a: int = 2", True),
        ("from a import f", "from b import f", True),
        ("class A(Method):\n a = 1", "class A(Method):\n a: int = 1", False),
        ("class A(BaseModel):\n a: int", "class A(BaseModel):\n a: float", False),
        ("def f(*a, **b): pass", "from t import T\ndef f(*a: T, **b: T) -> T: pass", False),
        ("a = 1", "from __future__ import annotations\nb: int\na: int = 1", False),
    ],
)
def test_an_annotation_counts_only_where_it_makes_a_field(old, new, is_edit):
    assert (code.tree_checksum(ast.parse(old)) != code.tree_checksum(ast.parse(new))) == is_edit


@pytest.mark.parametrize(
    "settings",
    [
        "from pydantic import BaseModel\nclass Settings(BaseModel):\n    scale: float = {}",
        "from dataclasses import dataclass, field\n@dataclass\nclass Settings:\n"
        "    scale: float = field(default_factory=lambda: {})",
    ],
)
def test_the_default_of_a_field_in_a_cell_counts(settings, run_cell):
    method = run_cell(SCALED.format("", "helper = Settings()"))["Mine"]()

    def seen(scale):
        run_cell(settings.format(scale))
        return code_of(method)

    assert seen(1) == seen(1) != seen(2)


def test_an_objects_values_count_and_its_identity_does_not(run_cell):
    cls = run_cell(HELPERS + METHOD)["Mine"]
    values = [0.5, 0.7, [0.5], {"a": 0.5}, torch.ones(2), torch.zeros(2), torch.nn.Linear(2, 2)]
    found = [code_of(cls(value)) for value in values]
    assert len(set(found)) == len(values)
    assert [code_of(cls(deepcopy(value))) for value in values] == found


def test_a_cell_that_replaces_a_function_of_speakgr_counts(run_cell, monkeypatch):
    monkeypatch.setattr(base, "retrieval_loss", base.retrieval_loss)  # so that it is put back
    method = run_cell(HELPERS + METHOD)["Mine"]()
    found = [code_of(method)]
    for factor in (2, 3):
        run_cell(TWEAK.format(factor))
        found.append(code_of(method))
    assert len(set(found)) == 3


def test_a_script_may_grow_but_its_imports_count(write):
    def seen(more, flip):
        write("tweak", f"FLIP = {flip}")
        script = write("script", f"import tweak\n{HELPERS}{METHOD}{more}")
        return code_of(runpy.run_path(script, run_name="__main__")["Mine"]())

    assert seen("", False) == seen("methods = ['sft', 'Mine_2']", False) != seen("", True)


def test_the_modules_of_a_package_count_without_being_run(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/first.py").write_text("from . import second\nraise SystemExit")
    (tmp_path / "my.py").write_text(SCALED.format("", "from parts.first import helper"))

    def seen(second, unused):
        (tmp_path / "parts/second.py").write_text(f"SCALE = {second}")
        (tmp_path / "parts/unused.py").write_text(f"SCALE = {unused}")
        return code_of(f"{tmp_path / 'my.py'}:Mine")

    assert seen(1, 1) == seen(1, 2) != seen(2, 1)


def test_a_newer_pythons_empty_fields_change_nothing(write, monkeypatch):
    request = f"{write('my', HELPERS + METHOD)}:Mine"
    before = code_of(request)
    monkeypatch.setattr(ast.FunctionDef, "_fields", (*ast.FunctionDef._fields, "promises"))
    monkeypatch.setattr(ast.FunctionDef, "promises", [], raising=False)
    assert code_of(request) == before


@pytest.mark.parametrize("edit", [("/ T", "* T"), ("= 1.0, torch", "= 2.0, torch")])
def test_an_edit_that_python_has_not_loaded_is_refused_until_it_has(edit, write, run_cell):
    helpers = write("helpers", HELPERS)
    cell = f"from helpers import divergence, squash{METHOD}"
    method = run_cell(cell)["Mine"]()
    before = code_of(method)
    helpers.write_text(f"# A comment moves every line.\n{HELPERS}")
    assert code_of(method) == before
    helpers.write_text(HELPERS.replace(*edit))
    with pytest.raises(UserError, match=r"helpers\.py was edited after Python had loaded it"):
        code_of(method)
    importlib.reload(sys.modules["helpers"])
    assert code_of(run_cell(cell)["Mine"]()) != before


def test_an_edit_between_the_import_and_the_first_run_is_refused(write, run_cell):
    helpers = write("helpers", HELPERS)
    method = run_cell(f"from helpers import divergence, squash{METHOD}")["Mine"]()
    helpers.write_text(HELPERS.replace("/ T", "* T"))
    with pytest.raises(UserError, match="Restart Python"):
        code_of(method)


def test_two_versions_of_a_loss_stand_in_one_table(run_cell, tmp_path, caplog):
    def lesson(*methods):
        caplog.clear()
        overrides = {"train.steps": [0, 3, 0], "data.max_documents": 8}
        found = open_lesson("smoke", out=tmp_path, methods=methods, overrides=overrides)
        return found, caplog.text.count("has changed since it was trained")

    method = run_cell(HELPERS + METHOD)["Mine"]()
    first, warnings = lesson(method)
    row = first.rows["Mine"]
    assert warnings == 0
    run_cell("SCALE = 30.0")  # the class's own cell is not run again
    second, warnings = lesson("Mine", method)
    assert (second.methods, warnings) == (["Mine", "Mine_2"], 1)
    assert second.rows["Mine"] == row and second.rows["Mine_2"]["fkl"] != row["fkl"]
    again, warnings = lesson(run_cell(METHOD)["Mine"](), "Mine_2")
    assert (again.methods, warnings) == (["Mine_2"], 0)
    run_cell("SCALE = 1.0")
    back, warnings = lesson("Mine_2", method)
    assert (back.methods, warnings) == (["Mine_2", "Mine"], 0)
    assert RunFolder(tmp_path).finished == ["Mine", "Mine_2"]


def test_a_file_is_trained_again_only_when_it_is_edited_and_its_newest_is_searched(
    tmp_path, write, capsys
):
    folder = tmp_path / "run"
    source = "from speakgr.methods import Method\nclass Mine(Method):\n    scale = 1\n"
    for text in (source, f"# A comment.\n{source}", source.replace("1", "2"), source):
        rows = run(BRIEF, folder, [f"lora+{write('my', text)}:Mine@rank=2"])
    names = ["lora+Mine@rank=2", "lora+Mine_2@rank=2"]
    assert RunFolder(folder).finished == names and run(BRIEF, folder, names) == rows
    with pytest.raises(UserError, match="no method 'Mine_3"):
        run(BRIEF, folder, ["lora+Mine_3@rank=2"])
    for options, used in [([], names[1]), (["--method", names[0]], names[0])]:
        capsys.readouterr()
        assert main(["search", str(folder), "bees", *options]) == 0
        said = capsys.readouterr().err
        assert [name for name in names if name in said] == [used]


def test_a_stored_name_is_planned_without_training_and_cannot_add_documents(
    tmp_path, write, capsys
):
    folder = tmp_path / "run"
    source = "from speakgr.methods import Method\nclass Mine(Method):\n    scale = {}\n"
    for scale in (1, 2):
        run(BRIEF, folder, [f"{write('my', source.format(scale))}:Mine"])

    def planned(methods):
        command = ["run", "--profile=smoke", f"--out={folder}", "--dry-run", f"--methods={methods}"]
        capsys.readouterr()
        assert main(command) == 0
        plan = capsys.readouterr().out
        return re.findall(r"^\| (sft|Mine\w*) ", plan, re.MULTILINE)

    assert planned("Mine_2") == []
    assert planned("Mine,sft,Mine_2") == ["sft"]
    assert planned(f"Mine_2,{write('my', source.format(3))}:Mine") == ["Mine_3"]
    assert main(["run", "--profile=smoke", f"--out={folder}", "--dry-run", "--methods=Mine_3"]) == 2

    for method, name in [(None, "Mine_2"), ("Mine", "Mine")]:
        with pytest.raises(UserError, match=f"^{name} .* --method"):
            add_documents(folder, bundled("sample") / "notes", tmp_path / "added", method)


def test_a_patch_follows_its_file_and_reaches_no_other_method(tmp_path):
    def first_losses(flip, factor):
        (tmp_path / "tweak.py").write_text(TWEAK.format(factor))
        top = f"FLIP = {flip}\nif FLIP:\n    import tweak"
        (tmp_path / "my.py").write_text(SCALED.format(top, "return {}"))
        run(BRIEF, tmp_path / "run", [f"{tmp_path / 'my.py'}:Mine", "sft"])
        stored = RunFolder(tmp_path / "run")
        return {name: stored.history(name)[0]["loss"] for name in stored.finished}

    first_losses(True, 2)
    first_losses(True, 3)
    losses = first_losses(False, 3)
    plain = losses["sft"]
    expected = {"sft": plain, "Mine": 2 * plain, "Mine_2": 3 * plain, "Mine_3": plain}
    assert losses == pytest.approx(expected)


def test_files_of_one_name_each_import_the_helper_beside_them(tmp_path, write):
    write("helper", "SCALE = 0")
    loaded = importlib.import_module("helper")
    requests = []
    for scale, imports in enumerate([("import helper", ""), ("", "import helper")], start=1):
        (folder := tmp_path / str(scale)).mkdir()
        (folder / "helper.py").write_text(f"SCALE = {scale}")
        (folder / "my.py").write_text(SCALED.format(*imports).replace("Mine", f"Mine{scale}"))
        requests.append(f"{folder / 'my.py'}:Mine{scale}")
    run(BRIEF, tmp_path / "run", requests)
    scales = [RunFolder(tmp_path / "run").history(name)[0]["scale"] for name in ("Mine1", "Mine2")]
    assert scales == [1, 2] and sys.modules["helper"] is loaded


@pytest.fixture
def stop(monkeypatch):
    """Return a function that runs `methods` until just after the first step's checkpoint."""

    def stop(folder, methods):
        def save_and_stop(*arguments):
            save(*arguments)
            raise KeyboardInterrupt

        save = fitting.save_checkpoint
        config = with_overrides(BRIEF, {"train.checkpoint_every": 1})
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(fitting, "save_checkpoint", Mock(side_effect=save_and_stop))
            run(config, folder, methods)

    return stop


def test_a_checkpoint_is_resumed_only_by_the_code_that_made_it(tmp_path, stop, monkeypatch):
    def request(scale):
        (tmp_path / "helper.py").write_text(f"SCALE = {scale}")
        (tmp_path / "my.py").write_text(SCALED.format("import helper", ""))
        return [f"{tmp_path / 'my.py'}:Mine"]

    folder = tmp_path / "run"
    stop(folder, request(1))
    first_step = read_records(folder / "Mine/history.jsonl")
    with pytest.raises(UserError, match="Mine is not finished"):
        run(BRIEF, folder, ["Mine"])
    with monkeypatch.context() as patch, pytest.raises(UserError, match="has been edited"):
        patch.setattr(reuse, "library_checksum", lambda: "edited")
        run(BRIEF, folder, request(1))
    run(BRIEF, folder, request(2))
    run(BRIEF, folder, request(1))
    assert [step["scale"] for step in RunFolder(folder).history("Mine_2")] == [2, 2]
    assert RunFolder(folder).history("Mine")[:1] == first_step


@pytest.fixture
def wheel(tmp_path):
    """Both halves of the package in one folder, with the data and notebooks that a wheel has."""
    package = tmp_path / "speakgr"
    for half in code.HALVES:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(half, package, ignore=ignore, dirs_exist_ok=True)
    for extra in ("bundled/reference/a.py", "notebooks/b.py", ".ipynb_checkpoints/losses.py"):
        (package / extra).parent.mkdir(parents=True)
        (package / extra).write_text("A = 1")
    return package


def test_the_checksum_of_speakgr_covers_all_that_can_change_a_result(wheel, monkeypatch):
    def changes(module, line="\nEDITED = 1"):
        before = code.library_checksum()
        with (wheel / module).open("a") as file:
            file.write(line)
        return code.library_checksum() != before

    editable = code.library_checksum()
    monkeypatch.setattr(code, "HALVES", {wheel})
    assert code.library_checksum() == editable
    counted = ["losses.py", "experiment/fitting.py", "data/stages.py", "measure/retrieval.py"]
    assert all(map(changes, [*counted, "new.py"]))
    assert not any(map(changes, ["report/plots.py", "tables.py"]))
    assert not changes("losses.py", "\n# A comment.")


def test_an_edit_of_speakgr_is_refused_and_another_versions_result_is_reused(tmp_path, monkeypatch):
    def becomes(version, checksum):
        monkeypatch.setattr(reuse, "VERSION", version)
        monkeypatch.setattr(reuse, "library_checksum", lambda: checksum)

    first, second = tmp_path / "first", tmp_path / "second"
    rows = run(BRIEF, first, ["sft"])
    becomes(VERSION, "edited")
    for methods in (["sft"], ["lora"]):
        with pytest.raises(UserError, match=r"has been edited since it made .*first\."):
            run(BRIEF, first, methods)
    run(with_overrides(BRIEF, {"seed": 1}), second, [])
    with pytest.raises(UserError, match=f"the code of speakgr {VERSION} changed"):
        open_run(first, second).table()

    becomes("9.0", "released")
    *kept, new = run(BRIEF, first, ["sft", "lora"])
    assert kept == rows and (kept[-1]["version"], new["version"]) == (VERSION, "9.0")
    assert new["versus_sft"]["method"] == "sft"
    becomes("9.0", "edited")
    with pytest.raises(UserError, match=r"has been edited since it made .*lora\."):
        run(BRIEF, first, ["sft"])
    shutil.rmtree(first / "lora")
    assert run(BRIEF, first, ["sft"]) == rows


def test_a_deleted_model_is_trained_again(tmp_path, stop):
    rows = run(BRIEF, tmp_path, ["sft"])
    weights = load_file(path := tmp_path / "sft/model/model.safetensors")
    shutil.rmtree(tmp_path / "sft/model")
    assert run(BRIEF, tmp_path, []) == rows  # its row stays while it is not asked for
    stop(tmp_path, ["sft"])
    assert RunFolder(tmp_path).finished == []
    run(BRIEF, tmp_path, ["sft"])
    torch.testing.assert_close(load_file(path), weights, rtol=0, atol=0)


def test_a_deleted_adapter_is_trained_again(tmp_path):
    command = ["correct", "sample", "--profile=smoke", "--items=1", f"--out={tmp_path}"]
    assert main(command) == 0
    weights = load_file(path := tmp_path / "crn/adapter/correction.safetensors")
    shutil.rmtree(tmp_path / "crn/adapter")
    assert main(command) == 0
    torch.testing.assert_close(load_file(path), weights, rtol=0, atol=0)
    assert {row["version"] for row in RunFolder(tmp_path).rows.values()} == {VERSION}
