import json
import shutil

import pytest

from copied_runs import copy_run, edit
from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.methods import Method
from speakgr.runs import open_run
from speakgr.runs.opened import Results, grouped_table, open_groups
from speakgr.tables import frame_table
from speakgr.utils.files import bundled
from support import read_records


@pytest.fixture
def seeds(smoke_run, tmp_path):
    """Three copies of a run, as if made with three seeds, in which SFT's FKL is 1, 2 and 6."""
    fkls = enumerate([1, 2, 6])
    return [copy_run(smoke_run, tmp_path / f"seed-{n}", {"seed": n}, fkl) for n, fkl in fkls]


def test_one_run_gives_its_own_figures_and_is_left_as_it_was(smoke_run):
    before = {path: path.stat().st_mtime_ns for path in smoke_run.rglob("*")}
    opened = open_run(str(smoke_run))
    row = json.loads((smoke_run / "results.json").read_text())["rows"][4]
    sft = opened.table().set_index("method").loc["sft"]
    assert [sft["fkl"], sft["fkl_low"], sft["fkl_high"]] == [row["fkl"], *row["intervals"]["fkl"]]
    validation = opened.table("validation").set_index("method")
    assert validation.loc["sft", "mrr@10"] == row["validation"]["mrr@10"]
    history = read_records(smoke_run / "adaptive/history.jsonl")
    curve = opened.curves().query("method == 'adaptive'")
    assert list(curve["lambda"]) == [record["lambda"] for record in history]
    assert before == {path: path.stat().st_mtime_ns for path in smoke_run.rglob("*")}


def test_a_run_opens_while_a_method_of_ones_own_trains(tmp_path):
    seen = []

    class Looks(Method):
        def after_update(self, model, step):
            if step.index == 3:
                opened = open_run(tmp_path)
                seen.extend([list(opened.table()["method"]), list(opened.curves()["step"])])
            return {}

    run(load_config("smoke", {"train.steps": [0, 5, 0]}), tmp_path, [Looks()])
    assert seen == [["base", "bm25", "dense", "untrained"], [1, 2, 3]]
    (tmp_path / "Looks/measures.json").unlink()
    with (tmp_path / "Looks/history.jsonl").open("a") as file:
        file.write('{"step": 6, "lo')
    assert list(open_run(tmp_path).curves()["step"]) == [1, 2, 3, 4, 5]
    (tmp_path / "results.json").unlink()
    shutil.rmtree(tmp_path / "Looks")
    assert list(open_run(tmp_path).table()["method"]) == []
    assert list(open_run(tmp_path).curves()["method"]) == []


@pytest.mark.parametrize(
    ("name", "method", "column", "file", "figure"),
    [
        ("exam", "crn", "unseen", "corrections", lambda row: row["parts"]["unseen"]["right"]),
        ("office", "soup", "benchmark_average", "benchmarks", lambda row: row["average"]),
        ("xquad-seeds/seed-0", "sft", "gold_f1", "answers", lambda row: row["f1"]),
        ("office", "orbit", "ndcg@10", "results", lambda row: row["ndcg@10"]),
    ],
)
def test_every_kind_of_result_has_a_column(name, method, column, file, figure):
    folder = bundled("reference") / name
    rows = json.loads((folder / f"{file}.json").read_text())["rows"]
    expected = figure(next(row for row in rows if row["method"] == method))
    assert open_run(folder).table().set_index("method").loc[method, column] == expected


def test_a_table_counts_merges_and_has_the_mechanism():
    office = open_run(bundled("reference") / "office")
    merged = office.curves().query("method == 'orbit'")["merged"].sum()
    for part in ("test", "validation"):
        merges = office.table(part).set_index("method")["merges"]
        assert merges["orbit"] == merged > 0 and merges.isna()["sft"]
    course = open_run(bundled("reference") / "course")
    recorded = course.runs[0].read("sft/recorded/mechanism.json")
    assert course.table().set_index("method").loc["sft", "leakage"] == recorded["leakage"]


def test_stacked_groups_count_each_methods_own_seeds_in_whole_numbers(seeds, smoke_run):
    edit(seeds[2] / "results.json", lambda found: found["rows"].pop())
    table = grouped_table({"three": open_run(*seeds), "one": open_run(smoke_run)})
    shown = table.query("method in ['sft', 'adaptive']")["seeds"].astype(str)
    assert shown.tolist() == ["3", "2", "1", "1"]


def test_seeds_give_a_mean_and_students_interval(seeds):
    for folder in seeds[1:]:
        edit(folder / "results.json", lambda found: found["rows"].pop())
    table = open_run(*seeds).table().set_index("method")
    margin = 4.302653 * (7 / 3) ** 0.5  # t at 2 degrees of freedom; the variance of 1, 2, 6 is 7
    figures = list(table.loc["sft", ["seeds", "fkl", "fkl_low", "fkl_high"]])
    assert figures == pytest.approx([3, 3, 0, 3 + margin])  # no FKL is below 0
    assert table.loc["adaptive", "seeds"] == 1
    assert table.loc["adaptive", ["fkl_low", "fkl_high"]].isna().all()
    assert set(open_run(*seeds).curves()["seed"]) == {0, 1, 2}


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("sft/settings.json", lambda f: f["code"].update(losses="other"), "sft differs: losses"),
        ("manifest.json", lambda f: f["checksums"].update(model="other"), "the model changed"),
        ("sids.json", dict.popitem, "sids.json changed"),
        ("splits.json", dict.popitem, "splits.json changed"),
    ],
)
def test_runs_whose_difference_no_setting_explains_are_refused(seeds, file, change, message):
    edit(seeds[2] / file, change)
    with pytest.raises(UserError, match=message):
        open_run(*seeds)


