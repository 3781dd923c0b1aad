"""Keep the corpus in the run folder, and erase documents from it.

A run therefore never needs its source again.
"""

import json
import logging
import shutil
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING

from speakgr.data.checksums import Checksums, checksum
from speakgr.data.collection import Collection, passages_of
from speakgr.data.locating import locate
from speakgr.data.passages import Passage
from speakgr.data.pseudo_queries import StoredExamples
from speakgr.data.readers.corpus import Corpus, Texts, respelt
from speakgr.data.readers.sources import load_corpus
from speakgr.data.reading import read_jsonl
from speakgr.data.splits import Splits
from speakgr.data.writing import write_jsonl
from speakgr.errors import UserError, intact
from speakgr.measure.retrieval import own_documents, trec_qrels
from speakgr.runs import upgrade
from speakgr.runs.folder import (
    AGAIN,
    EMBEDDINGS_FILE,
    EXECUTED_FOLDER,
    MEASURES_FILE,
    MODEL_FOLDER,
    PIECES_FOLDER,
    PSEUDO_QUERIES_FILE,
    RECORDED_FOLDER,
    REMOVED_FILE,
    SIDS_FILE,
    SPLITS_FILE,
    RunFolder,
    locked,
)
from speakgr.utils import files

if TYPE_CHECKING:
    from torch import Tensor

    from speakgr.runs.erasing_words import Passages

DOCUMENTS = "documents.jsonl"
PASSAGES = "passages.jsonl"
QUERIES = "queries.jsonl"
GIVEN_PSEUDO_QUERIES = "given_pseudo_queries.jsonl"
TEST_QUERIES = "test_queries.jsonl"
TEST_QRELS = "test_qrels.trec"
RANKING = "ranking.trec"
ERASED = "erased.json"  # the removed documents whose words have left the SID embeddings
log = logging.getLogger(__name__)


def write_collection(folder: Path, collection: Collection) -> None:
    """Write the collection's queries, passages and documents into a run folder.

    The documents come last, so that an erasure which stops halfway is seen to be unfinished.
    """
    corpus = collection.corpus
    tests = collection.splits.test
    write_queries(folder, collection)
    write_jsonl(folder / TEST_QUERIES, ({"id": q, "text": corpus.queries[q]} for q in tests))
    files.write_text(folder / TEST_QRELS, trec_qrels(corpus.judgments, tests))
    write_jsonl(folder / PASSAGES, map(asdict, collection.passages))
    titles = {id_: {"title": title} for id_, title in corpus.titles.items()}
    documents = (
        {"id": id_, "text": text} | titles.get(id_, {}) for id_, text in corpus.documents.items()
    )
    write_jsonl(folder / DOCUMENTS, documents)


def write_queries(folder: Path, collection: Collection) -> None:
    """Write the splits, the queries with their judgments, and any given pseudo-queries."""
    corpus = collection.corpus
    splits = collection.splits
    files.write_json(folder / SPLITS_FILE, asdict(splits))
    records = (
        {
            "id": id_,
            "text": corpus.queries[id_],
            "judgments": corpus.judgments[id_],
            "answers": corpus.answers.get(id_, []),
        }
        for id_ in splits.train + splits.held_out
    )
    write_jsonl(folder / QUERIES, records)
    given = folder / GIVEN_PSEUDO_QUERIES
    if collection.given_pseudo_queries or given.exists():
        StoredExamples.write(given, collection.given_pseudo_queries)


def read_stored(folder: Path, *, with_queries: bool = True) -> Collection:
    """Return the run's collection, without the documents that have been removed."""
    removed = read_removed(folder)
    return without(_read_collection(folder, removed, with_queries), removed)


def _read_collection(folder: Path, removed: Checksums, with_queries: bool) -> Collection:
    """Return the collection as stored, with any removed documents that are not yet erased."""
    run = RunFolder(folder)
    corpus = Corpus()
    with intact(folder / DOCUMENTS):
        for _, record in read_jsonl(folder / DOCUMENTS):
            corpus.documents[record["id"]] = record["text"]
            if "title" in record:
                corpus.titles[record["id"]] = record["title"]
        given = run.manifest["checksums"]["documents"]
        if not removed and checksum(corpus.documents) != given:
            raise ValueError("these are not the documents that the run was given")
    splits = Splits([], [], [])
    if with_queries and run.has(QUERIES):
        splits = _read_queries(folder, corpus)
    elif with_queries:
        splits = Splits([], [], upgrade.add_test_queries(run, corpus))
    with intact(folder / PASSAGES):
        passages = [Passage(**record) for record in upgrade.passages(run, corpus)]
        unmatched = {passage.document for passage in passages} ^ corpus.documents.keys()
        if unmatched - removed.keys():  # an unfinished erasure may have left a removed one
            raise ValueError("its passages are not those of the documents")
    path = folder / GIVEN_PSEUDO_QUERIES
    with intact(path):
        pseudo_queries = list(StoredExamples(path)) if with_queries and path.exists() else []
    return Collection(corpus, splits, passages, pseudo_queries)


