import csv
import json

import pytest
from kaleido.errors import ChromeNotFoundError

from speakgr.cli import main
from speakgr.config import load_config
from speakgr.course import reference_run
from speakgr.experiment import run
from speakgr.runs import export_results
from speakgr.utils.files import bundled, write_jsonl
from support import read_records


def read_csv(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


@pytest.fixture
def no_browser(monkeypatch):
    def fail(*_, **__):
        raise ChromeNotFoundError

    monkeypatch.setattr("kaleido.write_fig_from_object_sync", fail)


def export(run, out):
    return main(["export", str(run), "--out", str(out)])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("exported_before", [False, True])
def test_a_file_that_the_user_wrote_or_edited_is_never_overwritten(
    exported_before, smoke_run, tmp_path, no_browser, capsys
):
    if exported_before:
        assert export(smoke_run, tmp_path) == 0
    (tmp_path / "results.tex").write_text("My own table")
    before = contents(tmp_path)
    assert export(smoke_run, tmp_path) == 2
    assert "results.tex would be overwritten" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_another_kind_of_run_leaves_no_figure_of_the_last(smoke_run, tmp_path, no_browser):
    exam, used, fresh = bundled("reference") / "exam", tmp_path / "used", tmp_path / "fresh"
    assert export(smoke_run, used) == 0
    mine = {"paper.tex": b"My paper", "lambda.csv": b"My edit"}
    for name, content in mine.items():
        (used / name).write_bytes(content)
    assert export(exam, used) == export(exam, fresh) == 0
    assert contents(used) == contents(fresh) | mine and "gate.csv" in contents(fresh)


def test_any_key_that_a_method_records_is_exported(smoke_run, tmp_path, no_browser):
    export_results(smoke_run, tmp_path / "run")
    path = tmp_path / "run/sft/history.jsonl"
    own = {"../mine": 2, "results": 3}
    write_jsonl(path, [record | own for record in read_records(path)])
    assert export(tmp_path / "run", tmp_path / "out") == 0
    assert float(read_csv(tmp_path / "out/..%2Fmine.csv")[0]["../mine"]) == 2
    assert float(read_csv(tmp_path / "out/results_curve.csv")[0]["results"]) == 3


def test_an_orbit_that_never_merged_is_marked(tmp_path, no_browser):
    config = load_config("smoke", {"train.steps": [0, 2, 0]})
    run(config, tmp_path / "run", ["orbit@tau=0.9"])
    assert export(tmp_path / "run", tmp_path / "out") == 0
    assert float(read_csv(tmp_path / "out/results.csv")[-1]["merges"]) == 0
    assert "(never merged) &" in (tmp_path / "out/results.tex").read_text(encoding="utf-8")


def test_seeds_are_exported_without_a_browser(tmp_path, no_browser, caplog):
    folders, out, name = [tmp_path / "0", tmp_path / "1"], tmp_path / "out", "sft@min_lr=0"
    fkl = [
        run(load_config("smoke", {"seed": seed, "train.steps": [0, 2, 0]}), folder, methods)[3][
            "fkl"
        ]
        for seed, (folder, methods) in enumerate(zip(folders, ([name], [name, "sft"]), strict=True))
    ]
    assert main(["export", *map(str, folders), "--out", str(out)]) == 0
    assert "Chrome or Chromium" in caplog.text
    assert {path.suffix for path in out.glob("[!.]*")} == {".csv", ".tex"}

    mean, margin = sum(fkl) / 2, 12.7062 * abs(fkl[0] - fkl[1]) / 2  # t at 1 degree of freedom
    assert margin > 0
    assert float(read_csv(out / "results.csv")[3]["fkl_high"]) == pytest.approx(mean + margin, 1e-4)
    lines = (out / "results.tex").read_text(encoding="utf-8").splitlines()
    assert (lines[2], lines[-2]) == (r"\toprule", r"\bottomrule")
    cells = lines[-4].split(" & ")
    assert (cells[0], cells[-1]) == (r"sft@min\_lr=0", r"2 \\")
    assert cells[-3].startswith(f"{mean:.3f} [") and cells[-3].endswith(f"{mean + margin:.3f}]")
    losses = [read_records(f / name / "history.jsonl")[0]["retrieval_loss"] for f in folders]
    first = read_csv(out / "retrieval_loss.csv")[0]
    assert float(first["retrieval_loss"]) == pytest.approx(sum(losses) / 2)


@pytest.mark.browser
def test_each_figure_is_drawn_as_svg_and_pdf(smoke_run, tmp_path):
    assert main(["export", str(smoke_run), "--out", str(tmp_path)]) == 0
    figures = {path.stem for path in tmp_path.glob("*.csv")} - {"results"}
    assert {"trade_off", "fkl", "lambda"} <= figures
    for name in figures:
        assert "adaptive" in (tmp_path / f"{name}.svg").read_text(encoding="utf-8")
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    row = json.loads((smoke_run / "results.json").read_text())["rows"][-1]
    assert float(read_csv(tmp_path / "trade_off.csv")[-1]["fkl"]) == row["fkl"]


def test_any_row_can_be_paired_with_and_any_column_chosen(tmp_path, no_browser):
    course = reference_run()
    columns = "fkl_reduction,recall@1_difference,shared_mass,last_layer_drift"
    options = ["--out", str(tmp_path), "--against", "speakgr", "--columns", columns]
    assert main(["export", str(course.folder), *options]) == 0
    rows = {row["method"]: row for row in read_csv(tmp_path / "results.csv")}
    adaptive, speakgr, bm25 = map(course.rows.get, ["adaptive", "speakgr", "bm25"])
    removed = 1 - adaptive["fkl"] / speakgr["fkl"]
    assert float(rows["adaptive"]["fkl_reduction"]) == pytest.approx(removed)
    lead = bm25["recall@1"] - speakgr["recall@1"]
    assert float(rows["bm25"]["recall@1_difference"]) == pytest.approx(lead)
    assert rows["speakgr"]["fkl_reduction"] == rows["bm25"]["fkl_reduction"] == ""
    lines = (tmp_path / "results.tex").read_text(encoding="utf-8").splitlines()
    [cells] = [line.split(" & ") for line in lines if line.startswith("adaptive")]
    drift = course.recorded("mechanism", "adaptive")["layers"]["all"]["drift"][-1]
    assert cells[1].startswith(f"{100 * removed:.1f}\\% [") and cells[4:] == [f"{drift:.3f} \\\\"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--against=speekgr", "no row 'speekgr'"),
        ("--columns=fkl,shared_mass", "Notebook 06"),
        ("--columns=fkl_low", "no figure 'fkl_low'"),
    ],
)
def test_a_row_or_column_that_the_runs_lack_is_refused(option, message, tmp_path, capsys):
    assert main(["export", str(bundled("reference") / "360m"), "--out", str(tmp_path), option]) == 2
    assert message in capsys.readouterr().err and not contents(tmp_path)


