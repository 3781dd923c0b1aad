import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbclient.output_widget import OutputWidget
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from speakgr.cli import main
from speakgr.headless import runner
from speakgr.headless.kernel import execute
from speakgr.runs.folder import locked


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


PARAMETERS = "seed = None\nflag: bool = True\nrate = 1 / 2\noverrides = 'train.lr=1'"


def notebook(*sources, name="mine.ipynb", parameters=PARAMETERS):
    cells = [new_code_cell(parameters, metadata={"tags": ["parameters"]})]
    kernel = {"name": "python3", "language": "python", "display_name": "Python"}
    cells += map(new_code_cell, sources)
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), name)
    return name


def test_parameters_arrive_with_their_types_in_this_interpreter(tmp_path, monkeypatch):
    impostor = tmp_path / "jupyter/kernels/python3"
    impostor.mkdir(parents=True)
    (impostor / "kernel.json").write_text(json.dumps({"argv": ["false"], "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    path = notebook("import sys; print([seed, flag, rate, overrides], sys.prefix)")
    options = ["-p", "flag", "False", "-p", "rate", "1e-4", "--seed", "3", "--set", "train.lr=0.5"]
    assert main(["notebooks", path, *options, "--out", "run"]) == 0
    executed = nbformat.read(tmp_path / "run/executed/mine.ipynb", as_version=4)
    expected = f"{[3, False, 1e-4, {'train.lr': 0.5}]} {sys.prefix}\n"
    assert executed.cells[-1].outputs[0].text == expected


def test_a_page_has_its_pasted_pictures_and_no_local_path(tmp_path, tmp_path_factory):
    source = "import os\nprint(out, notes, os.getcwd(), os.__file__, os.path.expanduser('~/a'))"
    content = nbformat.read(path := notebook(source, parameters="out = None\nnotes = None"), 4)
    pasted = {"a.png": {"image/png": "cGljdHVyZQ=="}}
    content.cells.append(new_markdown_cell("![](attachment:a.png)", attachments=pasted))
    nbformat.write(content, path)
    notes = tmp_path_factory.mktemp("client") / "notes"
    assert main(["notebooks", path, "--out", "run", "-p", "notes", str(notes)]) == 0
    page = (tmp_path / "run/executed/mine.html").read_text(encoding="utf-8")
    assert "data:image/png;base64,cGljdHVyZQ==" in page and "./run …/notes . " in page
    assert not [place for place in (tmp_path.parent, Path.home(), sys.prefix) if str(place) in page]


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("%no_such_magic", "UsageError: Line magic function `%no_such_magic`"),
        ("%%writefile\nno name was given", "UsageError"),
        ("def end(code):\n    !exit {code}\nend(0)\nend(3)", "CalledProcessError"),
        ("import os; os._exit(1)", "The kernel died"),
        ("import ipywidgets\nipywidgets.interact(lambda x: 1 / x, x=0)", "ZeroDivisionError"),
        ("import ipywidgets\nwith ipywidgets.Output(): {}['key']", "KeyError"),
    ],
)
def test_any_traceback_stops_the_run_and_names_its_place(source, error, tmp_path, capsys):
    stale = tmp_path / "run/executed/mine.html"
    stale.parent.mkdir(parents=True)
    stale.touch()
    path = notebook("pass", source, "open('went on', 'w')")
    assert main(["notebooks", path, "--out", "run"]) == 2
    first_line = source.partition("\n")[0]
    assert f"mine.ipynb, cell [3] ({first_line}): {error}" in capsys.readouterr().err
    assert not (tmp_path / "went on").exists() and not stale.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-p", "profil", "smoke"], "01_semantic_ids.ipynb has no parameter 'profil'"),
        (["--set", "train.rate=1"], "no setting 'train.rate'"),
        (["--profile", "huge"], "no profile 'huge'"),
        (["--profile", "referense"], "reference, "),
        (["--profile", "reference", "--seed", "1"], "seed cannot change"),
        (["99"], "no notebook 99"),
        (["1", "01"], "the same name"),
    ],
)
def test_a_mistake_is_refused_before_any_kernel_starts(options, message, tmp_path, capsys):
    assert main(["notebooks", *options]) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_readers_notebooks_are_never_overwritten(tmp_path, capsys):
    assert main(["notebooks", "--copy", "executed"]) == 0
    assert (tmp_path / "executed/sweep.py").exists()
    edited = notebook("'mine'", name=tmp_path / "executed/03_forgetting.ipynb")
    before = edited.read_bytes()
    assert main(["notebooks", "--copy", "executed"]) == 2
    assert main(["notebooks", str(edited), "--out", "."]) == 2
    assert "overwritten by its own copy" in capsys.readouterr().err
    assert edited.read_bytes() == before