def _read_queries(folder: Path, corpus: Corpus) -> Splits:
    """Add the stored queries and judgments to `corpus`, and return their splits."""
    with intact(folder / SPLITS_FILE):
        splits = Splits(**files.read_json(folder / SPLITS_FILE))
    with intact(folder / QUERIES):
        for place, record in read_jsonl(folder / QUERIES):
            corpus.add_query(record["id"], record["text"], place, record["answers"])
            corpus.judgments[record["id"]] = record["judgments"]
        if not corpus.queries.keys() >= {*splits.train, *splits.held_out}:
            raise ValueError(f"its queries are not those of {SPLITS_FILE}")
    return splits


def read_vectors(folder: Path, collection: Collection) -> "tuple[Tensor, dict[str, Tensor]]":
    """Return the passages' vectors (passages, dimensions), and the held-out queries' by text."""
    path = folder / EMBEDDINGS_FILE
    vectors, header = files.read_tensors(path)
    with intact(path):
        if header:  # which names the rows, once any have been erased
            passages, queries = json.loads(header["ids"])
        else:
            passages = list(files.read_json(folder / SIDS_FILE))
            queries = Splits(**files.read_json(folder / SPLITS_FILE)).held_out
        row_of = {id_: row for row, id_ in enumerate(passages)}
        kept = vectors["documents"][[row_of[passage.id] for passage in collection.passages]]
        texts = collection.corpus.queries
        asked = zip(queries, vectors["queries"], strict=True)
        return kept, {texts[id_]: vector for id_, vector in asked if id_ in texts}


def without(collection: Collection, documents: Iterable[str]) -> Collection:
    """Return the collection without these documents and their passages.

    A query goes too if it is one of those documents, or if no other document is relevant to it.
    """
    whole = collection.corpus
    if not (gone := whole.documents.keys() & documents):
        return collection
    corpus = whole.only(id_ for id_ in whole.documents if id_ not in gone)
    copies = gone.intersection(own_documents(whole, list(whole.queries)))
    parts = (
        [query for query in part if corpus.relevant(query) and query not in copies]
        for part in astuple(collection.splits)
    )
    passages = [passage for passage in collection.passages if passage.document not in gone]
    pseudo_queries = [
        (text, id_) for text, id_ in collection.given_pseudo_queries if id_ not in gone
    ]
    return Collection(corpus, Splits(*parts), passages, pseudo_queries)


def read_removed(folder: Path) -> Checksums:
    """Return the checksum of each removed document's text, by which `add` recognises it."""
    path = folder / REMOVED_FILE
    with intact(path):
        return dict(files.read_json(path).items()) if path.exists() else {}


def remove_documents(run: str | Path, ids: Iterable[str]) -> None:
    """Erase documents from a run's files, SID embeddings, searches and later training.

    The other weights were trained on them, and stay as they are.
    """
    folder = Path(run)
    asked = [ids] if isinstance(ids, str) else list(ids)
    RunFolder(folder).require_task("retrieval")
    if not (folder / SIDS_FILE).exists():
        raise UserError(f"{folder} has no SIDs yet. Delete it, and run again without those files.")
    with locked(folder):
        documents = read_stored(folder, with_queries=False).corpus.documents
        removed = read_removed(folder)
        asked = list(respelt(asked, documents | removed).values())
        if unknown := [id_ for id_ in asked if id_ not in documents and id_ not in removed]:
            raise UserError(
                f"{folder} has no document {unknown[0]!r}. Nothing was removed; "
                f"{DOCUMENTS} lists the ids."
            )
        removed |= {id_: checksum(documents[id_]) for id_ in asked if id_ in documents}
        files.write_json(folder / REMOVED_FILE, removed)
        erase_removed(folder)


