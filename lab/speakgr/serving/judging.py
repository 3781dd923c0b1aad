"""Rank documents for a file of queries, and score the judged ones: `speakgr search --queries`."""

import logging

from speakgr.config import DataSettings
from speakgr.data.collection import Collection
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.places import find_file
from speakgr.data.readers.sources import with_queries
from speakgr.data.reading import read_jsonl
from speakgr.data.splits import has_pseudo_queries, wording
from speakgr.measure.retrieval import DEPTH, own_documents, score_queries, summarise
from speakgr.runs.folder import RunFolder
from speakgr.runs.paths import named_encoding
from speakgr.serving.searching import Found, LoadedRun, check_k
from speakgr.stored import GIVEN_PSEUDO_QUERIES, read_stored
from speakgr.utils.files import JsonObject

log = logging.getLogger(__name__)


def search_file(
    run: LoadedRun, settings: DataSettings, k: int, reread: int
) -> tuple[dict[str, list[Found]], JsonObject | None]:
    """Return what was found for each query id, and the mean scores if any query can be scored.

    `settings` name the files. As in a run's own results, a query that is itself a document does
    not find that document, and a query that the run trained on is not scored, whatever the method.
    """
    check_k(k)
    stored = read_stored(run.folder)
    opened = RunFolder(run.folder)
    settings = settings.model_copy(update={"encoding": named_encoding(opened.manifest)})
    corpus = with_queries(Corpus(stored.corpus.documents, titles=stored.corpus.titles), settings)
    ids = list(corpus.queries)
    texts = list(corpus.queries.values())
    searched = run.search(texts, max(k, DEPTH), reread, own_documents(corpus, ids))
    found = dict(zip(ids, searched, strict=True))
    results = {id_: found[id_][:k] for id_ in ids}

    trained = _trained_on(opened, stored)
    judged = [id_ for id_ in ids if corpus.relevant(id_)]
    untrained = [id_ for id_ in judged if wording(corpus.queries[id_]) not in trained]
    seen = len(judged) - len(untrained)
    if seen:
        log.info(
            "%d of the %d judged queries trained the run, and are not scored.", seen, len(judged)
        )
    held_out = (id_ for id_ in stored.splits.held_out if has_pseudo_queries([id_]))
    sentences = {wording(stored.corpus.queries[id_]) for id_ in held_out}
    unseen = [id_ for id_ in untrained if wording(corpus.queries[id_]) not in sentences]
    quoted = len(untrained) - len(unseen)
    if quoted:
        log.info(
            "%d of the judged queries are held-out text of the documents, which this search "
            "reads whole. They are not scored; the run's own table has their score.",
            quoted,
        )
    if not unseen:
        return results, None
    rankings = {id_: [one.id for one in found[id_]] for id_ in unseen}
    scores = summarise(score_queries(rankings, corpus.judgments, unseen))
    return results, {"queries": len(unseen), "trained_on": seen} | scores


def _trained_on(run: RunFolder, stored: Collection) -> set[str]:
    """Return the normalised texts of the queries and given pseudo-queries that a run trained on.

    Training skips a pseudo-query that repeats a held-out query, so those are left out.
    """
    texts = [stored.corpus.queries[id_] for id_ in stored.splits.train]
    texts += [text for text, _ in stored.given_pseudo_queries]
    name = run.config.pseudo_queries.file
    if name and not run.has(GIVEN_PSEUDO_QUERIES):
        path = find_file(name, "pseudo_queries.file")
        for _, record in read_jsonl(path, run.config.data.encoding):
            texts += record["queries"]
    held_out = {wording(text) for text in stored.held_out_texts}
    return {wording(text) for text in texts} - held_out
