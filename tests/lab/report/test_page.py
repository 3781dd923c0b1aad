import json
import math
from html.parser import HTMLParser
from itertools import combinations

import pandas as pd
import pytest
from bs4 import BeautifulSoup

from speakgr.course import figures, reference_run, views
from speakgr.course.run import Run
from speakgr.report import plots, write_report
from speakgr.report.colours import ALIKE
from speakgr.report.figures import run_figures
from speakgr.runs import export_results, open_run
from speakgr.utils.files import read_json, write_json


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def test_the_report_holds_the_figures_and_fetches_nothing(smoke_run):
    page = Page(smoke_run / "report.html")
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.tags)
    drawn = sum(attributes.get("class") == "plotly-graph-div" for _, attributes in page.tags)
    assert drawn == len(run_figures(open_run(smoke_run))) > 5
    assert any("mean nothing" in text for text in page.texts)
    for row in json.loads((smoke_run / "results.json").read_text())["rows"][4:]:
        assert any(text.startswith(f"{row['fkl']:.3f} [") for text in page.texts)


def test_what_a_model_says_stays_text(smoke_run, tmp_path):
    export_results(smoke_run, tmp_path)
    path, hostile = tmp_path / "sft/samples.json", "</td><img src=x><a_3> {{ 7 * 7 }}"
    samples = json.loads(path.read_text(encoding="utf-8"))
    path.write_text(json.dumps([sample | {"text": hostile} for sample in samples]))
    page = Page(write_report(tmp_path))
    assert page.texts.count(hostile) == len(samples)
    assert "img" not in [tag for tag, _ in page.tags]


def test_the_report_shows_no_folder_of_the_users(smoke_run, tmp_path):
    export_results(smoke_run, tmp_path)
    manifest = read_json(tmp_path / "manifest.json")
    for section, key in [("data", "source"), ("model", "name"), ("sids", "embedder")]:
        manifest["config"][section][key] = f"/home/someone/my-{key}"
    write_json(tmp_path / "manifest.json", manifest)
    text = write_report(tmp_path).read_text(encoding="utf-8")
    assert "/home/someone" not in text and "my-name on my-source" in text


def test_an_orbit_that_never_merged_is_marked_in_every_table(tmp_path):
    export_results(reference_run("office").folder, tmp_path)
    rows = reference_run("office").rows
    rows["orbit"]["merges"] = 0
    write_json(tmp_path / "results.json", {"rows": list(rows.values())})
    run = Run(tmp_path, "A copy", ["sft", "orbit", "soup"])
    shown = [views.results(run), views.versus_sft(run), views.standings(run), views.benchmarks(run)]
    for page in [*(view.data for view in shown), write_report(tmp_path).read_text("utf-8")]:
        tables = BeautifulSoup(page, "html.parser").select("table:has(th)")
        for table in tables:
            names = [row.td.get_text() for row in table.select("tr:has(td)")]
            assert [name for name in names if "never" in name] == ["orbit (never merged)"]
        assert tables


def test_labels_are_escaped_and_curves_skip_unmeasured_steps():
    steps = pd.DataFrame({"method": "<b>", "step": [1, 2, 3], "<i>": [0.5, None, 0.75]})
    figure = plots.curves(steps, "<i>")
    [line] = figure.data
    assert (line.name, line.x, line.y) == ("&lt;b&gt;", (1, 3), (0.5, 0.75))
    assert figure.layout.yaxis.title.text == "&lt;i&gt;"


def test_another_runs_curves_are_dotted_in_their_methods_colours():
    figure = figures.curves(
        reference_run("xquad-seeds/seed-0", "sft"), "fkl", beside=reference_run()
    )
    own, other = figure.data
    assert (own.line.dash, other.line.dash) == ("solid", "dot")
    assert own.line.color == other.line.color


@pytest.mark.parametrize(("name", "measure"), [("course", "mrr@10"), ("office", "ndcg@10")])
def test_the_trade_off_shows_the_tasks_main_measure(name, measure):
    run = reference_run(name)
    figure, _ = run_figures(open_run(run.folder))["trade_off"]
    assert figure.layout.yaxis.title.text == measure.upper()
    assert {point.name: (*point.x, *point.y) for point in figure.data} == {
        method: (run.rows[method]["fkl"], run.rows[method][measure]) for method in run.methods
    }


def test_a_method_has_one_colour_in_every_figure_and_beside_any_others():
    run = reference_run("course")
    few = reference_run("course", "replay,orbit@tau=0.007,sft")
    drawn = [figure for figure, _ in run_figures(open_run(run.folder)).values()]
    drawn += [plots.trade_off(few.table(), "mrr@10"), figures.curves(few, "fkl")]
    traces = [trace for figure in drawn for trace in figure.data]
    pairs = {(trace.name, trace.marker.color or trace.line.color) for trace in traces}
    assert pairs == {(method, run.colours[method]) for method in run.methods}
    assert len({colour for _, colour in pairs}) == len(run.methods)


@pytest.mark.parametrize(
    "sweep",
    [
        ["sft", "sft@lr=4.5e-4"],
        ["speakgr", "speakgr@prompts=6@max_tokens=32"],
        ["adaptive", "adaptive@epsilon=0.28", "adaptive@epsilon=0.035"],
        ["orbit", "orbit@tau=0.000375", "orbit@tau=0.0015"],
    ],
)
def test_the_variants_of_a_sweep_differ_clearly(sweep):
    colours = plots.method_colours(sweep).values()
    assert len(colours) == len(sweep)
    for pair in combinations(colours, 2):
        assert math.dist(*(bytes.fromhex(colour[1:]) for colour in pair)) >= ALIKE


def test_lines_of_like_colours_differ_in_their_dashes():
    steps = pd.DataFrame({"method": [f"mine@n={n}" for n in range(14)], "step": 1, "fkl": 0.5})
    lines = plots.curves(steps, "fkl").data
    for one, other in combinations([line.line for line in lines], 2):
        if math.dist(*(bytes.fromhex(line.color[1:]) for line in (one, other))) < ALIKE / 2:
            assert one.dash != other.dash
    assert len({line.line.dash for line in lines}) > 1


@pytest.mark.parametrize("drifts", [[0.5], [0] * 8, [-1e-9, 0, 1e-9, *[0.1] * 5, 20]])
def test_every_point_is_named_inside_the_axes_even_at_zero_or_on_top_of_another(drifts):
    rows = [{"method": f"<m{n}>", "fkl": fkl, "mrr": 0.5} for n, fkl in enumerate(drifts)]
    figure = plots.trade_off(pd.DataFrame(rows), "mrr")
    labels, (low, high) = figure.layout.annotations, figure.layout.xaxis.range
    assert [label.text for label in labels] == [f"&lt;m{n}&gt;" for n in range(len(rows))]
    assert all(low < label.x < high and low < label.ax < high for label in labels)
    assert len({(point.x, point.marker.size) for point in figure.data}) == len(rows)


@pytest.mark.filterwarnings("error")  # pandas 2 warns of an assignment to a part of a frame
def test_a_log_scale_beside_a_level_line_leaves_the_table_as_it_was():
    methods = ["bm25", *"abcd"]
    table = pd.DataFrame({"method": methods, "fkl": [None, 0, 0.1, 1, 2], "mrr": 0.5})
    before = table.copy()
    figure = plots.trade_off(table, "mrr")
    assert (figure.layout.xaxis.type, len(figure.layout.shapes)) == ("log", 1)
    assert table.equals(before)
