"""Notebooks 07 to 12: their menus, and what their prose says of our recorded runs."""

import re
from itertools import product

import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from speakgr.correcting.marks import mark
from speakgr.course import open_shop, reference_run
from speakgr.data.pairs import read_pairs
from speakgr.headless.runner import find
from speakgr.report.standings import standings
from support import read_records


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


def test_what_07_says_of_the_answers():
    run = reference_run("course", "sft,speakgr")
    table = run.table().set_index("method")
    assert table.gold_f1["sft"] == 0
    assert round(2 * table.gold_f1_ratio["speakgr"]) == 1
    assert table.gold_f1_difference_high["speakgr"] > 0
    assert (table.gold_f1 - table.retrieved_f1).max() < 0.01
    [example] = re.findall("such as “(.*?)”", "\n".join(sources("07", "markdown")))
    assert any(example in said["retrieved"] for said in run.recorded("asked", "speakgr").values())

    replies = read_records(run.folder.parent / "notes/replies.jsonl")
    assert [reply["searched"] for reply in replies] == [False, *[True] * 5, False]
    assert [len(reply["sources"]) for reply in replies] == [0, 1, 1, 1, 1, 0, 0]


def test_what_07_08_and_09_say_of_the_defaults_on_xquad():
    run = reference_run("xquad-seeds/seed-0")
    table = run.table().set_index("method")
    trained = table.loc[run.methods]
    assert table.none_f1.max() < 0.1
    assert 0.7 < table.gold_f1_ratio["sft"] < 0.9
    assert table.gold_f1_ratio[["speakgr", "nullspace"]].between(0.9, 1.1).all()

    bm25 = table["mrr@10"]["bm25"]
    guided = trained["guided_mrr@10"]
    assert (bm25 - trained["mrr@10"] > 2 * (guided - bm25)).all()
    assert 0.3 < table["mrr@10"]["untrained"] < trained["mrr@10"].min() - 0.2

    assert trained.fkl.idxmin() == trained["mrr@10"].idxmin() == "nullspace"
    assert trained.fkl.max() < reference_run().rows["sft"]["fkl"] / 5
    flipped = {name: run.history(name)[-1]["sign_dissimilarity"] for name in run.methods}
    for name in ("speakgr", "nullspace"):
        assert flipped[name] > flipped["sft"] and trained.fkl[name] < trained.fkl["sft"] / 2


def test_what_08_says_of_the_baselines():
    slow = "sft@lr=3e-4"
    orbits = ["orbit", "orbit@tau=0.007"]
    methods = ["sft", slow, "speakgr", "adaptive", "replay", *orbits]
    table = pd.DataFrame(standings(reference_run().folder, methods, None)).set_index("method")
    assert table.p.min() > 0.05
    for name in ("speakgr", "adaptive"):
        assert round(table.fkl["sft"] / table.fkl[name]) == 4
    assert round(table.fkl["replay"] / table.fkl["speakgr"]) == 2
    assert table.fkl.idxmin() == "orbit"
    assert set(table["mrr@10"].nsmallest(2).index) == set(orbits)
    assert table["mrr@10"][slow] >= table["mrr@10"]["speakgr"]
    assert table.fkl[slow] < table.fkl["speakgr"]
    assert {name for name in methods if table.fronts[name]} == {slow, "adaptive", "orbit"}


def test_the_menu_in_09_has_every_recommender_of_its_table(menu_views):
    shown = menu_views("09", "open_shop(", "recommendations")
    assert [name for [name] in shown] == ["popular", "prefix", "markov", "sft", "orbit"]
    lists = {
        name: tuple(cell.get_text() for cell in page.select("td:nth-child(3)"))
        for [name], page in shown.items()
    }
    assert len(set(lists.values())) == 5 and all(len(own) == 5 for own in lists.values())
    assert len(set(lists["popular"])) == 1  # it recommends the same to every customer


def test_09_trains_with_the_recorded_shops_settings_unless_told_otherwise(monkeypatch, tmp_path):
    recorded = reference_run("shop").config
    configs = []
    monkeypatch.setattr("speakgr.experiment.run", lambda config, *_: configs.append(config))
    monkeypatch.setattr("speakgr.course.lesson.Run", lambda *_, **__: None)
    open_shop(out=tmp_path, methods="sft")
    open_shop(out=tmp_path, methods="sft", overrides={"train.lr": 5e-4})
    usual, changed = configs
    assert (usual.train, usual.model.sid_start) == (recorded.train, recorded.model.sid_start)
    assert "train.lr" not in usual.asked  # so that an older folder keeps its own
    assert changed.train == recorded.train.model_copy(update={"lr": 5e-4})


def test_what_09_says_of_amazon_office():
    office = reference_run("office")
    table = office.table().set_index("method")
    assert (table.fkl_reduction[["interpolate", "orbit", "soup"]] > 0.8).all()
    ndcg = table["ndcg@10"]
    assert ndcg[office.methods].max() < ndcg[["markov", "prefix"]].min()
    assert round(3 * ndcg["orbit"] / ndcg["sft"]) == 2
    merges = office.curves().query("method == 'orbit' and merged == True")
    assert set(merges.step.diff().dropna()) == {11, 12}
    scores = table.benchmark_average
    assert_quotes("09", f"{scores['base']:.2f}", f"{scores['sft']:.2f}")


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
    assert_quotes("10", f" {fixed} ", f" {fixed_blanks} ")
    for layer in (8, 24):
        fixes = marked(f"crn@inject_at={layer}@dpo_steps=0", "unseen").query("gain == 1")
        assert (fixes["before"] == "").mean() > 0.5


def test_what_11_says_of_the_initialisation_and_the_spectrum():
    from_words = "sft@sid_start=documents"
    nullspace = "nullspace@sid_start=documents"
    run = reference_run("course", ["sft", "speakgr", from_words, nullspace])
    recall = run.curves().pivot(index="step", columns="method", values="recall@1")
    assert recall[from_words][1] > 2 * recall["sft"][1] and recall[from_words][4] < recall["sft"][4]
    assert recall[nullspace][8] > 2 * recall.drop(columns=nullspace).loc[8].max()
    assert run.rows[from_words]["fkl"] >= run.rows["sft"]["fkl"]
    assert run.curves().groupby("method")["fkl"].max()[nullspace] < 0.05

    bands = run.spectrum().pivot(index="band", columns="method")
    change, effect = bands["change"], bands["effect"]
    assert change["sft"].idxmax() == change[nullspace].idxmin() == 15
    assert round(effect["sft"][15] / effect["sft"].sum(), 1) == 0.9
    assert change[nullspace].sum() > change["sft"].sum()
    assert effect[nullspace].sum() < effect["sft"].sum() / 5
    assert (change["speakgr"] / change["sft"]).between(0.8, 1.25).all()
