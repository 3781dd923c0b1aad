"""Define what differs between retrieving documents and recommending items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from speakgr.config import Config, with_overrides
from speakgr.data.collection import Collection, read_collection
from speakgr.data.doc2query import doc2query
from speakgr.data.histories import HistoryBatches, leave_one_out
from speakgr.data.pseudo_queries import Example, StoredExamples, cut_pseudo_queries
from speakgr.data.readers.corpus import Texts
from speakgr.data.readers.interactions import read_interactions
from speakgr.data.stages import Batches, stage_examples
from speakgr.data.tokens import encode_within
from speakgr.errors import UserError
from speakgr.measure.machine import choose_device
from speakgr.measure.rankers import rank_by_prefix, rank_markov, rank_popular
from speakgr.measure.retrieval import (
    MEASURES,
    NEXT_ITEM_MEASURES,
    PerQuery,
    own_documents,
    score_queries,
)
from speakgr.model import Retriever
from speakgr.runs.folder import PIECES_FOLDER, PSEUDO_QUERIES_FILE
from speakgr.runs.recommender import as_recommender
from speakgr.runs.search import Ranker, Search, ranking
from speakgr.utils.processes import on_first
from speakgr.utils.templates import HISTORY_TEMPLATE, Template, Tokenizer, make_template


@dataclass(frozen=True)
class Task:
    """The retrieval task, in which a query is text. Its methods take queries by their ids."""

    config: Config
    collection: Collection

    measures = MEASURES
    has_text_queries = True  # which can be embedded, reread and put into prompts

    @staticmethod
    def read(config: Config) -> tuple[Collection, Config]:
        """Return the data, and `config` with any settings that the data imply."""
        return read_collection(config.data, config.pseudo_queries, config.sids), config

    @property
    def user_tokens(self) -> int:
        """Return how many tokens the vocabulary needs for users. Retrieval needs none."""
        return 0

    def template(self, tokenizer: Tokenizer) -> Template:
        """Return the template that turns a query into the model's input."""
        settings = self.config.model
        return make_template(tokenizer, settings.query_template, chat=settings.chat)

    def check_lengths(self, template: Template, context_tokens: int) -> None:
        """Refuse a query that is too long for the model's context, since none is cut short."""
        room = context_tokens - self.config.sids.levels
        corpus = self.collection.corpus
        named = [
            (text, f"{corpus.places.get(('query', id_), 'data.source')}: the query {id_!r}")
            for id_, text in corpus.queries.items()
        ]
        for text, id_ in self.collection.given_pseudo_queries:
            named.append((text, f"pseudo_queries.file: a query of {id_!r}"))
        for text, name in named:
            if len((template.text + text).encode()) > room:  # a token has at least a byte
                encode_within(room, template.encode, text, name)

    def adapt(self, retriever: Retriever, sids: Tensor) -> Retriever:
        """Return the same model, able to read this task's queries."""
        return retriever

    def batches(self, folder: Path, config: Config) -> Batches:
        """Return the training batches of all stages, under a method's own `config`.

        Unless the user gave the pseudo-queries, they are made once and kept in `folder`.
        """
        collection = self.collection
        pseudo_queries: Sequence[Example] = collection.pseudo_queries_by_passage
        if not config.pseudo_queries.file:
            path = folder / PSEUDO_QUERIES_FILE
            if not on_first(path.exists):
                made = self.pseudo_queries_for(collection.taught_texts, folder)
                on_first(StoredExamples.write, path, made)
            pseudo_queries = StoredExamples(path)
        words = config.train.document_words
        stages = stage_examples(collection.taught, collection.splits, pseudo_queries, words)
        return Batches(stages, collection.texts, config.train, config.seed)

    def pseudo_queries_for(self, texts: Texts, folder: Path) -> Iterator[Example]:
        """Make pseudo-queries for these passages, with a doc2query model or from their own text."""
        config = self.config
        if not config.pseudo_queries.model:
            return cut_pseudo_queries(texts, config.pseudo_queries, config.seed)
        pieces = folder / PIECES_FOLDER / "doc2query"
        device = choose_device(config.device)
        return doc2query(texts, config.pseudo_queries, config.seed, device, pieces)

    def rank(self, search: Search, by: Ranker, queries: Sequence[str]) -> list[list[str]]:
        """Return each query's best documents, to be scored, by a model or a named baseline."""
        corpus = self.collection.corpus
        texts = [corpus.queries[query] for query in queries]
        by = self.adapt(by, search.sids) if isinstance(by, Retriever) else by
        found = search.for_scoring().passages(by, texts, own=own_documents(corpus, queries))
        return list(map(ranking, found))

    def score(self, queries: Sequence[str], found: Sequence[list[str]]) -> PerQuery:
        """Return each metric for each query, or an empty dict if there is no query."""
        if not queries:
            return {}
        rankings = dict(zip(queries, found, strict=True))
        return score_queries(rankings, self.collection.corpus.judgments, queries, self.measures)


class Recommendation(Task):
    """The recommendation task, in which an item is a document and a query is a history of items."""

    measures = NEXT_ITEM_MEASURES
    has_text_queries = False

    @staticmethod
    def read(config: Config) -> tuple[Collection, Config]:
        """Return the histories split by leave-one-out, and `config` with any SIDs of theirs."""
        interactions = read_interactions(config.data, config.recommend, config.sids)
        collection = leave_one_out(interactions, config.data, config.recommend)
        return collection, with_overrides(config, {"sids.file": interactions.index})

    @property
    def user_tokens(self) -> int:
        """Return how many tokens the users share."""
        return self.config.recommend.user_tokens

    def template(self, tokenizer: Tokenizer) -> Template:
        """Return the markup that precedes a history."""
        return make_template(tokenizer, HISTORY_TEMPLATE)

    def check_lengths(self, template: Template, context_tokens: int) -> None:
        """Refuse a `recommend.history_items` that is too long for the model's context."""
        markup = len(template.encode("")) + 1  # and a user's token
        most = (context_tokens - markup) / self.config.sids.levels - 1
        if most < self.config.recommend.history_items:
            raise UserError(
                f"recommend.history_items: the model has room for {int(most)} items. "
                "Lower it to that."
            )

    def adapt(self, retriever: Retriever, sids: Tensor) -> Retriever:
        """Return the same model, able to read histories."""
        return as_recommender(retriever, self.collection.texts, sids)

    def batches(self, folder: Path, config: Config) -> Batches:
        """Return the training batches of histories, under a method's own `config`."""
        return HistoryBatches(self.collection, config)

    def rank(self, search: Search, by: Ranker, queries: Sequence[str]) -> list[list[str]]:
        """Return each history's best next items, by a model or a named baseline."""
        histories = [self.collection.corpus.queries[query] for query in queries]
        if by == "popular":
            return rank_popular(self.collection, histories)
        if by == "markov":
            return rank_markov(self.collection, histories)
        if by == "prefix":
            return rank_by_prefix(self.collection, search.sids, histories)
        return super().rank(search, by, queries)


TASKS = {"retrieval": Task, "recommendation": Recommendation}
