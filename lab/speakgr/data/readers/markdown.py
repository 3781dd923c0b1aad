"""Find a Markdown file's front matter and sections."""

import re
from itertools import accumulate, pairwise

import yaml
from markdown_it import MarkdownIt

FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
YAML_LINE = re.compile(r"""["']?[\w.$-]+["']? *:|[\s#\]}-]|$""")  # a key, or a part of a value
MARKUP = re.compile(
    r"(?<=\])\([^()\s]*\)|^ *(?:```.*|[-*+>] |[-=]{3,}$)|(?<!\S)#+ |[`\[\]]|\*\*", re.MULTILINE
)
HEADING_CHARACTERS = 200
MarkdownSection = tuple[str, int, int]  # its heading, and its bounds in characters


def split_front_matter(text: str) -> tuple[str, str]:
    """Return the title that YAML front matter gives, if any, and the text that follows it.

    Prose between two rules is no front matter, and stays.
    """
    block = FRONT_MATTER.match(text)
    if not block or not all(map(YAML_LINE.match, block[1].splitlines())):
        return "", text
    titles = re.findall(r"(?im)^[\"']?title[\"']? *:(.*(?:\n[ \t]+.*)*)", block[1]) or [""]
    try:
        title = yaml.load(titles[0], yaml.BaseLoader)  # in which 1984 and "no" stay text
    except (yaml.YAMLError, RecursionError):
        title = None
    # People write `title: Part 1: Setup`, which YAML does not read as a string.
    if not isinstance(title, str):
        title = titles[0]
    return " ".join(title.split()), text[block.end() :]


def sections(text: str, title: str) -> list[MarkdownSection]:
    """Return the heading, start and end of each section of a Markdown text.

    A heading with nothing under it joins the next section. Text before the first heading has
    `title` as its heading.
    """
    starts = [0, *accumulate(map(len, re.findall(r"[^\r\n]*(?:\r\n?|\n|$)", text)))]
    found = []
    heading = title
    start = 0  # where the section begins
    body = 0  # where the text under its heading begins
    for token, content in pairwise(MarkdownIt().disable("inline").parse(text)):
        if token.type == "heading_open" and token.level == 0 and token.map:
            first, after = (starts[line] for line in token.map)
            if text[body:first].strip():
                found.append((heading, start, start + len(text[start:first].rstrip())))
                start = first
            heading = " ".join(content.content.split())[:HEADING_CHARACTERS]
            body = after
    if found and not text[body:].strip():
        heading, start, _ = found.pop()
    return [*found, (heading, start, len(text))]


def without_markup(text: str) -> str:
    """Return the text on one line, without Markdown's markup.

    A passage may begin in the middle of a block, so a parser cannot do this.
    """
    return " ".join(MARKUP.sub("", text).split()) or text
