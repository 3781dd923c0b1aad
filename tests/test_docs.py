import re
import runpy
from itertools import product
from pathlib import Path

import pytest

from speakgr.files import bundled, read_json
from speakgr.report import write_report
from speakgr.tables import (
    COST,
    DRIFT,
    RETRIEVAL,
    VERSUS,
    added_table,
    answers_table,
    markdown,
    records_table,
    results_table,
)

ROOT = Path(__file__).parents[1]


def test_the_api_page_shows_the_example_method_as_it_is():
    source = (ROOT / "notebooks/reverse_kl.py").read_text(encoding="utf-8").partition("\n\n")[2]
    assert source in (ROOT / "docs/api.md").read_text(encoding="utf-8")


def test_the_examples_of_the_api_page_run(tmp_path, monkeypatch):
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    script = tmp_path / "examples.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), "utf-8")
    monkeypatch.chdir(tmp_path)
    rows = runpy.run_path(str(script))["rows"]
    assert [row["method"] for row in rows[3:]] == ["sft", "speakgr", "StayClose"]
    assert rows[-1]["fkl"] != rows[3]["fkl"]


@pytest.mark.parametrize("page", ["README.md", "docs/results.md", "docs/scale.md"])
def test_tables_of_results_are_those_of_the_reference_runs(page):
    measured = []
    for path in bundled("reference").glob("*/results.json"):
        rows = read_json(path)["rows"]
        parts = (None, "validation", "other_text", "versus_sft")
        choices = (RETRIEVAL | DRIFT, RETRIEVAL, DRIFT, VERSUS, COST)
        for part, columns, intervals in product(parts, choices, (True, False)):
            measured += results_table(rows, columns, part, intervals=intervals)
    for path in bundled("reference").glob("*/answers.json"):
        measured += answers_table(read_json(path)["rows"])
    for path in bundled("reference").glob("*/added.json"):
        measured += added_table(read_json(path))

    text = (ROOT / page).read_text(encoding="utf-8")
    lines = re.findall(
        r"^\| ((?:base|bm25|dense|sft|speakgr|adaptive)\b.*) \|$", text, re.MULTILINE
    )
    shown = [[cell.strip() for cell in line.split("|")] for line in lines]
    assert shown and [row for row in shown if row not in measured] == []


@pytest.mark.parametrize(
    "name", ["xquad", "xquad-small", "xquad-small-added", "xquad-small-high-rate", "course"]
)
def test_a_reference_run_still_opens(name, tmp_path):
    page = write_report(bundled("reference") / name, tmp_path / "report.html")
    assert "What is the capital of France?" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["ratios", "scale"])
def test_the_tables_of_speed_are_those_of_the_recorded_bench(name):
    table = markdown(records_table(read_json(bundled("reference") / f"bench/{name}.json")))
    assert table in (ROOT / "docs/scale.md").read_text(encoding="utf-8")
