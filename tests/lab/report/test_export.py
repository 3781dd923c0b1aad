import csv
import json
import math
import re
from itertools import combinations

import pandas as pd
import pytest
from kaleido.errors import ChromeNotFoundError

from copied_runs import copy_run, edit
from speakgr.cli import main
from speakgr.config import load_config
from speakgr.course import reference_run
from speakgr.data.writing import write_jsonl
from speakgr.experiment import run
from speakgr.experiment.built_in import BUILT_IN
from speakgr.report.colours import COLOURS, SPARE_COLOURS
from speakgr.report.export import as_csv
from speakgr.report.names import METHODS, display_name, heading, shown_column
from speakgr.runs import export_results, open_run
from speakgr.runs.results import BASELINES, UNTRAINED
from speakgr.utils.files import bundled
from support import read_records


def read_csv(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


@pytest.fixture
def no_browser(monkeypatch):
    def fail(*_, **__):
        raise ChromeNotFoundError

    monkeypatch.setattr("kaleido.write_fig_from_object_sync", fail)


@pytest.fixture
def drawn(monkeypatch):
    """The figures that an export would render, by their files' names."""
    figures = {}

    def draw(jobs, **_):
        figures.update({job["path"].name: job["fig"] for job in jobs})
        raise ChromeNotFoundError

    monkeypatch.setattr("kaleido.write_fig_from_object_sync", draw)
    return figures


def export(run, out):
    return main(["export", str(run), "--out", str(out)])


def export_all(folders, out, *options):
    return main(["export", *map(str, folders), "--out", str(out), *options])


def latex_rows(out):
    """The cells of each line of `results.tex`, by its first."""
    lines = (out / "results.tex").read_text(encoding="utf-8").splitlines()
    rows = [line.removesuffix(r" \\").split(" & ") for line in lines if " & " in line]
    return {name: cells for name, *cells in rows}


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
        run(load_config("smoke", {"seed": seed, "train.steps": [0, 2, 0]}), folder, methods)[4][
            "fkl"
        ]
        for seed, (folder, methods) in enumerate(zip(folders, ([name], [name, "sft"]), strict=True))
    ]
    assert main(["export", *map(str, folders), "--out", str(out)]) == 0
    assert "Chrome or Chromium" in caplog.text
    assert {path.suffix for path in out.glob("[!.]*")} == {".csv", ".tex"}

    mean, margin = sum(fkl) / 2, 12.7062 * abs(fkl[0] - fkl[1]) / 2  # t at 1 degree of freedom
    assert margin > 0
    assert float(read_csv(out / "results.csv")[4]["fkl_high"]) == pytest.approx(mean + margin, 1e-4)
    lines = (out / "results.tex").read_text(encoding="utf-8").splitlines()
    assert r"\toprule" in lines and r"\bottomrule" in lines
    cells = latex_rows(out)[r"SFT (min\_lr=0)"]
    assert cells[-1] == "2"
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
        assert "Adaptive" in (tmp_path / f"{name}.svg").read_text(encoding="utf-8")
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
    cells = latex_rows(tmp_path)["Adaptive SpeakGR"]
    drift = course.recorded("mechanism", "adaptive")["layers"]["all"]["drift"][-1]
    assert cells[0].replace("$-$", "-").startswith(f"{-100 * removed:+.1f}\\% [")
    assert cells[3:] == [f"{drift:.3f}"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--against=speekgr", "no row 'speekgr'"),
        ("--columns=fkl,shared_mass", "Notebook 06"),
        ("--columns=fkl_low", "no metric 'fkl_low'"),
        ("--columns=name", "no metric 'name'"),
    ],
)
def test_a_row_or_column_that_the_runs_lack_is_refused(option, message, tmp_path, capsys):
    assert main(["export", str(bundled("reference") / "chat"), "--out", str(tmp_path), option]) == 2
    assert message in capsys.readouterr().err and not contents(tmp_path)


