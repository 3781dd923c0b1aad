"""Ordinary text: where prompts come from, and what drift is measured on."""

import re
from dataclasses import dataclass, replace

from speakgr.config import LanguageSettings
from speakgr.data.readers.corpus import required
from speakgr.data.readers.places import download, find_file, or_packed
from speakgr.errors import UserError
from speakgr.utils.files import bundled, locate, read_jsonl, read_text, suffix_of
from speakgr.utils.spans import paragraphs

# WikiText's layout. A section has more = signs, and a formula that looks like a title has no
# blank line after it.
ARTICLE_TITLE = re.compile(r"^[ \t]*= [^=\n].* =[ \t]*\n[ \t]*$", re.MULTILINE)
LOCAL_COPY = (
    "put {}/valid.txt and test.txt under the folder that SPEAKGR_DATA names, "
    "or use the embedded text with --set language.text=sample"
)


@dataclass(frozen=True)
class Prose:
    prompts: str  # the only part that training sees
    tuning: str  # drift during training, and for choosing settings
    test: str  # the reported drift
    other: str  # the reported drift, on text of another kind


def load_prose(name: str, settings: LanguageSettings) -> Prose:
    prose, own = _load_named(name, settings), settings.drift_text
    return replace(prose, test=read_prose(own, "language.drift_text")) if own else prose


def _load_named(name: str, settings: LanguageSettings) -> Prose:
    if name == "wikitext-2-raw" and not (settings.raw and locate(name)):
        remedy = LOCAL_COPY.format(name)
        splits = ("train", "validation", "test")
        prompts, tuning, test = (_wikitext("wikitext-2-raw-v1", split, remedy) for split in splits)
        return Prose(prompts, tuning, test, read_prose(settings.other_text, "language.other_text"))
    valid, test = _read_valid_and_test(name)
    starts = [title.start() for title in ARTICLE_TITLE.finditer(valid)]
    if len(starts) <= settings.tuning_articles:
        raise UserError(
            f"language.text: valid.txt of {name} has {len(starts)} articles, and "
            f"language.tuning_articles keeps {settings.tuning_articles} of them from the prompts. "
            "Lower that, or add articles, each under a line `= Title =` and a blank line."
        )
    cut = starts[-settings.tuning_articles]
    if not paragraphs(valid[:cut]):
        raise UserError(f"language.text: valid.txt of {name} has only headings. Add paragraphs.")
    return Prose(
        valid[:cut], valid[cut:], test, read_prose(settings.other_text, "language.other_text")
    )


def _read_valid_and_test(name: str) -> tuple[str, str]:
    if folder := bundled("sample") if name == "sample" else locate(name):
        return read_text(or_packed(folder / "valid.txt")), read_text(or_packed(folder / "test.txt"))
    if name != "wikitext-2":
        raise UserError(
            f"language.text: {name} does not exist. Give sample, wikitext-2, wikitext-2-raw, or "
            "a folder that holds valid.txt and test.txt."
        )
    remedy = LOCAL_COPY.format(name)
    valid, test = (_wikitext("wikitext-2-v1", split, remedy) for split in ("validation", "test"))
    return valid, test


def _wikitext(subset: str, split: str, remedy: str) -> str:
    rows = download("Salesforce/wikitext", subset, split, remedy)
    return "".join(row["text"].rstrip("\n") + "\n" for row in rows)


def read_prose(name: str, setting: str) -> str:
    """Plain text, or JSON Lines with `text`, or with LAMBADA's `context` and `continuation`."""
    path = bundled("sample") / "stories.txt" if name == "sample" else find_file(name, setting)
    if suffix_of(path) != ".jsonl":
        return read_text(path)
    passages = []
    for place, record in read_jsonl(path):
        is_lambada = isinstance(record, dict) and "continuation" in record
        fields = ("context", "continuation") if is_lambada else ("text",)
        passages.append(" ".join(required(record, field, str, place) for field in fields))
    return "\n\n".join(passages)
