"""Search a run's documents. Evaluation and serving both use this one search."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby, zip_longest
from pathlib import Path

import torch
from torch import Tensor

from speakgr.config import Config, with_overrides
from speakgr.data.collection import Collection
from speakgr.data.passages import best_passages
from speakgr.decoding import build_trie
from speakgr.errors import intact
from speakgr.measure.bm25 import Bm25
from speakgr.measure.rankers import dense_search
from speakgr.measure.rereading import reread
from speakgr.measure.retrieval import DEPTH
from speakgr.model import Retriever
from speakgr.runs.folder import SIDS_FILE, RunFolder
from speakgr.runs.indexing import without_held_out
from speakgr.runs.models import open_embedder
from speakgr.sids import from_tokens, to_tokens
from speakgr.stored import read_vectors, without
from speakgr.utils.files import read_json

MOST_BEAMS = 2048  # that a search widens to
BEST_PASSAGES = 5  # so many of BM25's passages are candidates even if they share a document
Ranker = Retriever | str  # a model, "bm25" or "dense"
# For each query, the id of the document that is the query itself, if any. That is never a result.
Own = Sequence[str | None]


@dataclass(frozen=True)
class Match:
    """A passage that a search has found."""

    row: int  # of the passage, in the collection
    document: str
    score: float  # the log-probability of its SID, or else a guided search's or a baseline's score


MatchesByQuery = list[list[Match]]  # for each query, best first


@dataclass(frozen=True)
class Candidates:
    """The passages that a guided search ranks for a query. Their scores are log p(SID)."""

    generated: list[Match]  # what the beams found, as `Search.generate` returns it
    beams: list[Match]  # the same after `Search.rerank`, which is the model's own ranking
    missed: list[Match]  # those of BM25's best passages that no beam reached
    bm25: dict[int, float]  # the BM25 score of each of them all, by its row

    def guided(self, weight: float) -> list[Match]:
        """Rank the passages by BM25 + weight · log p(SID). Equal scores keep the model's order."""
        scored = [
            replace(match, score=self.bm25[match.row] + weight * match.score)
            for match in self.beams + self.missed
        ]
        return sorted(scored, key=lambda match: -match.score)


