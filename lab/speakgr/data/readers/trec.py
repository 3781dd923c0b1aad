"""Read TREC's markup, in either case, with nested tags and with fields that are never closed.

ir_datasets' parser takes only capitals at the start of a line, so we call lxml, as it does.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from speakgr.data.readers.columns import Records
from speakgr.data.readers.places import beginning
from speakgr.data.reading import read_data_text
from speakgr.errors import UserError

STARTS = {
    "documents": r"(<[^<>]*>\s*)*?<doc[\s>][\s\S]*<docno",
    "topics": r"(<[^<>]*>\s*)*?<top(ic)?[\s>]",
    "judgments": r"(\S+[ \t]+(Q0|[\d.]+)[ \t]+\S+[ \t]+-?\d+[ \t]*(\s*\n|$)){1,3}",
}
# The tags of each field. Any other tag is part of the field around it.
DOCUMENT_TAGS = {
    "id": "docno",
    "title": "title headline head hl ti ttl doctitle",
    "text": "text body lp leadpara abstract",
    "unread": "docid docoldno dochdr author bib byline date script style",
}
TOPIC_TAGS = {
    "id": "num number",
    "title": "title query",
    "text": "desc description question",
    "unread": "dom smry narr narrative con subtopic",
}
INLINE = ("a", "b", "i", "u", "em", "strong", "span", "font", "sub", "sup")  # others part words
# A "<" that begins no tag, as in x<y. The parser would drop all the text up to the next ">".
LESS_THAN = re.compile(r"<(?![!?]|/?[\w:.-]+(\s+[\w-]+|\s[^<>=]*=[^<>]*)?\s*/?>)")
NOT_HTML = {"<![CDATA[": "", "]]>": "", "&hyph;": "-", "&blank;": " "}
LABEL = re.compile(r"^(Number|Topic|Description) ?: ?", re.IGNORECASE)


def kind_of(path: Path) -> str | None:
    """Return whether a file holds TREC's `documents`, `topics` or `judgments`, or else None."""
    start = beginning(path)
    return next((kind for kind in STARTS if re.match(STARTS[kind], start, re.IGNORECASE)), None)


def read_documents(path: Path, encoding: str | None) -> Records:
    """Yield each document. Text outside any field counts where there is no field of text."""
    for place, found in _entries(path, encoding, "doc", DOCUMENT_TAGS):
        text = found["text"] or f"{found['after_id']} {found['rest']}".strip()
        text = text.removeprefix(found["title"] + " ")  # some collections repeat it there
        yield place, {"id": found["id"], "title": found["title"], "text": text}


def read_topics(path: Path, encoding: str | None) -> Records:
    """Yield each topic as a test query: its title, or else its description."""
    for place, found in _entries(path, encoding, "top|topic", TOPIC_TAGS):
        text = LABEL.sub("", found["title"]) or LABEL.sub("", found["text"])
        yield place, {"id": found["id"], "text": text, "split": "test"}


def _entries(
    path: Path, encoding: str | None, entry: str, tags: dict[str, str]
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield (place, words by field) for each entry, whose tag matches the pattern `entry`."""
    from lxml import etree

    # HTML has rules of its own for <title>, <head> and <body>, so the parser sees <x-title>.
    fields = {f"x-{tag}": field for field, names in tags.items() for tag in names.split()}
    either = "|".join(tag.removeprefix("x-") for tag in fields)
    named = re.compile(rf"(</?)(?=(html|{either})[\s/>])", re.IGNORECASE)
    text = read_data_text(path, encoding)
    for markup, plain in NOT_HTML.items():
        text = text.replace(markup, plain)
    before, *pieces = re.split(rf"(?i)(?=<(?:{entry})[\s>])", text)
    line = before.count("\n") + 1
    parser = etree.HTMLParser(huge_tree=True, remove_comments=True)
    for piece in pieces:
        root = etree.fromstring(named.sub(r"\1x-", LESS_THAN.sub("&lt;", piece)), parser)
        found = _words(etree.iterwalk(root, events=("start", "end")), fields)
        id_ = LABEL.sub("", found["id"]) or str(root.xpath("string(//topic/@number)"))
        found["id"], _, found["after_id"] = id_.partition(" ")  # if its tag is left open
        if not found["id"]:
            tag = tags["id"].split()[0]
            raise UserError(f"{path}, line {line}: this entry has no <{tag}>. Add one.")
        yield f"{path}, line {line}", found
        line += piece.count("\n")


def _words(events: Iterator[tuple[str, Any]], fields: dict[str, str]) -> dict[str, str]:
    """Return each field's words. A word belongs to the innermost open field, or else to `rest`."""
    parts = defaultdict[str, list[str]](list)
    around = ["rest"]
    for event, element in events:
        if event == "start":
            around.append(fields.get(element.tag, around[-1]))
            text = element.text
        else:
            around.pop()
            text = element.tail
        parts[around[-1]] += ["" if element.tag in INLINE else " ", text or ""]
    return defaultdict(str, {field: " ".join("".join(own).split()) for field, own in parts.items()})