def test_settings_stand_in_one_table_and_a_random_model_says_so(smoke_run, tmp_path, no_browser):
    folders = [*bundled("reference").glob("xquad-seeds/seed-*"), bundled("reference") / "360m"]
    assert main(["export", *map(str, folders), "--out", str(tmp_path)]) == 0
    sft = [row for row in read_csv(tmp_path / "results.csv") if row["method"] == "sft"]
    names = ["xquad, SmolLM2-135M-Instruct", "xquad, SmolLM2-360M-Instruct"]
    assert [(row["setting"], row["seeds"]) for row in sft] == [(names[0], "3"), (names[1], "1")]
    table = (tmp_path / "results.tex").read_text(encoding="utf-8")
    assert table.count(r"\toprule") == 1 and all(name in table for name in names)
    assert {"SFT", r"SFT$^\dagger$"} < latex_rows(tmp_path).keys()
    assert {"1_trade_off.csv", "2_trade_off.csv"} < contents(tmp_path).keys()
    assert export(smoke_run, tmp_path) == 0
    assert "a tiny random model" in (tmp_path / "results.tex").read_text(encoding="utf-8")


def test_a_curve_has_a_band_that_spans_the_seeds_and_a_figure_has_no_title(tmp_path, drawn):
    seeds = sorted(bundled("reference").glob("xquad-seeds/seed-*"))
    assert main(["export", *map(str, seeds), "--out", str(tmp_path)]) == 0
    assert not any(figure.layout.title.text for figure in drawn.values())
    [band] = drawn["fkl.svg"].select_traces({"meta": "sft", "fill": "toself"})
    ends = [read_records(seed / "sft/history.jsonl")[-1]["fkl"] for seed in seeds]
    assert [y for x, y in zip(band.x, band.y, strict=True) if x == 96] == [min(ends), max(ends)]


@pytest.fixture
def uneven_seeds(smoke_run, tmp_path):
    """Three seeds, of which only the first has `adaptive`."""
    folders = [copy_run(smoke_run, tmp_path / str(n), {"seed": n}, 1 + n) for n in range(3)]
    for folder in folders[1:]:
        edit(folder / "results.json", lambda found: found["rows"].pop())
        edit(folder / "manifest.json", lambda found: found["methods"].remove("adaptive"))
    return folders


def test_one_seed_is_marked_beside_means_and_no_interval_is_empty(uneven_seeds, tmp_path, drawn):
    out = tmp_path / "paper"
    assert export_all(uneven_seeds, out, "--columns", "mrr@10,fkl") == 0
    rows = latex_rows(out)
    assert rows["SFT"][-1] == "3" and rows[r"Adaptive SpeakGR$^\dagger$"][-1] == "1"
    assert "[" in rows["SFT"][1] and "[" not in rows["BM25"][0] + rows["Base model"][1]
    symbols = {trace.name: trace.marker.symbol for trace in drawn["trade_off.svg"].data}
    assert symbols["Adaptive SpeakGR"] == symbols["1 seed"] == "circle-open"
    assert symbols["SFT"] is symbols["mean of 3 seeds"] is None
    legend = {trace.name for trace in drawn["fkl.svg"].data}
    assert {"SFT, mean of 3 seeds", "Adaptive SpeakGR, 1 seed"} < legend
    for path in out.glob("*.csv"):
        table = pd.read_csv(path)
        for low in table.filter(regex="_low$"):
            assert not (table[low] == table[low.removesuffix("low") + "high"]).any()


def test_every_comparison_is_the_row_minus_its_peer(smoke_run, tmp_path, no_browser):
    folder = copy_run(smoke_run, tmp_path / "run", {})
    for method, value in {"sft": 0.75, "speakgr": 0.25, "adaptive": 0.125}.items():

        def fill(found, value=value):
            found["items"] = {key: [value] * len(own) for key, own in found["items"].items()}

        edit(folder / method / "measures.json", fill)
    columns = "fkl_reduction,fkl_difference,ndcg@10_difference"
    assert export_all([folder], tmp_path, "--against", "speakgr", "--columns", columns) == 0
    rows = latex_rows(tmp_path)
    assert rows["SFT"] == [r"+200.0\%", "+0.500", "+0.500"]
    assert rows["Adaptive SpeakGR"] == [r"$-$50.0\%", "$-$0.125", "$-$0.125"]