class Search:
    """Finds the documents of a collection by the SIDs and vectors in its run folder."""

    def __init__(self, folder: Path, config: Config, collection: Collection) -> None:
        # What is read later must be found even if the working folder has changed by then.
        self.folder = folder.absolute()
        embedder = RunFolder(folder).input_paths.get("sids.embedder", config.sids.embedder)
        self._new_embedder = lambda: open_embedder(
            with_overrides(config, {"sids.embedder": embedder})
        )
        self._embedder = cache(self._new_embedder)
        self.config = config
        self.reranks = config.sids.collisions == "rerank" and config.task == "retrieval"
        self._open(collection)

    def _open(self, collection: Collection) -> None:
        """Search `collection` from now on, and forget what was built for the previous one."""
        self.collection = collection
        self.texts = list(collection.texts.values())
        self.sids = _read_sids(self.folder, self.config, collection)
        # Each of these is made when it is first needed.
        self._trie = cache(lambda device: build_trie(self.sids.to(device)))
        self._shares_sids = cache(lambda: len(self.sids.unique(dim=0)) < len(self.sids))
        self._vectors = cache(lambda: read_vectors(self.folder, collection))
        self._index_words(list(collection.corpus.documents.values()))
        self.for_scoring = cache(self._for_scoring)

    def _index_words(self, documents: list[str]) -> None:
        """Have BM25 index these texts of the documents, and `self.texts`, when it needs them."""
        language = self.config.search.language
        passages = self.texts
        self._document_index = cache(lambda: Bm25(documents, language))
        self._passage_index = cache(lambda: Bm25(passages, language))
        if passages == documents:
            self._passage_index = self._document_index
        self._most_passages = max(map(len, self.collection.rows_of.values()), default=0)

    def _for_scoring(self) -> "Search":
        """Return a search in which no scorer reads a held-out sentence.

        Every reported score must come from it. A user's own searches read whole passages.
        """
        collection = self.collection
        if not (documents := collection.shortened_documents):
            return self

        def vectors() -> tuple[Tensor, dict[str, Tensor]]:
            """Return the stored vectors, with the shortened passages embedded again."""
            whole, queries = read_vectors(self.folder, collection)
            # An embedder of its own, which does not stay in memory while the methods train.
            return without_held_out(whole, collection, self._new_embedder()), queries

        blind = copy(self)
        blind.texts = list((collection.texts | collection.shortened_texts).values())
        blind._vectors = cache(vectors)
        blind._index_words(list((collection.corpus.documents | documents).values()))
        return blind

    def withdraw(self, documents: Iterable[str]) -> None:
        """Stop finding these documents. Their SIDs leave the trie, so no beam can reach them."""
        if (kept := without(self.collection, documents)) is not self.collection:
            self._open(kept)

    def best(
        self,
        by: Ranker,
        queries: Sequence[str],
        depth: int = DEPTH,
        own: Own = (),
        weight: float | None = None,
    ) -> MatchesByQuery:
        """Return each query's best `depth` documents, each represented by its best passage."""
        results = self.passages(by, queries, depth, own, weight)
        return [by_document(found)[:depth] for found in results]

    def passages(
        self,
        by: Ranker,
        queries: Sequence[str],
        depth: int = DEPTH,
        own: Own = (),
        weight: float | None = None,
    ) -> MatchesByQuery:
        """Return each query's best passages, of at least `depth` documents if so many match.

        With a `weight`, BM25 guides a model's search. Without one, the ranking is the model's own.
        """
        if not self.texts or not queries:
            return [[] for _ in queries]
        if isinstance(by, Retriever) and weight:
            return [found.guided(weight) for found in self.candidates(by, queries, depth, own)]
        if isinstance(by, Retriever):
            return self.rerank(queries, self.generate(by, queries, depth, own))
        baseline = self._lexical if by == "bm25" else self._nearest
        spare = 1 if any(own) else 0  # takes the place of the query's own document
        return [
            [match for match in found if match.document != itself]
            for found, itself in zip_longest(baseline(queries, depth + spare), own)
        ]

    def candidates(
        self, retriever: Retriever, queries: Sequence[str], depth: int = DEPTH, own: Own = ()
    ) -> list[Candidates]:
        """Return what a guided search ranks: the model's beams, and BM25's best passages."""
        if not self.texts or not queries:
            return [Candidates([], [], [], {}) for _ in queries]
        own = own or [None] * len(queries)
        given = [
            self.best_by_words(query, itself, max(depth, DEPTH))
            for query, itself in zip(queries, own, strict=True)
        ]
        generated, scored = self._decode(retriever, queries, depth, own, given)
        reranked = self.rerank(queries, generated)
        found = []
        for at, query in enumerate(queries):
            reached = {match.row for match in generated[at]}
            missed = [match for match in scored[at] if match.row not in reached]
            scores = self._passage_index().scores(query)
            bm25 = {row: float(scores[row]) for row in reached.union(given[at])}
            found.append(Candidates(generated[at], reranked[at], missed, bm25))
        return found

    def best_by_words(self, query: str, itself: str | None, depth: int = DEPTH) -> list[int]:
        """Return the rows of BM25's best passages, best first, leaving out the document `itself`.

        They are the best passage of each of `depth` documents, and the first `BEST_PASSAGES`.
        """
        owners = self.collection.owners
        enough = (depth + 1) * self._most_passages
        rows: list[int] = []
        documents: set[str] = set()
        for row, _ in self._passage_index().best(query, enough):
            is_new = owners[row] not in documents and len(documents) < depth
            if owners[row] != itself and (is_new or len(rows) < BEST_PASSAGES):
                rows.append(row)
                documents.add(owners[row])
        return rows

    def generate(
        self, retriever: Retriever, queries: Sequence[str], depth: int = DEPTH, own: Own = ()
    ) -> MatchesByQuery:
        """Return the model's own ranking, in which passages of one SID keep the corpus's order."""
        found, _ = self._decode(retriever, queries, depth, own, [[] for _ in queries])
        return found

    def _decode(
        self,
        retriever: Retriever,
        queries: Sequence[str],
        depth: int,
        own: Own,
        given: list[list[int]],
    ) -> tuple[MatchesByQuery, MatchesByQuery]:
        """Return what the beams find for each query, and its `given` rows with their scores.

        The beam widens for the queries whose results hold fewer than `depth` documents.
        """
        own = own or [None] * len(queries)
        owners = self.collection.owners
        documents = len(self.collection.corpus.documents)
        needed = [min(depth, documents - 1 if itself else documents) for itself in own]
        trie = self._trie(retriever.model.device)
        beams = max(self.config.evaluation.beams, depth)
        batch_size = self.config.evaluation.batch_size
        most = max(map(len, given), default=0)
        padded = torch.tensor([rows + [0] * (most - len(rows)) for rows in given], dtype=torch.long)
        results = retriever.search_and_score(queries, trie, beams, self.sids[padded], batch_size)
        searched = [hits for hits, _ in results]
        scored = [
            [Match(row, owners[row], scores[place]) for place, row in enumerate(rows)]
            for rows, (_, scores) in zip(given, results, strict=True)
        ]
        found: MatchesByQuery = [[] for _ in queries]
        short = list(range(len(queries)))  # the queries that have too few documents so far
        while True:
            for at, hits in zip(short, searched, strict=True):
                matches = (Match(row, owners[row], score) for rows, score in hits for row in rows)
                found[at] = [match for match in matches if match.document != own[at]]
            short = [at for at in short if len(by_document(found[at])) < needed[at]]
            if not short or beams >= MOST_BEAMS:
                return found, scored
            beams *= 2
            batch_size = max(batch_size // 2, 1)
            searched = retriever.search([queries[at] for at in short], trie, beams, batch_size)

    def rerank(self, queries: Sequence[str], results: MatchesByQuery) -> MatchesByQuery:
        """Order the passages that share a SID by the frozen embedder, as in the paper."""
        if not queries or not self.reranks or not self._shares_sids():
            return results

        def ordered(found: list[Match], query: Tensor) -> Iterator[Match]:
            """Yield one query's matches, with each run of equal SIDs sorted by cosine."""
            for _, sharing in groupby(found, lambda match: self.sids[match.row].tolist()):
                bucket = list(sharing)
                cosines = self.vectors[[match.row for match in bucket]] @ query
                yield from (bucket[at] for at in cosines.argsort(descending=True, stable=True))

        pairs = zip(results, self._embed(queries), strict=True)
        return [list(ordered(found, query)) for found, query in pairs]

    def reread(
        self, retriever: Retriever, queries: Sequence[str], results: MatchesByQuery, depth: int
    ) -> list[dict[Match, float]]:
        """Rerank each query's first `depth` results by query likelihood, and give their scores."""
        passages = [{match: self.texts[match.row] for match in found[:depth]} for found in results]
        return reread(retriever.model, retriever.template.tokenizer, queries, passages)

    def levels(self, retriever: Retriever, queries: Sequence[str]) -> list[list[dict[str, float]]]:
        """Return the beams at each level for each query, as SID prefixes with log-probabilities."""
        found: list[list[dict[str, float]]] = [[] for _ in queries]
        for depth in range(1, self.sids.shape[1] + 1):
            # Searching the SIDs cut to this depth ends with the full search's beams there.
            prefixes = self.sids[:, :depth]
            trie = build_trie(prefixes.to(retriever.model.device))
            searched = retriever.search(queries, trie, self.config.evaluation.beams)
            for levels, hits in zip(found, searched, strict=True):
                levels.append(
                    {"".join(to_tokens(prefixes[rows[0]].tolist())): score for rows, score in hits}
                )
        return found

    def _lexical(self, queries: Sequence[str], depth: int) -> MatchesByQuery:
        """Rank whole documents by BM25, each shown by its passage closest to the query in words."""
        documents = list(self.collection.corpus.documents)
        index = self._document_index()

        def match(query: str, place: int, score: float) -> Match:
            rows = self.collection.rows_of[documents[place]]
            [best] = best_passages([self.texts[row] for row in rows], [(query, ())])
            return Match(rows[best], documents[place], score)

        return [[match(query, *found) for found in index.best(query, depth)] for query in queries]

    def _nearest(self, queries: Sequence[str], depth: int) -> MatchesByQuery:
        """Rank documents by the cosine between the query and their best passage.

        The documents are ranked first, so that a very long one costs no more than its passages.
        """

        def match(query: Tensor, document: str) -> Match:
            rows = self.collection.rows_of[document]
            score, best = (self.vectors[rows] @ query).max(0)
            return Match(rows[best], document, float(score))

        asked = self._embed(queries)
        rankings = dense_search(self.vectors, self.collection.owners, asked, depth)
        pairs = zip(asked, rankings, strict=True)
        return [[match(query, document) for document in found] for query, found in pairs]

    def _embed(self, queries: Sequence[str]) -> Tensor:
        """Return the queries' vectors, which the run has kept if they are its held-out ones."""
        _, known = self._vectors()
        if all(query in known for query in queries):
            return torch.stack([known[query] for query in queries])
        return self._embedder()([], queries)[1]

    @property
    def vectors(self) -> Tensor:
        """Return the passages' unit vectors: (passages, dimensions)."""
        return self._vectors()[0]


def by_document(matches: Iterable[Match]) -> list[Match]:
    """Return the first match of each document, in their order."""
    first: dict[str, Match] = {}
    for match in matches:
        first.setdefault(match.document, match)
    return list(first.values())


def ranking(matches: Iterable[Match]) -> list[str]:
    """Return the ids of the first `DEPTH` documents, each ranked as its best passage is."""
    return [match.document for match in by_document(matches)[:DEPTH]]


def _read_sids(folder: Path, config: Config, collection: Collection) -> Tensor:
    """Return the stored SIDs of the collection's passages: (passages, levels)."""
    table = read_json(folder / SIDS_FILE)
    with intact(folder / SIDS_FILE):
        rows = [from_tokens(table[passage.id]) for passage in collection.passages]
        sids = torch.tensor(rows, dtype=torch.long).view(len(rows), config.sids.levels)
        if ((sids < 0) | (sids >= config.sids.codes)).any():
            raise ValueError("its codes are not those that the model has")
    return sids