def erase_removed(folder: Path) -> None:
    """Take what `removed.json` names out of every file. The caller holds the folder's lock.

    Each step can be repeated, so a later call finishes an erasure that was interrupted.
    """
    sids = folder / SIDS_FILE
    if not (removed := read_removed(folder)) or not sids.exists():
        return
    whole = _read_collection(folder, removed, with_queries=True)
    kept = without(whole, removed)
    if unerased(folder):  # first, since it needs the text
        _erase_weights(folder, kept)
    if kept is whole:
        return
    for made in [*folder.glob(f"*/{RECORDED_FOLDER}"), *folder.glob(PIECES_FOLDER)]:
        shutil.rmtree(made)
    for page in filter(Path.is_file, folder.glob(f"{EXECUTED_FOLDER}/*")):
        page.unlink()
    _erase_vectors(folder, kept)
    table = files.read_json(sids)
    table = {id_: table[id_] for id_ in kept.texts}
    for path in [sids, *folder.glob(f"*/{MODEL_FOLDER}/{SIDS_FILE}")]:
        files.write_json(path, table)
    if (path := folder / PSEUDO_QUERIES_FILE).exists():
        records = (record for _, record in read_jsonl(path))
        write_jsonl(path, (record for record in records if record["document"] in table))
    write_collection(folder, kept)


def unerased(folder: Path) -> set[str]:
    """Return the removed documents whose words the run's SID embeddings still hold."""
    path = folder / ERASED
    with intact(path, AGAIN):
        erased = files.read_json(path) if path.exists() else []
        return read_removed(folder).keys() - erased


def _erase_weights(folder: Path, kept: Collection) -> None:
    """Erase the removed documents from the models and checkpoints, and record that it is done."""
    from speakgr.runs.erasing import erase_from_weights

    run = RunFolder(folder)
    if run.begun:
        staying = _with_sids(run, kept.taught_texts)
        erase_from_weights(run, staying, passages_to_erase(run, kept.corpus.documents))
    # A row that was measured with those words in its model is outdated.
    documents = unerased(folder)
    for path in folder.glob(f"*/{MEASURES_FILE}"):
        measures = files.read_json(path)
        if documents.intersection(measures.get("removed", [])):
            files.write_json(path, measures | {"removed": []})
    files.write_json(folder / ERASED, list(read_removed(folder)))


def passages_to_erase(run: RunFolder, staying: Container[str]) -> "Passages":
    """Return the passages whose words the run's models hold, but for the documents `staying`."""
    removed = read_removed(run.folder)
    whole = _read_collection(run.folder, removed, with_queries=True)
    leaving = (one.id for one in whole.passages if one.document not in staying)
    texts = {id_: whole.taught_texts[id_] for id_ in leaving}
    if lost := unerased(run.folder) - whole.corpus.documents.keys():
        texts |= _read_from_source(run, {id_: removed[id_] for id_ in lost})
    return _with_sids(run, texts)


def _read_from_source(run: RunFolder, documents: Checksums) -> Texts:
    """Return the passages of removed documents that the run's source still has, unchanged."""
    config = run.config
    source = Corpus()
    if locate(config.data.source):  # nothing is downloaded
        with suppress(UserError):
            unasked = config.data.model_copy(update={"queries": None, "judgments": None})
            source = load_corpus(config.data.source, unasked)
    found = source.only(
        id_ for id_, sum_ in documents.items() if checksum(source.documents.get(id_)) == sum_
    )
    if missing := sorted(documents.keys() - found.documents.keys()):
        log.warning(
            "Neither %s nor its source has the text of %d removed document(s), such as %r. Their "
            "words stay in the SID embeddings that they shared with other documents. Only a new "
            "run has none of them.",
            run.folder,
            len(missing),
            missing[0],
        )
    passages = passages_of(found, config.data, config.sids)
    return Collection(found, Splits([], [], []), passages).taught_texts


def _with_sids(run: RunFolder, texts: Texts) -> "Passages":
    """Return the passages with these ids and texts, each with its SID if the run still has it."""
    import torch

    from speakgr.runs.erasing_words import UNKNOWN_CODE, Passages
    from speakgr.sids import from_tokens

    table = run.read(SIDS_FILE)
    levels = run.config.sids.levels
    rows = [from_tokens(table[id_]) if id_ in table else [UNKNOWN_CODE] * levels for id_ in texts]
    return Passages(list(texts.values()), torch.tensor(rows, dtype=torch.long).view(-1, levels))


def _erase_vectors(folder: Path, kept: Collection) -> None:
    """Keep only the vectors of `kept`, since much of a text can be read back from its vector."""
    import torch

    documents, known = read_vectors(folder, kept)
    ids = [id_ for id_ in kept.splits.held_out if kept.corpus.queries[id_] in known]
    rows = [known[kept.corpus.queries[id_]] for id_ in ids]
    vectors = {"documents": documents, "queries": torch.stack(rows) if rows else torch.empty(0)}
    header = {"ids": json.dumps([list(kept.texts), ids])}
    files.write_tensors(folder / EMBEDDINGS_FILE, vectors, header)
