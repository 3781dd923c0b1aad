"""Executed notebooks as linked pages that need no network.

nbconvert's own pages fetch MathJax and the widget manager. Here equations become MathML,
plotly.js lies beside the pages, and a widget gives way to a note. `explore` adds
a slider of plotly's own where it can.
"""

import re
import sys
from pathlib import Path
from typing import Any

import nbformat
from jinja2 import pass_context
from latex2mathml.converter import convert
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbconvert.preprocessors import CoalesceStreamsPreprocessor
from plotly.offline import get_plotlyjs
from pygments.formatters import HtmlFormatter

from speakgr import runs
from speakgr.config import flatten
from speakgr.report.page import PAGES, figure_html
from speakgr.report.plots import FIT
from speakgr.utils.files import bundled, notebooks_folder, write_text

PLOTLY = "application/vnd.plotly.v1+json"
WIDGET = "application/vnd.jupyter.widget-view+json"
Links = dict[str, str]  # each notebook's title, by its file's stem
INDEX_PAGE = "index.html"
WIDGET_NOTE = '<p class="note">In JupyterLab, this cell has live controls.</p>'


def _mathml(latex: str, display: str) -> str:
    # Browsers set no space around a function's name unless it is an operator.
    spaced = r'<mo lspace="0.17em" rspace="0.17em">\1</mo>'
    return re.sub(r"<mi>(exp|log|ln)</mi>", spaced, convert(latex, display=display))


class _MathMLRenderer(IPythonRenderer):
    def block_math(self, body: str) -> str:
        return _mathml(body, "block")

    def inline_math(self, body: str) -> str:
        return _mathml(body, "inline")


@pass_context
def _markdown(context: Any, source: str) -> str:
    pasted = context.get("cell", {}).get("attachments")
    renderer = _MathMLRenderer(escape=False, exclude_anchor_links=True, attachments=pasted)
    return MarkdownWithMath(renderer=renderer).render(source)


def write_page(executed: Path, links: Links) -> Path:
    """Beside the executed notebook."""
    exporter = HTMLExporter(
        template_name="basic",
        filters={"markdown2html": _markdown},
        preprocessors=[CoalesceStreamsPreprocessor],  # a progress bar leaves its last state only
        exclude_input_prompt=True,
        exclude_output_prompt=True,
    )
    notebook = _without_local_paths(nbformat.read(executed, as_version=4))
    body, _ = exporter.from_notebook_node(_without_scripts(notebook))
    page = executed.with_suffix(".html")
    _write(page, links, current=executed.stem, body=body)
    return page


def write_index(folder: Path, links: Links) -> None:
    """The page that lists the others, and the script that they share."""
    write_text(folder / "plotly.min.js", get_plotlyjs())
    has_report = (folder.parent / "report.html").exists()
    course = runs.Run(bundled("reference") / "course")
    _write(folder / INDEX_PAGE, links, current=None, has_report=has_report, course=course)


def _write(path: Path, links: Links, **content: Any) -> None:
    style = HtmlFormatter().get_style_defs(".highlight")
    template = PAGES.get_template("notebook.html")
    write_text(path, template.render(content, links=links, code_style=style))


def title_of(path: Path) -> str:
    texts = (
        cell.source
        for cell in nbformat.read(path, as_version=4).cells
        if cell.cell_type == "markdown"
    )
    return next(texts, "").partition("\n")[0].lstrip("# ")


def _without_local_paths(notebook: Any) -> Any:
    """A page is for sharing, so a path begins at the working folder, at `~`, or at `…`.

    The last is for the paths among the parameters, and for installed code, which warnings name.
    """
    given = flatten(notebook.metadata.get("papermill", {}).get("parameters", {})).values()
    paths = [Path(str(one)) for one in (sys.prefix, sys.base_prefix, notebooks_folder(), *given)]
    outer = [path.parent for path in paths if path.is_absolute()]
    short = {folder: "…" for folder in outer if not folder.is_relative_to(Path.cwd())}
    short |= {Path.home(): "~", Path.cwd(): "."}
    folders = sorted((str(folder) for folder in short if folder.name), key=len, reverse=True)
    local = re.compile(rf"(?<![\w.])({'|'.join(map(re.escape, folders))})(?![\w-])")

    def shorten(part: Any) -> Any:
        if isinstance(part, str):
            return local.sub(lambda found: short[Path(found[0])], part)
        if isinstance(part, dict):
            return {key: shorten(value) for key, value in part.items()}
        return [*map(shorten, part)] if isinstance(part, list) else part

    return nbformat.from_dict(shorten(notebook))


def _without_scripts(notebook: Any) -> Any:
    """Replace the outputs that only a Jupyter front end can draw."""
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            if WIDGET in data:
                output.data = {"text/html": WIDGET_NOTE}
            elif PLOTLY in data:
                output.data = {"text/html": figure_html(data[PLOTLY])}
            elif FIT in data.get("text/html", ""):  # the page has it once
                output.data = {"text/html": ""}
    return notebook
