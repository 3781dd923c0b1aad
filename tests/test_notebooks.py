import re
import runpy
import shutil
import sys
from itertools import chain
from types import SimpleNamespace

import nbformat
import plotly.express as px
import pytest
from bs4 import BeautifulSoup
from IPython.core.inputtransformer2 import TransformerManager

from speakgr.cli import main
from speakgr.course import reference_run
from speakgr.course.run import Run
from speakgr.headless.folder import notebooks_folder
from speakgr.headless.runner import find, recording
from speakgr.report.plots import FIT
from speakgr.utils.files import read_json

COURSE = find([], everything=True)
CLAIMS = COURSE[11]
each_notebook = pytest.mark.parametrize("path", COURSE, ids=lambda path: path.stem)


@each_notebook
def test_a_notebook_has_one_parameters_cell_and_no_output(path):
    cells = nbformat.read(path, as_version=4).cells
    [parameters] = [cell for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    names = [line.partition(" = ")[0] for line in parameters.source.split("\n")]
    usual = ["profile", "data", "model", "seed", "out", "methods", "overrides"]
    assert names == (["folders"] if path == CLAIMS else usual)
    assert not any(cell.get("outputs") for cell in cells)


def code_cells(path):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


def printed(path):
    return "".join(output.get("text", "") for cell in code_cells(path) for output in cell.outputs)


@each_notebook
def test_a_recording_is_of_todays_notebook_and_shows_without_javascript(path):
    kept = recording(path)
    assert kept, "The notebook has changed: run data/reference/executed/command.sh."
    outputs = [one for cell in code_cells(kept) for one in cell.outputs]
    shown = [one.get("data", {}) for one in outputs]
    drawn = [data for data in shown if "application/vnd.plotly.v1+json" in data]
    assert drawn and all("image/svg+xml" in data for data in drawn)
    assert any(FIT in data.get("text/html", "") for data in shown)
    assert "tiny random model" not in str(outputs)
    assert not re.search(r"/(home|root|tmp|usr|work|Users)/", kept.read_text(encoding="utf-8"))


def test_the_first_pages_need_no_kernel_unless_a_notebook_was_edited(tmp_path, monkeypatch):
    ran = []

    def execute(path, result, *_):
        ran.append(path)
        shutil.copyfile(path, result)

    monkeypatch.setattr("speakgr.headless.runner.execute", execute)
    edited = tmp_path / COURSE[3].name
    edited.write_text(COURSE[3].read_text("utf-8").replace("p - q", "q - p"), "utf-8")
    options = ["--profile", "reference", "--out", str(tmp_path / "run")]
    assert main(["notebooks", "03", "12", str(edited), *options]) == 0
    assert ran == [edited]
    pages = tmp_path / "run/executed"
    assert "cells use SmolLM2-135M" in (pages / "03_forgetting.html").read_text(encoding="utf-8")
    index = BeautifulSoup((pages / "index.html").read_text(encoding="utf-8"), "html.parser")
    for method in ("base", "sft", "speakgr"):
        said = reference_run().read(f"{method}/samples.json")[0]["text"]
        assert said.strip() in index.get_text()
    assert main(["notebooks", "03", "--model", "tiny", *options]) == 0
    assert ran == [edited, COURSE[2]]


@each_notebook
def test_any_cell_runs_twice_and_any_check_can_be_gone_back_to(path, monkeypatch):
    for name in ("template", "labels", "height"):  # which the notebook sets
        monkeypatch.setattr(px.defaults, name, getattr(px.defaults, name))
    monkeypatch.setattr("speakgr.report.plots.WIDTHS", [700])  # for speed
    parameters, _, *sources = (cell.source for cell in code_cells(path))
    names = {"__name__": "__main__"}
    exec(parameters, names)
    names |= {"profile": "reference", "model": "tiny"}
    checks = [source for source in sources if "assert" in source]
    for source in [*chain(*zip(sources, sources, strict=True)), *checks, *reversed(checks)]:
        exec(source, names)
    if path.stem.startswith("11"):  # its hook collects a layer's inputs
        assert len(names["seen"]) == len(names["setup"].documents)


@each_notebook
def test_the_cell_before_the_imports_installs_on_colab_only(path, monkeypatch):
    calls, source = [], TransformerManager().transform_cell(code_cells(path)[1].source)
    shell = SimpleNamespace(run_line_magic=lambda *call: calls.append(call))
    exec(source, {"get_ipython": lambda: shell})
    assert not calls
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace())
    exec(source, {"get_ipython": lambda: shell})
    [(magic, arguments)] = calls
    assert magic == "pip" and "speakgr" in arguments


