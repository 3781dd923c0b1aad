"""The package works away from the checkout. Dependencies are borrowed from this environment."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from speakgr.headless.runner import find

pytestmark = pytest.mark.network
ROOT = Path(__file__).parents[1]


def python(*arguments, **options):
    subprocess.run([sys.executable, *arguments], check=True, **options)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_smoke_profile(source, tmp_path):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        python("-m", "build", "--outdir", tmp_path / "dist", ROOT)  # by way of the sdist
        [requirement] = (tmp_path / "dist").glob("*.whl")
    site = tmp_path / "site"
    python("-m", "pip", "install", "--quiet", "--no-deps", "--target", site, requirement)

    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = "import speakgr.utils.files as f, sys; assert f.bundled('').is_relative_to(sys.argv[1])"
    python("-c", where, site, **away)
    [command] = site.glob("*/speakgr.exe" if os.name == "nt" else "bin/speakgr")
    subprocess.run([command, "run", "--profile", "smoke"], check=True, **away)
    assert (tmp_path / "runs/sample-smoke/report.html").exists()
    assert (site / "speakgr/bundled/reference/course/results.json").exists()
    assert len(list(site.glob("speakgr/notebooks/*.ipynb"))) == len(find([], everything=True))
    # 06 trains every method, and 01 none.
    number, options = "06" if source == "wheel" else "01", ["--profile", "smoke", "--out", "course"]
    subprocess.run([command, "notebooks", number, *options], check=True, **away)
    assert len(list(tmp_path.glob(f"course/executed/{number}_*.html"))) == 1