def test_a_grid_has_its_settings_as_columns_and_a_colour_for_each_variant(
    smoke_run, tmp_path, drawn
):
    folders = [
        copy_run(smoke_run, tmp_path / f"{weight}-{seed}", {"speak.weight": weight, "seed": seed})
        for weight in (0.1, 0.5)
        for seed in (0, 1)
    ]
    out = tmp_path / "paper"
    assert export_all(folders, out, "--columns", "fkl") == 0
    table = pd.read_csv(out / "results.csv").query("method == 'speakgr'")
    assert table[["speak.weight", "seeds"]].to_numpy().tolist() == [[0.1, 2], [0.5, 2]]
    assert latex_rows(out)["Method"] == ["speak.weight", "FKL"]
    points = {trace.name: trace.marker.color for trace in drawn["trade_off.svg"].data}
    assert {"SFT", "SpeakGR (speak.weight=0.1)", "SpeakGR (speak.weight=0.5)"} < points.keys()
    assert len(set(points.values())) == len(points)
    for name in ("fkl.svg", "speak_loss.svg"):
        assert all(points[line.name] == line.line.color for line in drawn[name].data)
    assert set(pd.read_csv(out / "fkl.csv")["seeds"]) == {2}  # SFT is in all four runs


def test_runs_with_other_sids_say_which_setting_made_them(smoke_run, tmp_path, no_browser):
    other = copy_run(smoke_run, tmp_path / "other", {"sids.codes": 9})
    edit(other / "sids.json", dict.popitem)
    assert export_all([smoke_run, other], tmp_path / "paper") == 0
    assert {row["sids.codes"] for row in read_csv(tmp_path / "paper/results.csv")} == {"6", "9"}
    assert latex_rows(tmp_path / "paper")["SFT"][0] == "9"


def test_no_two_colours_of_an_export_are_alike():
    for pair in combinations([*COLOURS.values(), *SPARE_COLOURS], 2):
        assert math.dist(*(bytes.fromhex(colour[1:]) for colour in pair)) > 50, pair


def test_every_built_in_method_and_every_metric_has_a_name(smoke_run):
    baselines = [name for own in BASELINES.values() for name in own]
    assert METHODS.keys() == {*BUILT_IN, *baselines, UNTRAINED}
    folders = [path.parent for path in bundled("reference").rglob("manifest.json")]
    columns = {column for folder in [smoke_run, *folders] for column in open_run(folder).table()}
    metrics = {column for column in columns if not column.endswith(("_low", "_high"))}
    assert {metric for metric in metrics if not heading(shown_column(metric))} == {"method"}


@pytest.mark.parametrize(
    ("method", "chosen", "name"),
    [
        ("orbit@tau=1e+3@lr=0.1", {}, "ORBIT (τ=1e+3, lr=0.1)"),
        ("lora+MyLoss_2", {}, "LoRA + MyLoss_2"),
        ("lora+MyLoss_2@rank=4", {"MyLoss_2": "Ours"}, "LoRA + Ours (rank=4)"),
        ("sft@lr=1e-3", {"sft": "Plain", "sft@lr=1e-3": "Fast"}, "Fast"),
        ("sft@lr=1e-3@sids.codes=9", {"sft@lr=1e-3": "Fast"}, "Fast (sids.codes=9)"),
    ],
)
def test_a_variant_is_named_after_its_method(method, chosen, name):
    assert display_name(method, chosen) == name


