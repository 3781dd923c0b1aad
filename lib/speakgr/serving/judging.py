"""`speakgr search --queries`: rank for a file of queries, and score those that are judged."""

from typing import Any

from speakgr.config import DataSettings
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.sources import with_queries
from speakgr.measure.rankers import own_documents
from speakgr.measure.retrieval import DEPTH, JUDGED_MEASURES, score_queries, summarise
from speakgr.serving.searching import Found, LoadedRun


def search_file(
    run: LoadedRun, settings: DataSettings, k: int, reread: int
) -> tuple[dict[str, list[Found]], dict[str, Any] | None]:
    """By query id, what was found; and the mean scores, if any query has a relevant document.

    `settings` name the files. As in a run's own rows, a query that is a document does not find it.
    """
    corpus = with_queries(Corpus(run.documents), settings)
    ids = list(corpus.queries)
    own = own_documents(corpus, ids)
    depth = max(k, DEPTH) if k > 0 else k  # the scores need ten, and `search` refuses a bad k
    searched = run.search(list(corpus.queries.values()), depth + any(own), reread)
    others = {
        id_: [one for one in found if one.id != itself]
        for id_, found, itself in zip(ids, searched, own, strict=True)
    }
    results = {id_: found[:k] for id_, found in others.items()}
    if not (judged := list(filter(corpus.relevant, ids))):
        return results, None
    rankings = {id_: [one.id for one in found] for id_, found in others.items()}
    scores = score_queries(rankings, corpus.judgments, judged, JUDGED_MEASURES)
    return results, {"queries": len(judged)} | summarise(scores)