def test_copies_have_the_profile_that_was_asked_for_and_no_other_change(tmp_path):
    assert main(["notebooks", "--copy", "class", "--profile", "reference"]) == 0
    for path in runner.find([], everything=True):
        expected = path.read_text("utf-8").replace(
            r'"profile = \"course', r'"profile = \"reference'
        )
        assert json.loads((tmp_path / "class" / path.name).read_bytes()) == json.loads(expected)
    assert runner._defaults(tmp_path / "class/03_forgetting.ipynb")["profile"] == "reference"

    path = notebook(parameters="old_profile = 'a'\nprofile: str | None = None  # mine")
    assert main(["notebooks", path, "--copy", "class", "-p", "profile", "smoke"]) == 0
    assert runner._defaults(tmp_path / "class" / path) == {"old_profile": "a", "profile": "smoke"}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--profile", "referense"], "referense"),
        (["mine.ipynb", "--profile", "smoke"], "mine.ipynb"),
        (["--profile", "smoke", "--data", "my.json"], "data"),
        (["--model", "tiny"], "model"),
        (["--seed", "0"], "seed"),
        (["--out", "run"], "out"),
        (["--methods", "sft"], "methods"),
        (["--device", "cpu"], "overrides"),
        (["--set", "train.lr=1"], "overrides"),
        (["-p", "folders", "runs"], "folders"),
    ],
)
def test_copy_refuses_an_option_that_it_cannot_follow(options, named, tmp_path, capsys):
    notebook()
    assert main(["notebooks", *options, "--copy", "class"]) == 2
    assert named in capsys.readouterr().err and not (tmp_path / "class").exists()


def test_a_second_command_in_one_folder_is_refused_until_the_first_has_ended(tmp_path, monkeypatch):
    first, second = (notebook(name=name) for name in ("first.ipynb", "second.ipynb"))
    statuses = []

    def execute_with_a_rival(path, result, *_):
        if path.name == first:
            statuses.append(main(["notebooks", second, "--out", str(tmp_path / "run")]))
            statuses.append(main(["notebooks", second, "--out", "other"]))
            with locked(tmp_path / "run"):  # the notebook itself can still train there
                shutil.copyfile(path, result)
        else:
            shutil.copyfile(path, result)

    monkeypatch.setattr(runner, "execute", execute_with_a_rival)
    assert main(["notebooks", first, "--out", "run"]) == 0
    index = tmp_path / "run/executed/index.html"
    assert statuses == [2, 0] and "second.html" not in index.read_text("utf-8")
    assert main(["notebooks", second, "--out", "run"]) == 0
    links = BeautifulSoup(index.read_text("utf-8"), "html.parser").select("a")
    assert [link["href"] for link in links] == ["first.html", "second.html"]


