"""Find documents with a trained run, and answer questions from them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import overload

from speakgr.config import Config, with_overrides
from speakgr.data.readers.corpus import Texts
from speakgr.data.spans import snippet
from speakgr.data.tokens import encode_within
from speakgr.errors import UserError, intact
from speakgr.measure.generation import whole_answer
from speakgr.measure.machine import choose_device
from speakgr.measure.retrieval import DEPTH
from speakgr.model import Retriever
from speakgr.runs.folder import DESCRIPTION_FILE, MODEL_FOLDER, RunFolder
from speakgr.runs.models import open_model, open_reader
from speakgr.runs.search import MOST_BEAMS, Match, Own, Search
from speakgr.stored import read_removed, read_stored

SNIPPET_CHARACTERS = 200
ANSWER_TOKENS = 256
WITHOUT_MODEL = ("bm25", "dense")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Found:
    """Describe a document that a search found, and its best passage."""

    id: str  # the document's id in the user's data
    # BM25 + w · log p(SID) of that passage. Unguided it is log p(SID), and a baseline has its own.
    score: float
    snippet: str  # the beginning of that passage, on one line
    passage: str
    start: int  # where the passage lies, in characters of the document's text
    end: int


@dataclass(frozen=True)
class Answer:
    """Hold the answer to a question, and the document that it was read from."""

    text: str
    source: Found


def serving_config(run: RunFolder) -> Config:
    """Return the run's settings, with float32 unless on CUDA, since bfloat16 slows most CPUs."""
    on_cuda = choose_device(run.config.device).type == "cuda"
    return run.config if on_cuda else with_overrides(run.config, {"model.bfloat16": False})


def check_text(text: str, name: str) -> None:
    """Refuse a text that is blank or is not valid Unicode. `name` begins the message."""
    is_unicode = text == text.encode(errors="replace").decode()  # a lone surrogate is not
    if not text.strip() or not is_unicode:
        raise UserError(f"{name} is empty, or is not valid text. Type some words.")


def check_k(k: int) -> None:
    """Refuse a number of results that a search cannot give."""
    if not 1 <= k <= MOST_BEAMS:
        raise UserError(f"k is {k}. Ask for between 1 and {MOST_BEAMS} results.")


class LoadedRun:
    """Search a run with one of its methods, or with `bm25` or `dense`.

    The default is the newest version of the method that is likeliest to have kept its language.
    `guided` says whether BM25 guides the model, by default as the run's `search.guided` does.
    `weight` is then w in BM25 + w · log p(SID), and otherwise None.
    """

    def __init__(
        self,
        run: str | Path,
        method: str | None = None,
        device: str = "auto",
        *,
        guided: bool | None = None,
    ) -> None:
        opened = RunFolder(run, device)
        opened.require_task("retrieval")
        self.folder = opened.folder
        self.method = method if method in WITHOUT_MODEL else opened.choose_method(method)
        log.info("Using %s.", self.folder / self.method)
        config = serving_config(opened)
        self._search = Search(self.folder, config, read_stored(self.folder, with_queries=False))
        self._model = (
            None if method in WITHOUT_MODEL else open_model(self.folder / self.method, config)
        )
        if guided is None:
            guided = config.search.guided
        self.weight = _stored_weight(opened, self.method) if guided and self._model else None

    @property
    def documents(self) -> Texts:
        """Return each document's text, by its id."""
        self._follow_removals()
        return self._search.collection.corpus.documents

    @property
    def _retriever(self) -> Retriever:
        """Return the method's retriever, or refuse if the method is a baseline without a model."""
        if self._model is None:
            raise UserError(f"{self.method} has no model to read with. Choose a trained method.")
        return self._model

    @cached_property
    def _reranker(self) -> Retriever:
        """Return the model that reranks, which for a baseline is the base model."""
        return self._model or open_reader(self._search.folder / "base", self._search.config)

    @overload
    def search(self, query: str, k: int = ..., reread: int = ...) -> list[Found]: ...  # type: ignore[overload-overlap]
    @overload
    def search(
        self, query: Sequence[str], k: int = ..., reread: int = ..., own: Own = ...
    ) -> list[list[Found]]: ...
    def search(
        self, query: str | Sequence[str], k: int = 10, reread: int = 0, own: Own = ()
    ) -> list[Found] | list[list[Found]]:
        """Return the best `k` documents, best first, or such a list for each of many queries.

        The model reranks the first `reread` documents by query likelihood. `own` may name, for
        each query, a document to leave out of its results.
        """
        if isinstance(query, str):
            return self.search([query], k, reread)[0]
        queries = list(query)
        self._check(queries, k, reread)
        self._follow_removals()
        by = self._model or self.method
        results = self._search.best(by, queries, max(k, reread), own, self.weight)
        if reread:
            reranked = self._search.reread(self._reranker, queries, results, reread)
            for matches, scores in zip(results, reranked, strict=True):
                matches[:reread] = list(scores)  # its keys are the matches in their new order
        return [[self._found(match) for match in matches[:k]] for matches in results]

    def ask(self, question: str) -> Answer:
        """Answer a question from the best passage, however little that has to do with it."""
        model = self._retriever.model
        tokenizer = self._retriever.template.tokenizer
        found = self.search(question, k=1)
        if not found:
            raise UserError(f"Every document of {self.folder} has been removed. Add some.")
        best = found[0]
        return Answer(whole_answer(model, tokenizer, question, best.passage, ANSWER_TOKENS), best)

    def _check(self, queries: list[str], k: int, reread: int) -> None:
        """Refuse a search whose numbers are out of range, or with an empty or overlong query."""
        check_k(k)
        if not 0 <= reread <= DEPTH:
            raise UserError(f"reread is {reread}. Give between 0 and {DEPTH} documents.")
        for number, query in enumerate(queries, start=1):
            name = f"Query {number}" if len(queries) > 1 else "The query"
            check_text(query, name)
            if self._model or reread:
                room = self._reranker.model.context_tokens - self._search.config.sids.levels
                encode_within(room, self._reranker.template.encode, query, name)

    def _follow_removals(self) -> None:
        """Drop the removed documents from the index, even if another process removed them."""
        self._search.withdraw(read_removed(self._search.folder))

    def _found(self, match: Match) -> Found:
        """Describe a match with its passage's text and place."""
        passage = self._search.collection.passages[match.row]
        text = self._search.texts[match.row]
        beginning = snippet(text, SNIPPET_CHARACTERS)
        return Found(match.document, match.score, beginning, text, passage.start, passage.end)


def _stored_weight(run: RunFolder, method: str) -> float:
    """Return the weight that was chosen when the method was measured, or else `search.weight`."""
    name = f"{method}/{MODEL_FOLDER}/{DESCRIPTION_FILE}"
    with intact(run.folder / name):
        return float(run.read(name).get("search_weight", run.config.search.weight))


load_run = LoadedRun
