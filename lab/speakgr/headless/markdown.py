"""Render a notebook's Markdown as JupyterLab does, but with no script and no other file."""

import base64
import mimetypes
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

import mistune
from bs4 import BeautifulSoup
from nbconvert.filters.markdown_mistune import IPythonRenderer

from speakgr.headless.formulas import Formulas

Attachments = Mapping[str, Mapping[str, str]]  # base64 data, by name and then by MIME type
PLUGINS = ["strikethrough", "table", "task_lists", "url"]  # GitHub's dialect


class _Renderer(IPythonRenderer):
    """This renderer highlights code as nbconvert does, and leaves pictures to `_embedded`."""

    def image(self, text: str, url: str, title: str | None = None) -> str:
        """Return a plain `img` tag, where nbconvert would fail on a missing attachment."""
        return mistune.HTMLRenderer.image(self, text, url, title)


def markdown_html(source: str, formulas: Formulas, attachments: Attachments, folder: Path) -> str:
    """Return the HTML of one Markdown cell or output, with its formulas and pictures inside it.

    `folder` is the notebook's own, from which the path of a picture starts.
    """
    renderer = _Renderer(escape=False, exclude_anchor_links=True)
    render = mistune.create_markdown(renderer=renderer, plugins=PLUGINS)
    page = BeautifulSoup(str(render(formulas.take_out(source))), "html.parser")
    for tag in page.select("[src]"):
        tag["src"] = _embedded(str(tag["src"]), attachments, folder)
    return formulas.put_back(page)


def _embedded(address: str, attachments: Attachments, folder: Path) -> str:
    """Return an attachment or a picture file as a data URL, and any other address unchanged."""
    for name, versions in attachments.items():
        if f"attachment:{name}" in (address, unquote(address)):
            mime_type, data = next(iter(versions.items()))
            return f"data:{mime_type};base64,{data}"
    path = folder / unquote(address)
    mime_type = mimetypes.guess_type(path.name)[0] or ""
    is_relative = ":" not in address and not address.startswith("/")
    if is_relative and mime_type.startswith("image/") and path.is_file():
        return f"data:{mime_type};base64,{base64.b64encode(path.read_bytes()).decode()}"
    return address