def test_a_setting_that_changes_no_result_may_differ_but_the_seed_must(seeds):
    edit(seeds[1] / "manifest.json", lambda f: f["config"]["evaluation"].update(batch_size=1))
    edit(seeds[1] / "sft/settings.json", lambda f: f["settings"].pop("train.cosine_steps"))
    assert set(open_run(*seeds).table()["seeds"]) == {3}
    with pytest.raises(UserError, match="both have seed 0"):
        open_run(seeds[0], seeds[0])


def test_an_interval_with_no_width_is_left_empty(seeds, smoke_run):
    for folders, method, metric in [(seeds, "bm25", "mrr@10"), ([smoke_run], "base", "fkl")]:
        row = open_run(*folders).table().set_index("method").loc[method]
        assert row[metric] >= 0 and row[[f"{metric}_low", f"{metric}_high"]].isna().all()


@pytest.mark.parametrize(
    ("key", "values", "shown", "is_read_by_sft"),
    [
        ("train.lr", [3e-5, 2e-3], [3e-5, 2e-3], True),
        ("train.steps", [[0, 2, 0], [0, 4, 0]], ["[0,2,0]", "[0,4,0]"], True),
        ("evaluation.beams", [20, 50], [20, 50], True),
        ("speak.weight", [0.1, 0.5], [0.1, 0.5], False),
    ],
)
def test_a_setting_that_differs_is_a_column_and_its_seeds_are_averaged(
    key, values, shown, is_read_by_sft, smoke_run, tmp_path
):
    fkls = {(0, 0): 1, (0, 1): 3, (1, 0): 10, (1, 1): 20}  # by value and seed
    folders = [
        copy_run(smoke_run, tmp_path / str(fkl), {key: values[index], "seed": seed}, fkl)
        for (index, seed), fkl in fkls.items()
    ]
    grid = open_run(*folders)
    sft = grid.table().query("method == 'sft'")
    assert sft[[key, "seeds", "fkl"]].to_numpy().tolist() == [[shown[0], 2, 2], [shown[1], 2, 15]]
    assert [column for column in sft if "." in column] == [key]
    assert sft["variant"].nunique() == (2 if is_read_by_sft else 1)
    assert frame_table(sft[[key]])[1:] == [[str(value)] for value in shown]
    curves = grid.curves()
    assert set(curves[key]) == set(shown)
    assert not curves.duplicated(["method", key, "seed", "step"]).any()
    with pytest.raises(UserError, match="both have seed 1"):
        open_run(*folders, folders[-1])
    with pytest.raises(UserError, match=f"differ in {key}"):
        open_groups(folders)


def test_a_grid_of_one_seed_keeps_each_runs_own_intervals(smoke_run, tmp_path):
    other = copy_run(smoke_run, tmp_path, {"train.lr": 0.5, "speak.weight": 0.25})
    table = open_run(smoke_run, other).table().query("method == 'speakgr'")
    alone = open_run(smoke_run).table().set_index("method").loc["speakgr"]
    assert list(table["fkl_high"]) == [alone["fkl_high"]] * 2
    assert table["variant"].iloc[1] == "speakgr@train.lr=0.5@speak.weight=0.25"


def test_a_method_that_is_the_same_in_every_run_of_a_grid_counts_once(smoke_run, tmp_path):
    other = copy_run(smoke_run, tmp_path, {"train.lr": 0.5})
    shutil.copy(smoke_run / "adaptive/settings.json", other / "adaptive")  # as for adaptive@lr=…
    table = open_run(smoke_run, other).table().query("method == 'adaptive'")
    assert table[["train.lr", "seeds"]].to_numpy().tolist() == [[3e-3, 1]]


def test_a_grid_pairs_each_row_within_its_own_run(smoke_run, tmp_path):
    other = copy_run(smoke_run, tmp_path, {"train.lr": 0.5})
    own = open_run(smoke_run).runs[0].measures("sft")["items"]["fkl"]
    edit(other / "speakgr/measures.json", lambda f: f["items"].update(fkl=[x / 4 for x in own]))
    table = Results(smoke_run, other, against="speakgr").table().query("method == 'sft'")
    first, second = table["fkl_change"]
    assert second == pytest.approx(3) != first


def test_another_model_is_a_column_but_another_path_to_the_same_one_is_not(seeds):
    def use_model(name, content):
        def change(manifest):
            manifest["config"]["model"]["name"] = name
            manifest["checksums"]["model"] = content or manifest["checksums"]["model"]

        return change

    edit(seeds[1] / "manifest.json", use_model("/home/someone/copy", None))
    edit(seeds[2] / "manifest.json", use_model("/home/someone/large", "other"))
    sft = open_run(*seeds).table().query("method == 'sft'")
    assert sft[["model.name", "seeds"]].to_numpy().tolist() == [["tiny", 2], ["large", 1]]


def test_a_later_commands_settings_do_not_split_the_seeds(seeds):
    edit(seeds[0] / "manifest.json", lambda found: found["config"]["orbit"].update(tau=0.5))
    assert set(open_run(*seeds).table()["seeds"]) == {3}
