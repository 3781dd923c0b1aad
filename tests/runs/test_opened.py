import json
import shutil

import pytest

from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.methods import Method
from speakgr.runs import export_results, open_run
from speakgr.utils.files import bundled
from support import read_records


def edit(path, change):
    content = json.loads(path.read_text(encoding="utf-8"))
    change(content)
    path.write_text(json.dumps(content), encoding="utf-8")


@pytest.fixture
def seeds(smoke_run, tmp_path):
    """Three copies of a run, as if made with three seeds, in which SFT's FKL is 1, 2 and 6."""
    folders = [tmp_path / f"seed-{seed}" for seed in range(3)]
    for seed, (folder, fkl) in enumerate(zip(folders, (1, 2, 6), strict=True)):
        export_results(smoke_run, folder)
        edit(folder / "manifest.json", lambda found, seed=seed: found["config"].update(seed=seed))
        edit(folder / "results.json", lambda found, fkl=fkl: found["rows"][3].update(fkl=fkl))
    return folders


def test_one_run_gives_its_own_figures_and_is_left_as_it_was(smoke_run):
    before = {path: path.stat().st_mtime_ns for path in smoke_run.rglob("*")}
    opened = open_run(str(smoke_run))
    row = json.loads((smoke_run / "results.json").read_text())["rows"][3]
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
    assert seen == [["base", "bm25", "dense"], [1, 2, 3]]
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
        ("sft/settings.json", lambda f: f["settings"].update({"train.lr": 7}), r"train.lr.*now 7"),
        ("sft/settings.json", lambda f: f["code"].update(losses="other"), "sft differs: losses"),
        ("manifest.json", lambda f: f["config"]["evaluation"].update(beams=50), "beams"),
        ("manifest.json", lambda f: f["config"]["pseudo_queries"].update(span_words=3), "span_w"),
        ("manifest.json", lambda f: f["checksums"].update(model="other"), "the model changed"),
        ("sids.json", dict.popitem, "sids.json changed"),
        ("splits.json", dict.popitem, "splits.json changed"),
    ],
)
def test_runs_that_differ_in_more_than_the_seed_are_not_averaged(seeds, file, change, message):
    edit(seeds[2] / file, change)
    with pytest.raises(UserError, match=message):
        open_run(*seeds)


def test_a_setting_that_changes_no_result_may_differ_but_the_seed_must(seeds):
    edit(seeds[1] / "manifest.json", lambda f: f["config"]["evaluation"].update(batch_size=1))
    edit(seeds[1] / "sft/settings.json", lambda f: f["settings"].pop("train.cosine_steps"))
    assert set(open_run(*seeds).table()["seeds"]) == {3}
    with pytest.raises(UserError, match="both have seed 0"):
        open_run(seeds[0], seeds[0])
