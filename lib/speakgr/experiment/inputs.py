"""Read and check everything that a run needs, before any long work starts."""

import hashlib
import random
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from torch import Tensor

from speakgr.config import Config, SidSettings, with_overrides
from speakgr.data.collection import Collection, read_collection
from speakgr.data.histories import leave_one_out
from speakgr.data.prompts import (
    Prompt,
    Question,
    build_pool,
    bundled_turns,
    encode_prompts,
    passage_prompts,
    read_pool,
)
from speakgr.data.prose import Prose, load_prose
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.given import read_embeddings, read_sids
from speakgr.data.readers.interactions import read_interactions
from speakgr.data.splits import Splits
from speakgr.decoding import build_trie
from speakgr.errors import UserError
from speakgr.measure.machine import choose_device
from speakgr.measure.rankers import own_documents, rank_hits, search_documents
from speakgr.measure.retrieval import MEASURES, NEXT_ITEM_MEASURES, Rankings, score_queries
from speakgr.methods import Context
from speakgr.model import Rollout, SidModel, ground_sids, roll_out, stop_ids
from speakgr.model.drift import DriftText, cut_blocks
from speakgr.model.recommender import HISTORY_TEMPLATE, as_recommender
from speakgr.model.retriever import Hit, Retriever, new_retriever
from speakgr.runs.indexing import fit_sid_space
from speakgr.runs.models import model_checksums, open_original
from speakgr.utils.files import checksum
from speakgr.utils.spans import paragraphs
from speakgr.utils.templates import Template, make_template

CHAT_REPLY_TOKENS = 48


@dataclass(frozen=True)
class Inputs:
    config: Config  # with the SID space that the corpus needs
    collection: Collection
    given_rows: np.ndarray | None  # from sids.file or sids.embeddings
    given_prompts: list[Prompt]  # from language.prompts; empty without it
    prose: Prose
    teacher: SidModel
    template: Template
    drift_texts: dict[str, DriftText]  # test, validation, other_text and probe

    @property
    def corpus(self) -> Corpus:
        return self.collection.corpus

    @property
    def splits(self) -> Splits:
        return self.collection.splits

    @cached_property
    def chat_replies(self) -> list[Rollout]:
        """The original's own, to turns that no training sees."""
        turns, count = bundled_turns("held-out"), self.config.evaluation.chat_prompts
        chosen = random.Random(0).sample(turns, min(count, len(turns)))
        tokenizer = self.template.tokenizer
        prompts = encode_prompts(tokenizer, [Prompt(turn, chat=True) for turn in chosen])
        stop = stop_ids(self.teacher, tokenizer)
        return roll_out(self.teacher, prompts, seed=0, stop=stop, max_tokens=CHAT_REPLY_TOKENS)

    def for_task(self, retriever: Retriever, sids: Tensor) -> Retriever:
        """The same model, able to read this task's queries."""
        if self.config.recommends:
            return as_recommender(retriever, self.collection.texts, sids)
        return retriever

    def search(self, retriever: Retriever, sids: Tensor, queries: Sequence[str]) -> list[list[Hit]]:
        """Search for the corpus's queries with these ids, as the evaluation settings say."""
        settings, texts = self.config.evaluation, [self.corpus.queries[query] for query in queries]
        trie, owners = build_trie(sids.to(retriever.model.device)), self.collection.owners
        retriever, own = self.for_task(retriever, sids), own_documents(self.corpus, queries)
        sizes = settings.beams, settings.batch_size
        return search_documents(retriever, texts, trie, owners, *sizes, own=own)

    def score(self, hits: Sequence[list[Hit]], queries: Sequence[str]) -> dict[str, list[float]]:
        """Each retrieval measure for each of the queries with these ids."""
        rankings = dict(zip(queries, rank_hits(hits, self.collection.owners), strict=True))
        return self.score_rankings(rankings, queries)

    def score_rankings(self, rankings: Rankings, queries: Sequence[str]) -> dict[str, list[float]]:
        measures = NEXT_ITEM_MEASURES if self.config.recommends else MEASURES
        return score_queries(rankings, self.corpus.judgments, queries, measures)

    def new_student(self, seed: int | None = None, sids: Tensor | None = None) -> Retriever:
        """The same weights for every method of one seed, which is by default the run's."""
        config = self.config
        student = new_retriever(
            self.teacher,
            self.template,
            config.sids.levels,
            config.sids.codes,
            users=config.recommend.user_tokens if config.recommends else 0,
            noise=config.model.sid_noise,
            seed=config.seed if seed is None else seed,
        )
        return student if sids is None else self.grounded(student, sids)

    def grounded(self, student: Retriever, sids: Tensor, taught: int = 0) -> Retriever:
        """With its SID rows started as `model.sid_start` says; see `ground_sids`."""
        if self.config.model.sid_start == "documents":
            # An item without text has its id in the place of one.
            texts = [
                "" if text == id_ else text for id_, text in self.collection.taught_texts.items()
            ]
            ground_sids(student, texts, sids, taught)
        return student

    def context(self, config: Config, student: Retriever, sids: Tensor | None = None) -> Context:
        """What a method is given. `config` is the method's own."""
        corpus, passages = self.collection.by_passage, self.collection.taught_texts
        row_of = {id_: row for row, id_ in enumerate(passages)}
        questions = [
            Question(
                corpus.queries[id_], row_of[corpus.relevant(id_)[0]], corpus.answers.get(id_, ())
            )
            for id_ in self.splits.train
        ]
        material = self.prose.prompts, list(passages.values()), questions
        pool = self.given_prompts or _pool(config, *material)
        room = int(min(self.teacher.context_tokens, sys.maxsize)) - config.speak.max_tokens
        prompts = [ids[-room:] for ids in encode_prompts(self.template.tokenizer, pool)]
        parts = student.model, self.teacher, student.template.tokenizer, prompts
        return Context(config, *parts, *material, sids)

    def checksums(self) -> dict[str, str]:
        """Of contents, so that a file may move but not change under a finished run."""
        contents = {
            "documents": self.corpus.documents,
            "queries": [self.corpus.queries, self.corpus.judgments, asdict(self.splits)],
            "pseudo_queries": self.collection.given_pseudo_queries,
            "prose": asdict(self.prose),
        }
        if self.collection.is_cut:
            contents["passages"] = self.collection.texts
        if self.given_prompts:
            contents["prompts"] = list(map(asdict, self.given_prompts))
        if self.given_rows is not None:
            contents["SIDs or embeddings"] = hashlib.sha256(self.given_rows.tobytes()).hexdigest()
        sums = {name: checksum(content) for name, content in contents.items()}
        return sums | model_checksums(self.teacher, self.template.tokenizer)