def test_the_divergence_that_04_offers_for_editing_is_libs(smoke_course):
    said = printed(smoke_course / "executed/04_speakgr.ipynb")
    [line] = [line for line in said.splitlines() if "your divergence" in line]
    mine, libs = re.findall(r"\d+\.\d+(?:e-?\d+)?", line)
    assert mine == libs and float(mine) > 0


def test_a_loss_edited_in_04_gets_its_own_row_and_curve(smoke_run, tmp_path):
    [path], folder = find(["04"]), shutil.copytree(smoke_run, tmp_path / "run")
    text = path.read_text(encoding="utf-8").replace("own = []", "own = [MyLoss()]")
    edited = tmp_path / path.name
    edited.write_text(text.replace("p.exp() * (p - q)", "q.exp() * (q - p)"), encoding="utf-8")
    assert main(["notebooks", str(edited), "--profile", "smoke", "--out", str(folder)]) == 0
    rows = {row["method"]: row for row in read_json(folder / "results.json")["rows"]}
    assert rows["MyLoss"]["fkl"] != pytest.approx(rows["speakgr"]["fkl"], rel=1e-3)
    outputs = [one for cell in code_cells(folder / "executed" / path.name) for one in cell.outputs]
    removed = f"{rows['MyLoss']['versus_sft']['fkl_reduction']:.1%} ["
    assert removed in str(outputs)
    figures = [one.get("data", {}).get("application/vnd.plotly.v1+json") for one in outputs]
    assert "MyLoss" in {trace.get("name") for one in figures if one for trace in one["data"]}


@each_notebook
def test_a_notebook_runs_on_the_smoke_profile_and_its_page_stands_alone(path, smoke_course):
    page = smoke_course / "executed" / f"{path.stem}.html"
    soup = BeautifulSoup(page.read_text(encoding="utf-8"), "html.parser")
    assert soup.select(".plotly-graph-div") and soup.select("math[display=block]")
    assert ("C3" if path == CLAIMS else "Not answered yet") in soup.get_text()  # the last code cell
    targets = {tag.get("href") or tag["src"] for tag in soup.select("[href], [src]")}
    assert targets == {"index.html", "plotly.min.js", *(f"{other.stem}.html" for other in COURSE)}
    assert all((page.parent / target).exists() for target in targets)


def test_the_course_gives_the_results_of_the_plain_command(smoke_course, smoke_run):
    ours, plain = (read_json(run / "results.json")["rows"] for run in (smoke_course, smoke_run))
    assert [row["fkl"] for row in ours[: len(plain)]] == [row["fkl"] for row in plain]


def test_sft_has_early_snapshots_that_the_other_methods_skip(smoke_course):
    run = Run(smoke_course, "The smoke run", ["sft", "adaptive"])
    assert list(run.snapshots("sft")) == [1, 2, 4, 8, 16, 20]
    assert list(run.snapshots("adaptive")) == [8, 16, 20]


def test_one_command_takes_a_method_of_ones_own_to_a_paper(tmp_path, monkeypatch, capsys):
    methods = f"speakgr@weight=0.5,{notebooks_folder() / 'reverse_kl.py'}:ReverseKL"
    options = ["--profile", "smoke", "--seeds", "0", "1", "--methods", methods]
    options += ["--against", "speakgr@weight=0.5", "--columns", "fkl,fkl_reduction"]
    monkeypatch.setattr(sys, "argv", ["sweep.py", *options, "--set", "train.steps=[0,3,0]"])
    monkeypatch.setattr("speakgr.report.export._draw", lambda images: {})
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(notebooks_folder() / "sweep.py"), run_name="__main__")
    runs = sorted(tmp_path.glob("runs/sweep-smoke/seed-*/results.json"))
    first, second = (read_json(path)["rows"][-1] for path in runs)
    assert first["steps"] == 3 and first["fkl"] != second["fkl"]
    mean = f"{(first['fkl'] + second['fkl']) / 2:.3f} ["
    *_, last_row, _, verdict = capsys.readouterr().out.strip().split("\n")
    assert last_row.startswith("| ReverseKL") and verdict.endswith("drifts least.")
    table = (tmp_path / "runs/sweep-smoke/paper/results.tex").read_text(encoding="utf-8")
    assert mean in last_row and f"ReverseKL & {mean}" in table and "FKL, relative" in table


@pytest.mark.parametrize("option", [["--against", "speakgr"], ["--columns", "fkl,mrr"]])
def test_a_sweep_refuses_a_wrong_name_before_it_trains(option, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["sweep.py", "--profile", "smoke", *option])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        runpy.run_path(str(notebooks_folder() / "sweep.py"), run_name="__main__")
    assert f"'{option[1].split(',')[-1]}' is none of" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