def test_a_page_shows_what_each_cell_showed_last(tmp_path):
    (tmp_path / "{mine}").mkdir()  # papermill reads a path as a format string
    (tmp_path / "{mine}/plot.png").write_bytes(b"picture")
    path = notebook(
        "from tqdm.auto import tqdm\nfrom ipywidgets import *\nfrom IPython.display import *",
        "for _ in tqdm(range(5), 'a<b'):\n    list(tqdm(range(3), 'inner', leave=False))",
        "bar = IntProgress(min=1, max=9)\ndisplay(VBox([Label('<b>'), bar]))\nbar.value = 4",
        "shown = Output()\nwith shown:\n    print(days)\nshown",
        "VBox([IntSlider(), bar])",
        "Math(r'\\alpha')",
        "Markdown('![](plot.png)')",
        name="{mine}/a.ipynb",
        parameters="days = None",
    )
    assert main(["notebooks", path, "--out", "{run}", "-p", "days", "[{from = 2024-03-01}]"]) == 0
    page = BeautifulSoup((tmp_path / "{run}/executed/a.html").read_text("utf-8"), "html.parser")
    *_, loop, box, output, control, latex, picture = page.select(".code_cell")
    for cell, expected in [(loop, (5, 5)), (box, (3, 8))]:
        [bar] = cell.select("progress")
        assert (float(bar["value"]), float(bar["max"])) == expected
    assert "a<b: 100% 5/5" in " ".join(loop.select_one(".widgets").get_text().split())
    assert "<b>" in box.select_one(".output").get_text()
    assert output.select_one(".output").get_text().strip() == "[{'from': '2024-03-01'}]"
    assert page.select(".note") == control.select(".note") != [] and not control.progress
    assert latex.math.get_text() == "α"
    assert picture.img["src"] == "data:image/png;base64,cGljdHVyZQ=="


def test_a_notebooks_own_parameters_choose_its_folder(tmp_path, capsys):
    path = notebook(parameters="profile = 'smoke'\ndata = 'my.json'\noverrides = None")
    assert main(["notebooks", path, "01"]) == 2
    assert "different run folders" in capsys.readouterr().err
    assert main(["notebooks", path]) == 0
    assert (tmp_path / "runs/my-smoke/executed/mine.html").exists()


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"nbformat": 4}', '{"nbformat": 99}'])
def test_a_file_that_is_no_notebook(text, tmp_path, capsys):
    (tmp_path / "bad.ipynb").write_text(text)
    assert main(["notebooks", "bad.ipynb"]) == 2
    assert "bad.ipynb: " in capsys.readouterr().err


def test_nothing_is_sent_to_the_kernel_while_a_widgets_cell_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(OutputWidget, "_publish_msg", lambda *_, **__: pytest.fail("it may hang"))
    source = "import ipywidgets\nwith ipywidgets.Output():\n    print('inside')"
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), tmp_path / "a.ipynb"
    )
    execute(tmp_path / "a.ipynb", tmp_path / "b.ipynb", {})
    assert nbformat.read(tmp_path / "b.ipynb", as_version=4).cells[0].outputs == []


def test_a_page_is_written_once_and_before_the_next_notebook_runs(monkeypatch):
    events = []
    monkeypatch.setattr(runner, "execute", lambda path, *_: events.append(f"run {path.stem}"))
    monkeypatch.setattr(runner, "write_page", lambda path, _: events.append(f"write {path.stem}"))
    assert main(["notebooks", *(notebook(name=f"{name}.ipynb") for name in "abc")]) == 0
    assert events == [f"{verb} {name}" for name in "abc" for verb in ("run", "write")]


SAVING = """import time
from pathlib import Path
try:
    open("started", "w").close()
    time.sleep(600)
finally:
    open("saving", "w").close()
    time.sleep({seconds})
    open("saved", "w").close()"""


@pytest.mark.parametrize(
    ("number", "insists"), [(signal.SIGINT, False), (signal.SIGTERM, False), (signal.SIGINT, True)]
)
def test_a_signal_lets_the_kernel_save_unless_it_is_repeated(number, insists, tmp_path):
    path = notebook(SAVING.format(seconds=600 if insists else 0.5), "open('went on', 'w')")
    command = [sys.executable, "-m", "speakgr", "notebooks", path, "--out", "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not (tmp_path / "started").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(number)
        while insists and process.poll() is None and not (tmp_path / "saving").exists():
            time.sleep(0.05)
        if insists:
            time.sleep(1.5)  # sooner, it would count as the same signal
            process.send_signal(number)
        said = process.communicate()[1]
    assert (
        process.returncode == 128 + number
        and "same command resumes" in said
        and "Traceback" not in said
    )
    assert (tmp_path / "saved").exists() != insists and not (tmp_path / "went on").exists()
