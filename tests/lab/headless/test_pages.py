"""The exported notebooks and the report, offline, on a phone and on a desk."""

from itertools import combinations

import plotly.io
import pytest
from playwright.sync_api import expect
from plotly.offline import get_plotlyjs

from speakgr.course import explore, figures, reference_run, views, widgets
from speakgr.headless.runner import find
from speakgr.report import write_report

pytestmark = pytest.mark.browser
PHONE, DESK = 390, 1280
FAULTS = """() => {
  const faults = [], box = (element) => element.getBoundingClientRect();
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page overflows");
  for (const table of document.querySelectorAll("div[style*=overflow-x] > table")) {
    const [first, ...others] = table.rows[0].cells;
    const pinned = getComputedStyle(first).position === "sticky" ? box(first).width : 0;
    const room = box(table.parentElement).width - pinned;
    const hidden = others.find((cell) => box(cell).width > room + 1);
    if (hidden) faults.push(`the column ${hidden.textContent} cannot be seen whole`);
  }
  for (const plot of document.querySelectorAll(".js-plotly-plot")) {
    if (plot.parentElement.hidden) continue;
    const all = (selector) => [...plot.querySelectorAll(selector)];
    const say = (fault) => faults.push(`${plot.layout.title?.text}: ${fault}`);
    const whole = box(plot.querySelector(".main-svg")), panels = all(".nsewdrag").map(box);
    const room = box(plot.parentElement);
    if (whole.bottom > room.bottom + 1 || Math.abs(whole.width - room.width) > 1) say("a misfit");
    for (const text of all(".infolayer text")) {
      const { left, right, top, bottom } = box(text);
      const isCut = left < whole.left - 1 || right > whole.right + 1
        || top < whole.top - 1 || bottom > whole.bottom + 1;
      if (text.textContent && isCut) say(`${text.textContent} is cut`);
    }
    if (panels.some(({ width, height }) => width < 200 || height < 150)) say("a crushed panel");
    const floor = Math.max(...all("[class^=x][class$=title]").map((title) => box(title).bottom));
    if (all(".legend .bg").some((legend) => box(legend).top < floor - 1)) say("a high legend");
    if (all(".legend .scrollbar").some((bar) => box(bar).height)) say("the legend scrolls");
    if (all(".modebar-btn").some((button) => /share/i.test(button.dataset.title))) say("share");
  }
  return faults;
}"""


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(offline=True), []
    page.on("pageerror", errors.append)
    yield page
    page.close()
    assert errors == []


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Of the reference run with the most methods."""
    return write_report(reference_run().folder, tmp_path_factory.mktemp("report") / "r.html")


def show(page, width):
    """A figure is fitted over a few frames, so wait for the faults to go."""
    page.set_viewport_size({"width": width, "height": 900})
    for _ in range(100):
        if not (faults := page.evaluate(FAULTS)):
            break
        page.wait_for_timeout(200)
    assert faults == []


def assert_named_apart(plot, methods):
    labels = plot.locator(".annotation-text")
    assert labels.all_text_contents() == methods
    names = [label.bounding_box() for label in labels.all()]
    points = [point.bounding_box() for point in plot.locator(".point").all()]
    for one, other in [*combinations(names, 2), *((a, b) for a in names for b in points)]:
        assert any(
            min(one[at] + one[size], other[at] + other[size]) - max(one[at], other[at]) < 2
            for at, size in (("x", "width"), ("y", "height"))
        )


@pytest.mark.parametrize("name", ["index", *(path.stem for path in find([], everything=True))])
def test_every_figure_fits_as_the_window_changes(name, reference_pages, page):
    page.goto((reference_pages / f"{name}.html").as_uri())
    for width in (PHONE, DESK):
        show(page, width)


@pytest.mark.parametrize("width", [PHONE, 800, DESK])
def test_no_name_in_the_comparison_covers_another_or_a_point(width, reference_pages, page):
    page.goto(next(reference_pages.glob("08_*.html")).as_uri())
    show(page, width)
    methods = ["sft", "sft@lr=3e-4", "speakgr", "adaptive", "replay", "orbit", "orbit@tau=0.007"]
    charts = page.locator(".js-plotly-plot", has_text="Pareto front").filter(has_text="replay")
    assert charts.count() >= 1
    for chart in charts.all():
        assert_named_apart(chart, methods)


def test_the_intervals_that_a_slider_turns_on_lie_inside_the_axes(reference_pages, page):
    page.goto(next(reference_pages.glob("08_*.html")).as_uri())
    show(page, DESK)
    plot = page.locator(".js-plotly-plot", has=page.locator(".slider-container")).first
    bars = plot.locator(".xerror, .yerror")
    assert bars.last.evaluate("bar => bar.getTotalLength()") == 0
    hidden = bars.last.get_attribute("d")
    rail = plot.locator(".slider-rail-touch-rect")
    rail.click(position={"x": rail.bounding_box()["width"] - 2, "y": 10})
    expect(bars.last).not_to_have_attribute("d", hidden)
    expect(bars).to_have_count(2 * plot.locator(".point").count())
    panel = plot.locator(".nsewdrag").bounding_box()
    for bar in bars.all():
        box = bar.bounding_box()
        for at, size in (("x", "width"), ("y", "height")):
            assert panel[at] < box[at] and box[at] + box[size] < panel[at] + panel[size]


@pytest.mark.parametrize("length", [18, 24, 149, 600])
def test_every_column_of_a_table_can_be_read_whole_on_a_phone(length, page):
    text = ("many words " * 60)[:length]
    shown = views.table([["Prompt", "Before", "After"], [text, text, text], ["a", "b", "c"]], "")
    page.set_content(f"<!doctype html><body style='font: 14px system-ui; margin: 1em'>{shown.data}")
    show(page, PHONE)


def test_a_slider_works_with_no_kernel(reference_pages, page):
    page.goto(next(reference_pages.glob("05_*.html")).as_uri())
    show(page, PHONE)
    plot = page.locator(".js-plotly-plot", has=page.locator(".slider-container")).first
    curve = plot.locator(".subplot.x2y2 .js-line")
    before, rail = curve.get_attribute("d"), plot.locator(".slider-rail-touch-rect")
    rail.click(position={"x": 2, "y": 10})
    expect(plot.locator(".gtitle")).to_contain_text("epsilon 0.25,")
    expect(plot.get_by_text("ε = 0.25")).to_be_visible()
    expect(curve).not_to_have_attribute("d", before)
    show(page, PHONE)


@pytest.mark.parametrize("width", [PHONE, DESK])
def test_the_report_shows_the_methods_that_are_chosen(width, report, page):
    page.goto(report.as_uri())
    show(page, width)
    trade_off, loss = page.locator(".js-plotly-plot").all()[:2]
    assert_named_apart(trade_off, reference_run().methods)

    page.get_by_text("Choose methods").click()
    page.get_by_role("button", name="None").click()
    for method in ("sft", "replay"):
        page.get_by_label(method, exact=True).check()
    expect(loss.locator(".legendtext")).to_have_text(["sft", "replay"])
    expect(trade_off.locator(".point")).to_have_count(2)
    show(page, width)
    assert_named_apart(trade_off, ["sft", "replay"])
    expect(page.locator(".js-plotly-plot:visible")).to_have_count(7)  # neither has a speak loss
    shown = set(page.locator("td:first-child:visible").all_inner_texts())
    assert shown == {"base", "bm25", "dense", "untrained", "sft", "replay"}


def test_for_colab_a_widgets_figure_waits_for_plotly(page, monkeypatch):
    """Colab's Output widget waits for no script, and renders in an element that is still hidden."""
    shown = []
    monkeypatch.setattr(plotly.io.renderers, "default", "colab")
    monkeypatch.setattr(widgets, "display_html", lambda html, raw: shown.append(html))
    explore(lambda key: figures.curves(reference_run(), key, "lambda"), key=["fkl"])
    headers = {"Access-Control-Allow-Origin": "*"}
    page.route("**/plotly-*", lambda route: route.fulfill(body=get_plotlyjs(), headers=headers))
    page.set_viewport_size({"width": PHONE, "height": 900})
    page.set_content("<div hidden></div>")
    page.locator("div").evaluate("(div, html) => div.innerHTML = html", shown[0])
    expect(page.frame_locator("iframe").locator(".js-line").first).to_be_attached()
    page.locator("div").evaluate("div => div.hidden = false")
    page.wait_for_function("""() => {
      const frame = document.querySelector("iframe");
      const plot = frames[0].document.querySelector("svg");
      return plot.clientHeight > 600 && frame.clientHeight >= plot.clientHeight;
    }""")
