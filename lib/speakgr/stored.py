"""The corpus as a run folder keeps it, so that the run does not need its source again."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from speakgr import runs
from speakgr.data.collection import Collection
from speakgr.data.passages import Passage, cut_passages
from speakgr.data.readers.corpus import Corpus
from speakgr.data.splits import Splits
from speakgr.errors import UserError, intact
from speakgr.measure.retrieval import Rankings, former_trec_id, trec_id, trec_qrels, trec_run
from speakgr.utils import files

DOCUMENTS, PASSAGES, QUERIES = "documents.jsonl", "passages.jsonl", "queries.jsonl"
TEST_QUERIES, TEST_QRELS, SPLITS = "test_queries.jsonl", "test_qrels.trec", "splits.json"
RANKING = "ranking.trec"


def write_collection(folder: Path, collection: Collection) -> None:
    corpus, splits = collection.corpus, collection.splits
    titles = {id_: {"title": title} for id_, title in corpus.titles.items()}
    documents = (
        {"id": id_, "text": text} | titles.get(id_, {}) for id_, text in corpus.documents.items()
    )
    files.write_jsonl(folder / DOCUMENTS, documents)
    files.write_jsonl(folder / PASSAGES, map(asdict, collection.passages))
    files.write_jsonl(
        folder / TEST_QUERIES, ({"id": id_, "text": corpus.queries[id_]} for id_ in splits.test)
    )
    files.write_text(folder / TEST_QRELS, trec_qrels(corpus.judgments, splits.test))
    files.write_json(folder / SPLITS, asdict(splits))


def write_ranking(method: Path, collection: Collection, rankings: Rankings) -> None:
    """Its ids are spelt as in the run's judgments, which an earlier release may have written."""
    tests, qrels = collection.splits.test, method.parent / TEST_QRELS
    is_older = qrels.exists() and qrels.read_bytes() != (
        trec_qrels(collection.corpus.judgments, tests).encode()
    )
    text = trec_run(rankings, tests, method.name, former_trec_id if is_older else trec_id)
    files.write_text(method / RANKING, text)


def write_queries(folder: Path, collection: Collection) -> None:
    corpus, splits = collection.corpus, collection.splits
    records = (
        {
            "id": id_,
            "text": corpus.queries[id_],
            "judgments": corpus.judgments[id_],
            "answers": corpus.answers.get(id_, []),
        }
        for id_ in splits.train + splits.held_out
    )
    files.write_jsonl(folder / QUERIES, records)


def read_stored(folder: Path, *, with_queries: bool = True) -> Collection:
    corpus, splits = Corpus(), Splits([], [], [])
    with intact(folder / DOCUMENTS):
        for _, record in files.read_jsonl(folder / DOCUMENTS):
            corpus.documents[record["id"]] = record["text"]
            if "title" in record:
                corpus.titles[record["id"]] = record["title"]
        if files.checksum(corpus.documents) != runs.read_manifest(folder)["checksums"]["documents"]:
            raise ValueError("these are not the documents that the run was given")
    if with_queries:
        splits = (
            _read_queries(folder, corpus)
            if (folder / QUERIES).exists()
            else _read_tests(folder, corpus)
        )
    if runs.read_manifest(folder)["format_version"] == 1:
        return Collection(corpus, splits, cut_passages(corpus, words=0, overlap=0))
    with intact(folder / PASSAGES):
        passages = [Passage(**record) for _, record in files.read_jsonl(folder / PASSAGES)]
        if {passage.document for passage in passages} != corpus.documents.keys():
            raise ValueError("its passages are not those of the documents")
    return Collection(corpus, splits, passages)


def _read_queries(folder: Path, corpus: Corpus) -> Splits:
    with intact(folder / SPLITS):
        splits = Splits(**files.read_json(folder / SPLITS))
    with intact(folder / QUERIES):
        for place, record in files.read_jsonl(folder / QUERIES):
            corpus.add_query(record["id"], record["text"], place, record["answers"])
            corpus.judgments[record["id"]] = record["judgments"]
        if corpus.queries.keys() != {*splits.train, *splits.held_out}:
            raise ValueError(f"its queries are not those of {SPLITS}")
    return splits


def _read_tests(folder: Path, corpus: Corpus) -> Splits:
    """Version 1 kept the test queries only, with white space in their judgments' ids encoded."""
    with intact(folder / TEST_QRELS):
        for place, record in files.read_jsonl(folder / TEST_QUERIES):
            corpus.add_query(record["id"], record["text"], place)
        spelt = {former_trec_id(id_): id_ for id_ in [*corpus.queries, *corpus.documents]}
        for place, line in files.read_lines(folder / TEST_QRELS):
            query, _, document, grade = line.split()
            query = query if query in corpus.queries else spelt[query]
            document = document if document in corpus.documents else spelt[document]
            corpus.judge(query, document, int(grade), place)
    return Splits([], [], list(corpus.queries))


def read_removed(folder: Path) -> dict[str, str]:
    """The files.checksum of each removed document's text, by which `add` knows it again."""
    path = folder / runs.REMOVED_FILE
    with intact(path):
        return dict(files.read_json(path).items()) if path.exists() else {}


def remove_documents(run: str | Path, ids: Iterable[str]) -> None:
    """Withdraw documents from every search of a run. Their text stays in its files and weights."""
    folder, asked = Path(run), [ids] if isinstance(ids, str) else list(ids)
    runs.require_task(folder, "retrieval")
    with runs.locked(folder):
        documents = read_stored(folder, with_queries=False).corpus.documents
        removed = read_removed(folder)
        if unknown := [id_ for id_ in asked if id_ not in documents and id_ not in removed]:
            raise UserError(
                f"{folder} has no document {unknown[0]!r}. Nothing was removed; "
                f"{DOCUMENTS} lists the ids."
            )
        removed |= {id_: files.checksum(documents[id_]) for id_ in asked if id_ in documents}
        files.write_json(folder / runs.REMOVED_FILE, removed)
        write_sid_tables(folder, runs.trained_methods(folder))


def write_sid_tables(folder: Path, methods: Iterable[str]) -> None:
    """Into each method's `model/`: the SIDs of the passages that have not been removed."""
    table, removed = files.read_json(folder / runs.SIDS_FILE), read_removed(folder)
    if removed:
        passages = read_stored(folder, with_queries=False).passages
        table = {one.id: table[one.id] for one in passages if one.document not in removed}
    for method in methods:
        files.write_json(folder / method / runs.MODEL_FOLDER / runs.SIDS_FILE, table)