def _pool(config: Config, prose: str, passages: list[str], asked: list[Question]) -> list[Prompt]:
    if config.recommends:  # a history is no question, and an item may have no text
        passages, asked = paragraphs(prose), []
    sizes = config.speak.pool_size, config.speak.prompt_words
    pool = build_pool(prose, passages, [question.text for question in asked], *sizes, config.seed)
    if every := config.speak.passage_every:
        longer = passage_prompts(prose, passages, asked, config.seed)
        pool[::every] = islice(longer, len(pool[::every]))
    return pool


def read_given_rows(settings: SidSettings, documents: list[str]) -> np.ndarray | None:
    if settings.file:
        return read_sids(settings.file, documents)
    return read_embeddings(settings.embeddings, documents) if settings.embeddings else None


def read_task(config: Config) -> tuple[Collection, Config]:
    """The config comes back with any index that lies beside the histories as its `sids.file`."""
    if not config.recommends:
        return read_collection(config.data, config.pseudo_queries, config.sids), config
    interactions = read_interactions(config.data, config.recommend, config.sids)
    collection = leave_one_out(interactions, config.data, config.recommend)
    return collection, with_overrides(config, {"sids.file": interactions.index})


def read_inputs(config: Config) -> Inputs:
    choose_device(config.device)
    collection, config = read_task(config)
    given = read_given_rows(config.sids, list(collection.corpus.documents))
    sized = config.model_copy(update={"sids": fit_sid_space(collection, config.sids, given)})
    return inputs_for(sized, collection, given)


def inputs_for(
    config: Config, collection: Collection, given_rows: np.ndarray | None = None
) -> Inputs:
    prose = load_prose(config.language_text, config.language)
    prompts = read_pool(config.language.prompts) if config.language.prompts else []
    teacher, tokenizer = open_original(config)
    template = make_template(tokenizer, config.model.query_template, chat=config.model.chat)
    if config.recommends:
        template = make_template(tokenizer, HISTORY_TEMPLATE, chat=False)

    settings = config.evaluation
    size, tuning = settings.block_tokens, "The tuning text (language.tuning_articles)"
    cuts = {
        "test": (
            prose.test,
            settings.blocks,
            size,
            config.language.drift_text or "test.txt of language.text",
        ),
        "validation": (prose.tuning, settings.side_blocks, size, tuning),
        "other_text": (prose.other, settings.side_blocks, size, "language.other_text"),
        "probe": (prose.tuning, settings.probe_blocks, settings.probe_tokens, tuning),
    }
    texts = {name: DriftText(teacher, cut_blocks(tokenizer, *cut)) for name, cut in cuts.items()}
    inputs = Inputs(config, collection, given_rows, prompts, prose, teacher, template, texts)
    _check_lengths(inputs)
    return inputs


def _check_lengths(inputs: Inputs) -> None:
    """Nothing is cut short, so whatever outgrows the model's context is refused."""
    limit = inputs.teacher.context_tokens
    settings = inputs.config.evaluation
    if max(settings.block_tokens, settings.probe_tokens) > limit:
        raise UserError(
            f"The model reads at most {limit} tokens. Lower evaluation.block_tokens and "
            "evaluation.probe_tokens to that."
        )
    (_check_histories if inputs.config.recommends else _check_queries)(inputs, limit)
    room = limit - inputs.config.speak.max_tokens
    for number, ids in enumerate(
        encode_prompts(inputs.template.tokenizer, inputs.given_prompts), 1
    ):
        if len(ids) > room:
            raise UserError(
                f"language.prompts: prompt {number} takes {len(ids)} tokens; the model has room "
                f"for {room}. Cut it."
            )


def _check_queries(inputs: Inputs, limit: float) -> None:
    room = limit - inputs.config.sids.levels
    corpus, given = inputs.corpus, inputs.collection.given_pseudo_queries
    named = [
        (f"{corpus.places.get(('query', id_), 'data.source')}: the query {id_!r}", text)
        for id_, text in corpus.queries.items()
    ]
    named += [(f"pseudo_queries.file: a query of {id_!r}", text) for text, id_ in given]
    for name, text in named:
        could_overflow = len((inputs.template.text + text).encode()) > room  # a token has a byte
        if could_overflow and (length := len(inputs.template.encode(text))) > room:
            raise UserError(f"{name} takes {length} tokens; the model has room for {room}. Cut it.")


def _check_histories(inputs: Inputs, limit: float) -> None:
    config, markup = inputs.config, len(inputs.template.encode("")) + 1  # and a user's token
    if (most := (limit - markup) / config.sids.levels - 1) < config.recommend.history_items:
        raise UserError(
            f"recommend.history_items: the model has room for {int(most)} items. Lower it to that."
        )
