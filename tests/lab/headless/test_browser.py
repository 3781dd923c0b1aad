"""What a reader sees, in the Chromium or Chrome that is on PATH."""

import os
import re
import secrets
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect

from speakgr.headless.runner import find
from speakgr.utils.files import read_json

pytestmark = pytest.mark.browser
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """The address of a notebook, by its number, on the reference profile in our own JupyterLab."""
    tmp_path = tmp_path_factory.mktemp("lab")
    for source in find(["04", "05"]):
        text = source.read_text(encoding="utf-8")
        edited = text.replace(r"profile = \"course\"  #", r"profile = \"reference\"  #")
        edited = edited.replace("model = None  #", r"model = \"tiny\"  #")
        assert edited != text
        (tmp_path / f"{source.name[:2]}.ipynb").write_text(edited, encoding="utf-8")
    token = secrets.token_hex()
    own = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--LabApp.news_url=None"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    environment = os.environ | own | {"JUPYTER_TOKEN": token}
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:
        try:
            while not (pages := list(tmp_path.glob("RUNTIME/jpserver-*-open.html"))):
                assert server.poll() is None
                time.sleep(0.2)
            url = read_json(pages[0].with_name(pages[0].name.replace("-open.html", ".json")))["url"]
            yield lambda number: f"{url}lab/workspaces/{number}/tree/{number}.ipynb?token={token}"
        finally:
            server.terminate()


def from_the_run_menu(page, command):
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu").get_by_text(command, exact=True).click()


def run_all(browser, address):
    # Tall enough for the whole notebook: JupyterLab draws only the cells in view.
    page = browser.new_page(viewport={"width": 1300, "height": 14000})
    page.goto(address)
    expect(page.get_by_text("| Idle")).to_be_visible()
    from_the_run_menu(page, "Run All Cells")
    expect(page.locator(".jp-OutputArea").get_by_text("Not answered yet")).to_be_visible()
    return page


def replace_in_cell(page, old, new):
    editor = page.locator(".jp-CodeCell .cm-content", has_text=old)
    source = "\n".join(editor.locator(".cm-line").all_text_contents())
    editor.click()
    editor.press("ControlOrMeta+a")
    page.keyboard.insert_text(source.replace(old, new))


def test_in_jupyterlab_editing_the_speak_loss_changes_the_next_results(lab, browser):
    page = run_all(browser, lab("04"))
    outputs = page.locator(".jp-OutputArea-output")
    toy, trained = (outputs.filter(has_text=text) for text in ("On random logits", "FKL ends at"))
    mine, libs = re.findall(r"\d+\.\d+", toy.inner_text())
    speakgr, sft = re.findall(r"\d+\.\d+", trained.inner_text())
    assert mine == libs and speakgr != sft

    # A negligible loss must train exactly as SFT does.
    replace_in_cell(page, "return (p.exp()", "return 1e-20 * (p.exp()")
    from_the_run_menu(page, "Run Selected Cell and All Below")
    expect(toy).to_contain_text(f"your divergence is 0.000, and the library's forward KL is {libs}")
    expect(trained).to_contain_text(f"{sft} with your speak loss")

    replace_in_cell(page, "own = []", "own = [MyLoss()]")
    from_the_run_menu(page, "Run Selected Cell and All Below")
    error = page.locator("[data-mime-type='application/vnd.jupyter.stderr']", has_text="methods:")
    expect(error).to_have_text(re.compile(r"^methods: the reference run .* another profile\.\s*$"))
    page.close()


def test_in_jupyterlab_a_slider_redraws_its_figure(lab, browser):
    page = run_all(browser, lab("05"))
    widget = page.locator(".widget-vbox")
    title, curve = widget.locator(".gtitle"), widget.locator(".subplot.x2y2 .js-line")
    expect(title).to_contain_text("epsilon 1,")
    before = curve.get_attribute("d")
    widget.locator(".noUi-handle").first.press("ArrowRight")
    expect(title).to_contain_text("epsilon 1.5,")
    expect(curve).not_to_have_attribute("d", before)
    page.close()


@pytest.mark.parametrize("path", find([], everything=True), ids=lambda path: path.stem)
def test_offline_a_page_draws_its_plots_and_typesets_its_equations(path, reference_pages, browser):
    page, trouble = browser.new_page(offline=True), []
    page.on("pageerror", trouble.append)
    page.on("request", lambda sent: sent.url.startswith("file:") or trouble.append(sent.url))
    page.goto((reference_pages / f"{path.stem}.html").as_uri())

    plots = page.locator(".plotly-graph-div").all()
    for plot in plots:
        expect(plot.locator(".trace path").first).to_be_attached()
    script, base = (page.locator(f"msub > :nth-child({n})").first.bounding_box() for n in (2, 1))
    assert script["y"] + script["height"] > base["y"] + base["height"]
    assert not any(set("$\\") & set(text) for text in page.locator(".text_cell").all_inner_texts())
    assert plots and trouble == []
    page.close()
