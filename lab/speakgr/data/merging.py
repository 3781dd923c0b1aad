"""Join a run's collection with documents that are added to it."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from speakgr.config import DataSettings
from speakgr.data.checksums import Checksums, checksum
from speakgr.data.collection import Collection
from speakgr.data.locating import locate
from speakgr.data.readers.corpus import Corpus, Texts
from speakgr.data.readers.places import or_packed
from speakgr.data.readers.sources import load_corpus, with_queries
from speakgr.data.splits import Splits, without_repeats
from speakgr.errors import UserError

NAMED = 5  # ids in a message
log = logging.getLogger(__name__)


def resolved(source: str) -> Path | None:
    """Return a source's absolute path, or None if it is no local file or folder.

    A file that is a symbolic link keeps its own name, since that name is its id.
    """
    path = locate(source)
    if path is None:
        return None
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def read_offered(settings: DataSettings, sources: list[Path]) -> Corpus:
    """Return the documents to add.

    A text file inside one of the earlier `sources` gets the id that it would have had there.
    """
    given = resolved(settings.source)
    roots = [source for source in sources if source.is_dir()]
    if not given or not any(given.is_relative_to(r) or r.is_relative_to(given) for r in roots):
        return load_corpus(settings.source, settings)
    without_queries = settings.model_copy(update={"queries": None, "judgments": None})
    offered = load_corpus(settings.source, without_queries)
    folder = given if given.is_dir() else given.parent
    if not all(or_packed(folder / id_).is_file() for id_ in offered.documents):  # rows of a table
        return load_corpus(settings.source, settings)
    corpus = Corpus(in_markdown=offered.in_markdown)
    for id_, text in offered.documents.items():
        file = folder / id_
        base = next((root for root in roots if file.is_relative_to(root)), folder)
        name = file.relative_to(base).as_posix()
        place = offered.places["document", id_]
        corpus.add_document(name, text, place, offered.titles.get(id_, ""))
    return with_queries(corpus, settings)


def changed_documents(offered: Corpus, known: Texts, removed: Checksums, source: str) -> Corpus:
    """Return the documents of `offered`, read from `source`, that are new or differ from `known`.

    `removed` holds the checksum of each removed document's text. Such a document comes back
    unchanged only from a file that holds nothing else.
    """
    texts = offered.documents
    withdrawn = [id_ for id_ in removed if id_ in texts and checksum(texts[id_]) == removed[id_]]
    if len(withdrawn) == len(texts) and (path := locate(source)) and path.is_file():
        withdrawn = []
    if withdrawn:
        log.info("Still removed: %s. To bring one back, add it on its own.", listed(withdrawn))
    wanted = texts.keys() - withdrawn
    changed = [id_ for id_, text in texts.items() if id_ in wanted and known.get(id_) != text]
    replaced = [id_ for id_ in changed if id_ in known]
    if replaced and offered.is_numbered:
        raise UserError(
            f"{offered.places['document', replaced[0]]}: this row has no id, and its number is "
            "that of a document which it would replace. Give the file an id column."
        )
    if replaced:
        log.info("Replacing %s.", listed(replaced))
    new = offered.only(changed)
    if unused := len(offered.queries) - len(new.queries):
        log.warning("Left out %d queries that find no new or changed document.", unused)
    return new


def listed(ids: list[str]) -> str:
    """Return the first few ids for a message, with a count of the others."""
    more = f" and {len(ids) - NAMED} more" if len(ids) > NAMED else ""
    return ", ".join(map(repr, ids[:NAMED])) + more


def merge(old: Collection, new: Collection) -> Collection:
    """Return one collection, with the old passages and queries first.

    A new query whose id is already in use gets an apostrophe after it.
    """
    if clashes := new.corpus.documents.keys() & old.texts.keys():
        place = new.corpus.places["document", min(clashes)]
        raise UserError(f"{place}: a passage of another document has this id. Choose another.")
    names = {}
    used = {*old.corpus.queries, *new.corpus.queries}
    for query in new.corpus.queries:
        names[query] = query
        while query in old.corpus.queries and names[query] in used:
            names[query] += "'"
        used.add(names[query])

    def joined(field: str) -> dict[str, Any]:
        """Return one table of the old corpus, followed by the new one's under the new query ids."""
        renamed = {names[query]: value for query, value in getattr(new.corpus, field).items()}
        return getattr(old.corpus, field) | renamed

    corpus = Corpus(
        old.corpus.documents | new.corpus.documents,
        joined("queries"),
        joined("judgments"),
        titles=old.corpus.titles | new.corpus.titles,
        answers=joined("answers"),
    )
    splits = Splits(
        old.splits.train + [names[query] for query in new.splits.train],
        old.splits.validation + [names[query] for query in new.splits.validation],
        old.splits.test + [names[query] for query in new.splits.test],
    )
    train = without_repeats(corpus, splits.train, splits.held_out, "training")
    given = new.given_pseudo_queries
    return Collection(corpus, replace(splits, train=train), old.passages + new.passages, given)
