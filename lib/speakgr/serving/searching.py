"""A trained run put to use: it finds documents, and answers from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import overload

from torch import Tensor

from speakgr import runs
from speakgr.config import Config, with_overrides
from speakgr.data.passages import best_passages
from speakgr.decoding import build_trie
from speakgr.errors import UserError
from speakgr.measure.machine import choose_device, in_bfloat16
from speakgr.measure.rankers import (
    MOST_BEAMS,
    Scored,
    best_rows,
    bm25_search,
    rank_dense,
    rerank_hits,
    search_documents,
)
from speakgr.measure.rereading import reread as reread_results
from speakgr.measure.retrieval import DEPTH
from speakgr.model import Retriever
from speakgr.model.answering import answer
from speakgr.model.embedding import Embedder, load_embedder
from speakgr.model.retriever import Hit
from speakgr.runs.indexing import load_index, load_sids
from speakgr.runs.models import open_model
from speakgr.stored import read_removed, read_stored
from speakgr.utils.spans import snippet

SNIPPET_CHARACTERS = 200
WITHOUT_MODEL = ("bm25", "dense")


@dataclass(frozen=True)
class Found:
    id: str  # the user's own
    score: float  # the log-probability of its best passage's SID, or else a baseline's own score
    snippet: str  # the beginning of that passage, on one line
    passage: str
    start: int  # where the passage lies, in characters of the document's text
    end: int


@dataclass(frozen=True)
class Answer:
    text: str
    source: Found


def serving_config(folder: Path, device: str) -> Config:
    """Most CPUs are very slow in bfloat16, so a run from a GPU is served in float32 there."""
    config, on_cuda = runs.read_config(folder, device=device), choose_device(device).type == "cuda"
    return config if on_cuda else with_overrides(config, {"model.bfloat16": False})


def check_text(text: str, name: str = "The query") -> None:
    if not text.strip() or text != text.encode(errors="replace").decode():
        raise UserError(f"{name} is empty, or is not valid text. Type some words.")


class LoadedRun:
    def __init__(self, folder: Path, method: str | None, device: str) -> None:
        runs.require_task(folder, "retrieval")
        self.folder = folder
        self.method = method if method in WITHOUT_MODEL else runs.choose_method(folder, method)
        self._config = serving_config(folder, device)
        # What is read later must be found even if the working folder has changed by then.
        self._place = folder.absolute()
        self._embedder = runs.input_paths(folder).get("sids.embedder", self._config.sids.embedder)
        self._collection = read_stored(folder, with_queries=False)
        self._sids = load_sids(folder, self._collection)
        has_model = self.method not in WITHOUT_MODEL
        self._model = open_model(folder / self.method, self._config) if has_model else None
        self._removed: dict[str, str] | None = None

    @property
    def documents(self) -> dict[str, str]:
        """The text of each, by its id, with any that have been removed."""
        return self._collection.corpus.documents

    @property
    def _retriever(self) -> Retriever:
        if self._model is None:
            raise UserError(f"{self.method} has no model to read with. Choose a trained method.")
        return self._model

    @overload
    def search(self, query: str, k: int = ..., reread: int = ...) -> list[Found]: ...  # type: ignore[overload-overlap]
    @overload
    def search(
        self, query: Sequence[str], k: int = ..., reread: int = ...
    ) -> list[list[Found]]: ...
    def search(
        self, query: str | Sequence[str], k: int = 10, reread: int = 0
    ) -> list[Found] | list[list[Found]]:
        """The best `k` documents, best first; for a list of queries, a list of those.

        With `reread`, the model reorders its best so many by reading them.
        """
        if isinstance(query, str):
            return self.search([query], k, reread)[0]
        self._check(queries := list(query), k, reread)
        depth, owners = max(k, reread), self._collection.owners
        best = (best_rows(hits, owners, depth).values() for hits in self._hits(queries, depth))
        results = [[self._found(row, score) for row, score in rows] for rows in best]
        for found, gains in zip(results, self._gains(queries, results, reread), strict=False):
            found[:reread] = gains
        return [found[:k] for found in results]

    def ask(self, question: str) -> Answer:
        """Answer from the best passage. There always is one, however little it has to say."""
        model, tokenizer = self._retriever.model, self._retriever.template.tokenizer
        found = self.search(question, k=1)
        if not found:
            raise UserError(f"Every document of {self.folder} has been removed. Add some.")
        [text] = answer(model, tokenizer, [(question, found[0].passage)])
        return Answer(text, found[0])

    def _check(self, queries: list[str], k: int, reread: int) -> None:
        if not 1 <= k <= MOST_BEAMS:
            raise UserError(f"k is {k}. Ask for between 1 and {MOST_BEAMS} documents.")
        if not 0 <= reread <= DEPTH:
            raise UserError(f"reread is {reread}. Give between 0 and {DEPTH} documents.")
        for number, query in enumerate(queries, start=1):
            check_text(query, name := f"Query {number}" if len(queries) > 1 else "The query")
            if self._model or reread:
                room = self._retriever.model.context_tokens - self._sids.shape[1]
                if (length := len(self._retriever.template.encode(query))) > room:
                    raise UserError(
                        f"{name} takes {length} tokens; the model has room for {room}. Cut it."
                    )

    def _hits(self, queries: list[str], depth: int) -> list[list[Hit]]:
        """Enough for `depth` documents, if that many are left."""
        if (removed := read_removed(self._place)) != self._removed:  # even by another process
            self._withdraw(removed)
        if not self._rows or not queries:
            return [[] for _ in queries]
        search = {"bm25": self._lexical, "dense": self._nearest}.get(self.method, self._generated)
        return search(queries, depth)

    def _withdraw(self, removed: dict[str, str]) -> None:
        """A removed document's SIDs leave the trie, so no beam can reach it."""
        owners = self._collection.owners
        self._removed = removed
        self._rows = [row for row, owner in enumerate(owners) if owner not in removed]
        self._owners = [owners[row] for row in self._rows]
        if self._rows and self._model:
            self._trie = build_trie(self._sids[self._rows].to(self._model.model.device))

    def _generated(self, queries: list[str], depth: int) -> list[list[Hit]]:
        sizes = self._config.evaluation.beams, self._config.evaluation.batch_size, depth
        searched = search_documents(self._retriever, queries, self._trie, self._owners, *sizes)
        hits = [[([self._rows[r] for r in rows], score) for rows, score in one] for one in searched]
        shares_sids = any(len(rows) > 1 for found in hits for rows, _ in found)
        if self._config.sids.collisions != "rerank" or not shares_sids:
            return hits
        embed, vectors = self._embeddings
        return rerank_hits(hits, vectors, embed([], queries)[1])

    def _nearest(self, queries: list[str], depth: int) -> list[list[Hit]]:
        embed, vectors = self._embeddings
        asked = embed([], queries)[1]
        rankings = rank_dense(vectors[self._rows], self._owners, asked, depth=depth)

        def hit(query: Tensor, rows: list[int]) -> Hit:
            score, best = (vectors[rows] @ query).max(0)
            return [rows[best]], float(score)

        pairs = zip(asked, rankings, strict=True)
        return [[hit(query, self._rows_of[id_]) for id_ in ids] for query, ids in pairs]

    def _lexical(self, queries: list[str], depth: int) -> list[list[Hit]]:
        """Whole documents, as in a run's row, each at the passage that shares the most words."""
        removed, texts = self._removed or {}, list(self._collection.texts.values())

        def hit(query: str, rows: list[int], score: float) -> Hit:
            return [rows[best_passages([texts[row] for row in rows], [(query, ())])[0]]], score

        return [
            [hit(query, self._rows_of[id_], score) for id_, score in found if id_ not in removed]
            for query, found in zip(queries, self._bm25(queries, depth + len(removed)), strict=True)
        ]

    def _gains(
        self, queries: Sequence[str], results: list[list[Found]], depth: int
    ) -> list[dict[Found, float]]:
        if not depth:
            return []
        passages = [{one: one.passage for one in found} for found in results]
        reader = self._retriever.model, self._retriever.template.tokenizer
        return reread_results(*reader, queries, passages, depth)

    @cached_property
    def _rows_of(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, document in enumerate(self._collection.owners):
            rows.setdefault(document, []).append(row)
        return rows

    @cached_property
    def _bm25(self) -> Callable[[Sequence[str], int], list[Scored]]:
        return bm25_search(self.documents)

    @cached_property
    def _embeddings(self) -> tuple[Embedder, Tensor]:
        device, bfloat16 = str(choose_device(self._config.device)), in_bfloat16(self._config)
        embed = load_embedder(self._embedder, device, bfloat16=bfloat16)
        return embed, load_index(self._place, self._collection).documents

    def _found(self, row: int, score: float) -> Found:
        passage = self._collection.passages[row]
        text = passage.text(self._collection.corpus)
        beginning = snippet(text, SNIPPET_CHARACTERS)
        return Found(passage.document, score, beginning, text, passage.start, passage.end)


def load_run(run: str | Path, method: str | None = None, device: str = "auto") -> LoadedRun:
    """`method` may be `bm25` or `dense`. By default it is the one most likely to speak."""
    return LoadedRun(Path(run), method, device)
