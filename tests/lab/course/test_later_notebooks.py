"""Notebooks 07 to 12: their menus, and what their prose says of our recorded runs."""

from itertools import product

import nbformat
import pytest
from bs4 import BeautifulSoup

from speakgr.correcting.marks import mark
from speakgr.course import reference_run
from speakgr.data.pairs import read_pairs
from speakgr.headless.runner import find


def sources(number, kind):
    [path] = find([number])
    cells = nbformat.read(path, as_version=4).cells
    return [cell.source for cell in cells if cell.cell_type == kind]


def assert_quotes(number, *numbers):
    prose = "\n".join(sources(number, "markdown"))
    assert [quoted for quoted in numbers if quoted not in prose] == []


@pytest.fixture
def menu_views(monkeypatch):
    """Run a notebook's cells that hold these texts. Return the last menu's view of each choice."""
    menus = []
    monkeypatch.setattr("speakgr.course.figures.use_style", lambda: None)
    monkeypatch.setattr("speakgr.course.explore", lambda view, **lists: menus.append((view, lists)))

    def run(number, *texts):
        parameters, _, imports, *others = sources(number, "code")
        chosen = [source for source in others if any(text in source for text in texts)]
        exec("\n".join([parameters, "profile = 'reference'", imports, *chosen]), {})
        view, lists = menus[-1]
        return {
            choice: BeautifulSoup(view(*choice).data, "html.parser")
            for choice in product(*lists.values())
        }

    return run


def test_every_selection_in_10_shows_as_many_answers_as_its_table_counts(menu_views):
    shown = menu_views("10", "main = ", "changed")
    rows = reference_run("exam").rows
    assert not shown["crn", "trained", "broken"].select("tr")
    for (method, part, change), page in shown.items():
        count = rows[method]["parts"][part][change]
        assert len(page.select("tr")[1:]) == count
        assert f"{count} {change}" in page.get_text()


def test_what_10_says_of_the_answers_that_the_base_model_left_blank():
    exam = reference_run("exam")

    def marked(method, part):
        after, before = (exam.read(f"{name}/measures.json")["said"] for name in (method, "base"))
        table = mark(read_pairs("sample"), after, before)
        return table[table["part"] == part]

    reworded = marked("crn", "reworded")
    blank = reworded[reworded["before"] == ""]
    fixed, fixed_blanks = (sum(table["gain"] == 1) for table in (reworded, blank))
    assert_quotes("10", f"{len(blank)} of the 60", f"{fixed_blanks} of the {fixed}")
    for layer in (8, 24):
        fixes = marked(f"crn@inject_at={layer}@dpo_steps=0", "unseen").query("gain == 1")
        assert (fixes["before"] == "").mean() > 0.5
