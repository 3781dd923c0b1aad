"""Turn the name or path of a dataset into a corpus."""

from dataclasses import replace
from pathlib import Path

from speakgr.data import hub
from speakgr.data.beir import read_beir
from speakgr.data.corpus import Corpus
from speakgr.data.places import locate
from speakgr.data.squad import read_squad
from speakgr.errors import UserError
from speakgr.files import bundled

XQUAD_SMALL_DOCUMENTS = 80  # the first 16 articles
NAMES = ("sample", "xquad-small", *hub.NAMED)


def _local(source: str) -> Path | None:
    if source == "sample":
        return bundled("sample") / "corpus.json"
    return locate("xquad/xquad.en.json" if source == "xquad" else source)


def named_to_fetch(source: str) -> hub.Named | None:
    """The dataset that loading `source` would download, if any."""
    if source == "xquad-small":
        whole = named_to_fetch("xquad")
        return whole and replace(whole, documents=XQUAD_SMALL_DOCUMENTS, queries=whole.queries // 3)
    named = hub.NAMED.get(source)
    if named is None or _local(source) or locate(named.repository) or hub.kept_cut(source).exists():
        return None
    return named


def load_corpus(source: str) -> Corpus:
    """One of `NAMES`, a SQuAD JSON file or a BEIR folder."""
    if source == "xquad-small":
        return load_corpus("xquad").first(XQUAD_SMALL_DOCUMENTS)
    path = _local(source)
    if path is None and source in hub.NAMED:
        return hub.load_named(source)
    if path is None:
        raise UserError(
            f"data.source: {source} does not exist, here or under SPEAKGR_DATA. Give a SQuAD "
            f"JSON file, a BEIR folder, or one of {', '.join(NAMES)}."
        )
    corpus = read_beir(path) if path.is_dir() else read_squad(path)
    if not corpus.documents:
        raise UserError(f"{path} holds no documents. Add some; see docs/data.md.")
    return corpus