def test_a_name_of_ones_own_stays_text_in_tables_and_figures(smoke_run, tmp_path, drawn):
    options = ["--name", "sft", "[<b> 5% λ_1]", "--name", "bm25", "=Lexical"]
    assert export_all([smoke_run], tmp_path, *options) == 0
    assert r"{}[\textless{}b\textgreater{} 5\% $\lambda$\_1]" in latex_rows(tmp_path)
    assert "[&lt;b&gt; 5% λ_1]" in [trace.name for trace in drawn["fkl.svg"].data]
    layout = drawn["trade_off.svg"].layout
    assert "[&lt;b&gt; 5% λ_1]" in [label.text for label in layout.annotations]
    assert "=Lexical" in [shape.name for shape in layout.shapes]
    assert read_csv(tmp_path / "results.csv")[1]["name"] == "'=Lexical"


@pytest.mark.parametrize(
    ("method", "name", "message"),
    [("stf", "Plain", "no method 'stf'"), ("sft", "SpeakGR", "both"), ("sft", " ", "empty")],
)
def test_a_name_that_cannot_be_used_is_refused(method, name, message, smoke_run, tmp_path, capsys):
    assert export_all([smoke_run], tmp_path, "--name", method, name) == 2
    assert message in capsys.readouterr().err and not contents(tmp_path)


def test_no_file_name_setting_or_history_key_becomes_a_formula(smoke_run, tmp_path, no_browser):
    folders = []
    for number, template in enumerate(["@SUM(1) {query}", "-{query}"]):
        settings = {"data.source": "=1+1.json", "model.query_template": template}
        folders.append(copy_run(smoke_run, tmp_path / str(number), settings))
        path = folders[-1] / "sft/history.jsonl"
        write_jsonl(path, [record | {"=2+2": -3} for record in read_records(path)])
    out = tmp_path / "paper"
    assert export_all(folders, out) == 0
    for path in out.glob("*.csv"):
        cells = [cell for row in csv.reader(path.read_text("utf-8").splitlines()) for cell in row]
        assert [cell for cell in cells if re.match(r"[=+@]|-\D", cell)] == []
    assert read_csv(out / "results.csv")[0]["setting"].startswith("'=1+1.json")
    assert read_csv(out / "%3D2%2B2.csv")[0]["'=2+2"] == "-3.0"


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("+1+1", "'+1+1"),
        (" =1", "' =1"),
        ("a;=1", "a;'=1"),
        ("a\t@b", "a\t'@b"),
        ("sft@lr=1e-3", "sft@lr=1e-3"),
    ],
)
def test_text_is_guarded_wherever_a_cell_may_begin(text, written):
    lines = as_csv(pd.DataFrame({text: [text], "n": [-1]})).decode().splitlines()
    assert lines == [f"{written},n", f"{written},-1"]


def test_a_collapse_in_perplexity_is_drawn_on_a_log_scale(smoke_run, tmp_path, drawn):
    folder = copy_run(smoke_run, tmp_path / "run", {})
    path = folder / "sft/history.jsonl"
    *earlier, last = read_records(path)
    write_jsonl(path, [*earlier, last | {"perplexity": 1e6}])
    assert export(folder, tmp_path / "paper") == 0
    axis = drawn["perplexity.svg"].layout.yaxis
    assert axis.type == "log" and axis.range[0] < math.log10(earlier[0]["perplexity"])
    assert 6 < axis.range[1] < 7


def test_a_run_with_no_retrieval_score_exports_its_drift_and_no_trade_off(tmp_path, drawn):
    documents = [{"id": str(day), "text": f"Bin {day} is emptied weekly."} for day in range(8)]
    write_jsonl(tmp_path / "documents.jsonl", documents)
    settings = {"data.source": str(tmp_path / "documents.jsonl"), "train.steps": [1, 1, 0]}
    sft = run(load_config("smoke", settings), tmp_path / "run", ["sft"])[-1]
    assert sft["mrr@10"] is None

    out = tmp_path / "paper"
    assert main(["export", str(tmp_path / "run"), "--out", str(out)]) == 0
    assert float(read_csv(out / "results.csv")[-1]["fkl"]) == sft["fkl"]
    assert "fkl.svg" in drawn and "trade_off.svg" not in drawn
    assert not (out / "trade_off.csv").exists()
