"""Write executed notebooks as linked pages that need no network.

nbconvert's own pages fetch MathJax and the widget manager. Here equations become MathML,
plotly.js lies beside the pages, and a widget is drawn once or gives way to a note. `explore` adds
a slider of plotly's own where it can.
"""

import re
import sys
from pathlib import Path
from typing import Any

import nbformat
from jinja2 import pass_context
from nbconvert import HTMLExporter
from nbconvert.preprocessors import CoalesceStreamsPreprocessor
from plotly.offline import get_plotlyjs
from pygments.formatters import HtmlFormatter

from speakgr.config import flatten
from speakgr.headless.folder import notebooks_folder
from speakgr.headless.formulas import Formulas
from speakgr.headless.markdown import markdown_html
from speakgr.headless.widgets import replace_widgets
from speakgr.report.page import PAGES, figure_html
from speakgr.report.plots import FIT
from speakgr.runs.folder import RunFolder
from speakgr.utils.files import bundled, write_text

PLOTLY = "application/vnd.plotly.v1+json"
Links = dict[str, str]  # each notebook's title, by its file's stem
INDEX_PAGE = "index.html"


def write_page(executed: Path, links: Links) -> Path:
    """Write an executed notebook's page beside it, and return the page's path."""
    notebook = nbformat.read(executed, as_version=4)
    original = Path(notebook.metadata.get("papermill", {}).get("input_path", executed))
    formulas = Formulas()

    @pass_context
    def markdown(context: Any, source: str) -> str:
        """Return the HTML for Markdown of the cell that nbconvert's template has reached."""
        attachments = context.get("cell", {}).get("attachments", {})
        return markdown_html(source, formulas, attachments, original.parent)

    exporter = HTMLExporter(
        template_name="basic",
        filters={"markdown2html": markdown},
        preprocessors=[CoalesceStreamsPreprocessor],  # a progress bar leaves its last state only
        exclude_input_prompt=True,
        exclude_output_prompt=True,
    )
    notebook = _without_local_paths(notebook)
    replace_widgets(notebook)
    _replace_scripted_outputs(notebook)
    body, _ = exporter.from_notebook_node(notebook)
    page = executed.with_suffix(".html")
    _write(page, links, current=executed.stem, body=body)
    return page


def write_index(folder: Path, links: Links) -> None:
    """Write the page that lists the others, and the script that they share."""
    write_text(folder / "plotly.min.js", get_plotlyjs())
    has_report = (folder.parent / "report.html").exists()
    course = RunFolder(bundled("reference") / "course")
    _write(folder / INDEX_PAGE, links, current=None, has_report=has_report, course=course)


def _write(path: Path, links: Links, **content: Any) -> None:
    """Fill the pages' template with `content`, and write it to `path`."""
    style = HtmlFormatter().get_style_defs(".highlight")
    template = PAGES.get_template("notebook.html")
    write_text(path, template.render(content, links=links, code_style=style))


def title_of(path: Path) -> str:
    """Return the first line of a notebook's first Markdown cell, without a heading's `#`."""
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.cell_type == "markdown":
            return cell.source.partition("\n")[0].lstrip("# ")
    return ""


def _without_local_paths(notebook: Any) -> Any:
    """Return a copy of the notebook with its local folders shortened, since pages are shared."""
    short_names = _short_names(notebook)
    longest_first = sorted(short_names, key=len, reverse=True)
    any_folder = "|".join(re.escape(folder) for folder in longest_first)
    local_folder = re.compile(rf"(?<![\w.])({any_folder})(?![\w-])")

    def shorten(part: Any) -> Any:
        """Return a part of the notebook's JSON with the folders in all its strings shortened."""
        if isinstance(part, str):
            return local_folder.sub(lambda found: short_names[found[0]], part)
        if isinstance(part, dict):
            return {key: shorten(value) for key, value in part.items()}
        if isinstance(part, list):
            return [shorten(value) for value in part]
        return part

    return nbformat.from_dict(shorten(notebook))


def _short_names(notebook: Any) -> dict[str, str]:
    """Return what a page shows for each local folder: `.`, `~` or `…`.

    The last stands for the folder above a path among the parameters, and for those above
    installed code, which warnings name.
    """
    parameters = notebook.metadata.get("papermill", {}).get("parameters", {})
    names: dict[Path, str] = {}
    for value in (sys.prefix, sys.base_prefix, notebooks_folder(), *flatten(parameters).values()):
        path = Path(str(value))
        if path.is_absolute() and not path.parent.is_relative_to(Path.cwd()):
            names[path.parent] = "…"
    names[Path.home()] = "~"
    names[Path.cwd()] = "."
    # The file system's root has no name, and is left alone, or every slash would be replaced.
    return {str(folder): name for folder, name in names.items() if folder.name}


def _replace_scripted_outputs(notebook: Any) -> None:
    """Replace the plotly figures and LaTeX outputs, which only a Jupyter front end can draw."""
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            if PLOTLY in data:
                output.data = {"text/html": figure_html(data[PLOTLY])}
            elif FIT in data.get("text/html", ""):  # the page has it once
                output.data = {"text/html": ""}
            elif "text/latex" in data:
                data.setdefault("text/markdown", data["text/latex"])
