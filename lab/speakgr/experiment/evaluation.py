"""Measure a ranker or a model, and write what was found into its folder."""

import gc
import logging
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import torch

from speakgr.experiment.guiding import choose_weight
from speakgr.experiment.inputs import Inputs
from speakgr.experiment.not_found import RerankerScores, chat_depth, measure_chat
from speakgr.experiment.snapshots import speak
from speakgr.measure.comparison import measure_mechanism
from speakgr.measure.intervals import mean_interval
from speakgr.measure.retrieval import own_documents, summarise, trec_run
from speakgr.model import Retriever, SidModel, speak_loss
from speakgr.runs.folder import (
    CHECKPOINT_FILE,
    MEASURES_FILE,
    MECHANISM_FILE,
    SAMPLES_FILE,
    RunFolder,
)
from speakgr.runs.models import open_model
from speakgr.runs.publishing import publish_model
from speakgr.runs.results import UNTRAINED, empty_row
from speakgr.runs.search import MatchesByQuery, Search, by_document, ranking
from speakgr.stored import RANKING, read_removed
from speakgr.utils.files import write_json, write_text
from speakgr.utils.processes import on_first

RankedIds = Sequence[list[str]]  # for each held-out query, documents, best first
log = logging.getLogger(__name__)


class Evaluation:
    """Gathers the metrics of one row. `save` writes them, which marks the row as finished."""

    def __init__(self, inputs: Inputs, folder: Path) -> None:
        log.info("Measuring %s.", folder.name)
        self.inputs = inputs
        self.folder = folder
        self.row = empty_row(folder.name)
        self.items: dict[str, list[float]] = {}  # by test query or block, for paired comparisons
        held_out = inputs.collection.scored.held_out
        self.queries = [inputs.collection.corpus.queries[query] for query in held_out]
        self.own = own_documents(inputs.collection.corpus, held_out)

    def add_ranking(
        self, found: RankedIds, reranked: RankedIds = (), guided: RankedIds = ()
    ) -> None:
        """Score the rankings of the held-out queries, and write the test's as a TREC file.

        `reranked` holds the same rankings after reranking by query likelihood, if that was done.
        `guided` holds those of the guided search, if the run has one.
        """
        splits = self.inputs.collection.scored
        self.row["queries"] = {"validation": len(splits.validation), "test": len(splits.test)}
        score = partial(self.inputs.task.score, splits.held_out)
        scores = score(found)
        if reranked:
            scores["reread_mrr@10"] = score(reranked)["mrr@10"]
        if guided:
            scores["guided_mrr@10"] = score(guided)["mrr@10"]
        first_test = len(splits.validation)
        if splits.test:
            self.items |= {name: values[first_test:] for name, values in scores.items()}
            self.row |= summarise(self.items)
        if splits.validation:
            validation = {name: values[:first_test] for name, values in scores.items()}
            self.row["validation"] |= summarise(validation)
        rankings = dict(zip(splits.held_out, found, strict=True))
        trec = trec_run(rankings, splits.test, self.folder.name)
        on_first(write_text, self.folder / RANKING, trec)

    def add_ranker(self, search: Search, name: str) -> None:
        """Score a baseline's rankings. If the run reranks, the base model does so here."""
        inputs = self.inputs
        if not inputs.task.has_text_queries:
            held_out = inputs.collection.scored.held_out
            self.add_ranking(on_first(inputs.task.rank, search, name, held_out))
            return
        blind = search.for_scoring()
        found = on_first(blind.passages, name, self.queries, own=self.own)
        scores = self._reread(blind, Retriever(inputs.teacher, inputs.template), found)
        self.add_ranking(_rankings(found), _reranked(scores, found))

    def add_search(self, search: Search, retriever: Retriever) -> None:
        """Search with the model for each held-out query, and score the rankings.

        The row's metrics are those of the model alone, but for `guided_mrr@10`.
        """
        task = self.inputs.task
        splits = task.collection.scored
        queries = self.queries
        blind = search.for_scoring()
        weight = None
        guided: MatchesByQuery = []
        if search.config.search.guided and task.has_text_queries:
            candidates = blind.candidates(retriever, queries, own=self.own)
            generated = [one.generated for one in candidates]
            found = [one.beams for one in candidates]
            weight = self.row["search_weight"] = choose_weight(task, candidates)
            guided = [one.guided(weight) for one in candidates]
        else:
            generated = blind.generate(task.adapt(retriever, search.sids), queries, own=self.own)
            found = blind.rerank(queries, generated)
        if search.reranks and splits.test:
            tests = _rankings(generated[len(splits.validation) :])
            self.row["unreranked"] = summarise(task.score(splits.test, tests))
        if retriever.model.vocabulary.switch:  # it has a search token, so it converses
            depth = chat_depth(search)
            scores = blind.reread(retriever, queries, found, depth)
            in_chat = blind.reread(retriever, queries, guided, depth) if guided else scores
            self.row["chat"] = measure_chat(search, retriever, in_chat, weight)
        else:
            scores = self._reread(blind, retriever, found)
        self.add_ranking(_rankings(found), _reranked(scores, found), _rankings(guided))

    def _reread(
        self, search: Search, reader: Retriever, found: MatchesByQuery
    ) -> list[RerankerScores]:
        """Return the reranker scores of each query's first documents, or none if it is off."""
        depth = search.config.evaluation.reread
        if not (depth and self.inputs.task.has_text_queries):
            return []
        documents = [by_document(matches) for matches in found]
        return search.reread(reader, self.queries, documents, depth)

    def add_drift(self, model: SidModel) -> None:
        """Measure the model's drift from the teacher, on the test and validation texts."""
        texts = self.inputs.drift_texts
        drift = texts["test"].measure(model)
        self.items["fkl"] = drift.block_fkl
        self.row |= drift.figures()
        self.row["intervals"]["fkl"] = mean_interval(drift.block_fkl)
        self.row["validation"] |= texts["validation"].measure(model).figures()

    def add_language(self, model: SidModel) -> None:
        """Measure the model's drift on every kind of text, and write samples of its own."""
        self.add_drift(model)
        self.row["other_text"] = self.inputs.drift_texts["other_text"].measure(model).figures()
        if self.inputs.config.evaluation.chat_prompts:
            replies = self.inputs.chat_replies
            with torch.no_grad():
                total = float(speak_loss(model, self.inputs.teacher, replies))
            self.row["chat_fkl"] = total / sum(len(reply.sample) for reply in replies)
        on_first(write_json, self.folder / SAMPLES_FILE, speak(self.inputs, model))

    def add_mechanism(self, model: SidModel) -> None:
        """Record how the model's outputs and layers differ from the teacher's on the test text."""
        blocks = torch.tensor(self.inputs.drift_texts["test"].blocks)
        found = measure_mechanism(self.inputs.teacher, model, blocks)
        on_first(write_json, self.folder / MECHANISM_FILE, found)

    def save(self) -> None:
        """Write `measures.json`, which also lists the documents that had been removed by then."""
        removed = sorted(read_removed(self.folder.parent))
        measures = {"row": self.row, "items": self.items, "removed": removed}
        on_first(write_json, self.folder / MEASURES_FILE, measures)