def test_settings_stand_in_one_table_and_a_random_model_says_so(smoke_run, tmp_path, no_browser):
    folders = [*bundled("reference").glob("xquad-seeds/seed-*"), bundled("reference") / "360m"]
    assert main(["export", *map(str, folders), "--out", str(tmp_path)]) == 0
    sft = [row for row in read_csv(tmp_path / "results.csv") if row["method"] == "sft"]
    names = ["xquad, SmolLM2-135M-Instruct", "xquad-small, SmolLM2-360M-Instruct"]
    assert [(row["setting"], row["seeds"]) for row in sft] == [(names[0], "3.0"), (names[1], "")]
    table = (tmp_path / "results.tex").read_text(encoding="utf-8")
    assert table.count(r"\toprule") == 1 and all(f"\n{name}: &" in table for name in names)
    assert {"1_trade_off.csv", "2_trade_off.csv"} < contents(tmp_path).keys()
    assert export(smoke_run, tmp_path) == 0
    assert "a tiny random model" in (tmp_path / "results.tex").read_text(encoding="utf-8")


def test_a_curve_has_a_band_that_spans_the_seeds_and_a_figure_has_no_title(tmp_path, monkeypatch):
    drawn = {}

    def draw(jobs, **_):
        drawn.update({job["path"].name: job["fig"] for job in jobs})
        raise ChromeNotFoundError

    monkeypatch.setattr("kaleido.write_fig_from_object_sync", draw)
    seeds = sorted(bundled("reference").glob("xquad-seeds/seed-*"))
    assert main(["export", *map(str, seeds), "--out", str(tmp_path)]) == 0
    assert not any(figure.layout.title.text for figure in drawn.values())
    [band] = drawn["fkl.svg"].select_traces({"name": "sft", "fill": "toself"})
    ends = [read_records(seed / "sft/history.jsonl")[-1]["fkl"] for seed in seeds]
    assert [y for x, y in zip(band.x, band.y, strict=True) if x == 96] == [min(ends), max(ends)]
