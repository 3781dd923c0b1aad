"""The papermill grid of docs/api.md, and the names that notebooks/sweep.py accepts."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from speakgr.cli import main
from speakgr.config import load_config
from speakgr.experiment import run
from speakgr.runs.folder import RunFolder

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/api.md").read_text(encoding="utf-8")
LOOP, EXPORT = re.findall(r"```bash\n(.*?)```", PAGE, re.DOTALL)[:2]
# Fenced as `py`, since test_docs.py runs every `python` block without running the loop first.
[PLOT] = re.findall(r"```py\n(.*?)```", PAGE, re.DOTALL)
MY_LOSS = """
from speakgr.methods import Method


class MyLoss(Method):
    def loss(self, model, step):
        return {strength} * model.lm.model.norm.weight.sum()
"""


@pytest.fixture(autouse=True)
def in_a_folder_with_no_browser(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("speakgr.report.export._draw", lambda images: {})


def test_the_grid_of_the_api_page_goes_from_its_loop_to_its_plot_and_its_table():
    Path("notebooks").symlink_to(ROOT / "notebooks")
    short = LOOP.replace("seed in 0 1;", "seed in 0;").replace("=$lr", "=$lr; train.steps=[0,2,0]")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(["bash", "-ec", short], env=os.environ | {"PATH": path}, check=True)

    exec(PLOT, found := {})
    folders = sorted(Path("runs/grid").iterdir())
    trained = [RunFolder(folder) for folder in folders]
    assert [line.name for line in found["figure"].data] == ["sft", "speakgr"]
    for line in found["figure"].data:
        expected = {one.config.train.lr: one.rows[line.name]["fkl"] for one in trained}
        assert dict(zip(line.x, line.y, strict=True)) == expected
        assert expected[3e-4] < expected[3e-3]

    _, *words = shlex.split(EXPORT.replace("runs/grid/*", shlex.join(map(str, folders))))
    assert main(words) == 0
    assert "Our method & 0.0003 & " in Path("paper/results.tex").read_text(encoding="utf-8")


def sweep(monkeypatch, against):
    """Run sweep.py on one seed, with the library's training in the place of notebook 04."""

    def without_notebooks(words):
        if words[0] != "notebooks":
            return main(words)
        config = load_config("smoke", {"train.steps": [0, 2, 0]})
        run(config, words[words.index("--out") + 1], [words[words.index("--methods") + 1]])
        return 0

    options = ["--seeds", "0", "--methods", "my.py:MyLoss", "--against", against, "--out", "sweep"]
    monkeypatch.setattr(sys, "argv", ["sweep.py", *options])
    monkeypatch.setattr("speakgr.cli.main", without_notebooks)
    runpy.run_path(str(ROOT / "notebooks/sweep.py"), run_name="__main__")


def test_a_sweep_pairs_with_any_version_of_a_method_that_can_exist(monkeypatch):
    Path("my.py").write_text(MY_LOSS.format(strength=1), encoding="utf-8")
    with pytest.raises(SystemExit):
        sweep(monkeypatch, "MyLoss_2")
    assert not Path("sweep").exists()
    sweep(monkeypatch, "MyLoss")

    Path("my.py").write_text(MY_LOSS.format(strength=-100), encoding="utf-8")
    with pytest.raises(SystemExit):
        sweep(monkeypatch, "MyLoss_3")
    sweep(monkeypatch, "MyLoss_2")
    table = pd.read_csv("sweep/paper/results.csv", index_col="method")
    difference = table["fkl"]["MyLoss"] - table["fkl"]["MyLoss_2"]
    assert difference != 0
    assert table["fkl_difference"]["MyLoss"] == pytest.approx(difference, rel=1e-3)