def _rankings(found: MatchesByQuery) -> RankedIds:
    """Return the ids of each query's first documents."""
    return [ranking(matches) for matches in found]


def _reranked(scores: list[RerankerScores], found: MatchesByQuery) -> RankedIds:
    """Return rankings in which the reranked passages come first, or none without `scores`."""
    return [ranking(chain(first, rest)) for first, rest in zip(scores, found, strict=False)]


def measure_baseline(inputs: Inputs, search: Search, folder: Path) -> None:
    """Measure what `folder` is named after: the base model, the untrained student, or a ranker."""
    evaluation = Evaluation(inputs, folder)
    if folder.name == "base":
        evaluation.add_language(inputs.teacher)
    elif folder.name == UNTRAINED:
        student = inputs.new_student(sids=search.sids)
        with student.model.keeping_casts():
            evaluation.add_search(search, student)
            evaluation.add_drift(student.model)
    else:
        evaluation.add_ranker(search, folder.name)
    evaluation.save()


def measure_method(inputs: Inputs, search: Search, folder: Path) -> None:
    """Measure a trained method. Every metric comes from the saved model, as a user loads it."""
    evaluation = Evaluation(inputs, folder)
    on_first((folder / CHECKPOINT_FILE).unlink, missing_ok=True)
    gc.collect()  # the trained model and its optimiser make way for the loaded one
    retriever = open_model(folder, inputs.config)
    with retriever.model.keeping_casts():
        evaluation.add_search(search, retriever)
        evaluation.add_language(retriever.model)
        if inputs.config.evaluation.mechanism:
            evaluation.add_mechanism(retriever.model)
    history = RunFolder(folder.parent).history(folder.name)
    merged = [bool(record["merged"]) for record in history if "merged" in record]
    evaluation.row |= {
        "train_seconds": sum(record["seconds"] for record in history),
        "peak_memory_mb": max(record["peak_memory_mb"] for record in history),
        "steps": len(history),
        "merges": sum(merged) if merged else None,
    }
    if inputs.task.has_text_queries:
        on_first(publish_model, folder, inputs.config, evaluation.row)
    evaluation.save()
