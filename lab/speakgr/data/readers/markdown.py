"""A Markdown file's front matter and sections."""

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
    """The title that YAML front matter gives, if any, and the text that follows it.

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
    # People write `title: Part 1: Setup`, which is not the text that they mean to YAML.
    return " ".join((title if isinstance(title, str) else titles[0]).split()), text[block.end() :]


def sections(text: str, title: str) -> list[MarkdownSection]:
    """A heading with nothing under it joins the next section. What precedes any has the title."""
    starts = [0, *accumulate(map(len, re.findall(r"[^\r\n]*(?:\r\n?|\n|$)", text)))]
    found = []
    heading = title
    start = body = 0  # of the section, and of what follows its heading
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
    """On one line. A passage may begin within a block, so this is no job for a parser."""
    return " ".join(MARKUP.sub("", text).split()) or text
