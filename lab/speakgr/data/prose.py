"""Load the ordinary text that prompts are taken from and that drift is measured on."""

import re
from dataclasses import dataclass
from pathlib import Path

from speakgr.config import LanguageSettings
from speakgr.data.locating import locate
from speakgr.data.readers.corpus import required
from speakgr.data.readers.places import download, find_file, or_packed
from speakgr.data.reading import read_data_text, read_jsonl, suffix_of
from speakgr.errors import UserError
from speakgr.utils.files import SAMPLE_FOLDER
from speakgr.utils.spans import paragraphs

# WikiText's layout. A section has more = signs, and a formula that looks like a title has no
# blank line after it.
ARTICLE_TITLE = re.compile(r"^[ \t]*= [^=\n].* =[ \t]*\n[ \t]*$", re.MULTILINE)


@dataclass(frozen=True)
class Prose:
    """This holds the ordinary text of a run, in four parts that have separate uses."""

    prompts: str  # the only part that training sees
    tuning: str  # the validation text, for drift during training and for choosing settings
    test: str  # the reported drift
    other: str  # the reported drift, on text of another kind


def load_prose(name: str, settings: LanguageSettings, encoding: str | None = None) -> Prose:
    """Return the text of a folder, of `sample`, or of WikiText-2, downloading that if need be."""
    folder = SAMPLE_FOLDER if name == "sample" else locate(name)
    if folder:
        prompts, validation = _cut(_read_split(folder, "valid", encoding), name, settings)
        test = _read_split(folder, "test", encoding)
    elif name == "wikitext-2":
        prompts, validation = _cut(_wikitext(name, "validation"), name, settings)
        test = _wikitext(name, "test")
    elif name == "wikitext-2-raw":
        prompts = _wikitext(name, "train")
        validation = _wikitext(name, "validation")
        test = _wikitext(name, "test")
    else:
        raise UserError(
            f"language.text: {name} does not exist. Give sample, wikitext-2, wikitext-2-raw, or "
            "a folder that holds valid.txt and test.txt."
        )
    if settings.drift_text:
        test = read_prose(settings.drift_text, "language.drift_text", encoding)
    other = read_prose(settings.other_text, "language.other_text", encoding)
    return Prose(prompts, validation, test, other)


def _cut(valid: str, name: str, settings: LanguageSettings) -> tuple[str, str]:
    """Split `valid` into the text for prompts and, from its last articles, the validation text."""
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
    return valid[:cut], valid[cut:]


def _read_split(folder: Path, split: str, encoding: str | None) -> str:
    """Return the text of one split of a folder, under our file name or WikiText's."""
    names = (f"{split}.txt", f"wiki.{split}.raw", f"wiki.{split}.tokens")  # ours, and WikiText's
    paths = [or_packed(folder / name) for name in names]
    found = next((path for path in paths if path.exists()), paths[0])
    return read_data_text(found, encoding)


def _wikitext(name: str, split: str) -> str:
    """Download one split of WikiText, and return it as one text."""
    remedy = (
        f"put {name}/valid.txt and test.txt under the folder that SPEAKGR_DATA names, "
        "or use the embedded text with --set language.text=sample"
    )
    rows = download("Salesforce/wikitext", f"{name}-v1", split, remedy)
    return "".join(row["text"].rstrip("\n") + "\n" for row in rows)


def read_prose(name: str, setting: str, encoding: str | None = None) -> str:
    """Read plain text, or JSON Lines with `text` or with LAMBADA's `context` and `continuation`."""
    path = SAMPLE_FOLDER / "stories.txt" if name == "sample" else find_file(name, setting)
    if suffix_of(path) != ".jsonl":
        return read_data_text(path, encoding)
    passages = []
    for place, record in read_jsonl(path, encoding):
        is_lambada = isinstance(record, dict) and "continuation" in record
        fields = ("context", "continuation") if is_lambada else ("text",)
        passages.append(" ".join(required(record, field, str, place) for field in fields))
    return "\n\n".join(passages)
