"""Measure a ranker or a model, and write what was found into its folder."""

import gc
import logging
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import torch

from speakgr.experiment.inputs import Inputs
from speakgr.experiment.not_found import RerankerScores, measure_chat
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
from speakgr.runs.results import empty_row
from speakgr.runs.search import Search, by_document, ranking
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

    def add_ranking(self, found: RankedIds, reranked: RankedIds = ()) -> None:
        """Score the rankings of the held-out queries, and write the test's as a TREC file.

        `reranked` holds the same rankings after reranking by query likelihood, if that was done.
        """
        splits = self.inputs.collection.scored
        self.row["queries"] = {"validation": len(splits.validation), "test": len(splits.test)}
        score = partial(self.inputs.task.score, splits.held_out)
        scores = score(found)
        if reranked:
            scores["reread_mrr@10"] = score(reranked)["mrr@10"]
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

    def add_search(self, search: Search, retriever: Retriever) -> None:
        """Search with the model for each held-out query, and score the rankings."""
        task = self.inputs.task
        splits = task.collection.scored
        queries = [task.collection.corpus.queries[query] for query in splits.held_out]
        own = own_documents(task.collection.corpus, splits.held_out)
        blind = search.for_scoring()
        generated = blind.generate(task.adapt(retriever, search.sids), queries, own=own)
        found = blind.rerank(queries, generated)
        if search.reranks and splits.test:
            tests = [ranking(matches) for matches in generated[len(splits.validation) :]]
            self.row["unreranked"] = summarise(task.score(splits.test, tests))
        scores: list[RerankerScores] = []
        depth = search.config.evaluation.reread
        if retriever.model.vocabulary.switch:  # it has a search token, so it converses
            scores, self.row["chat"] = measure_chat(search, retriever, found)
        elif depth and task.has_text_queries:
            documents = [by_document(matches) for matches in found]
            scores = blind.reread(retriever, queries, documents, depth)
        # The reranked passages come first, and then the rest. Without reranking, the list is empty.
        reranked = [ranking(chain(first, rest)) for first, rest in zip(scores, found, strict=False)]
        self.add_ranking([ranking(matches) for matches in found], reranked)

    def add_language(self, model: SidModel) -> None:
        """Measure the model's drift from the teacher, and write samples of its text."""
        texts = self.inputs.drift_texts
        drift = texts["test"].measure(model)
        self.items["fkl"] = drift.block_fkl
        self.row |= drift.figures()
        self.row["intervals"]["fkl"] = mean_interval(drift.block_fkl)
        self.row["validation"] |= texts["validation"].measure(model).figures()
        self.row["other_text"] = texts["other_text"].measure(model).figures()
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


def measure_baseline(inputs: Inputs, search: Search, folder: Path) -> None:
    """Measure the baseline that `folder` is named after: the base model, or a ranker."""
    evaluation = Evaluation(inputs, folder)
    if folder.name == "base":
        evaluation.add_language(inputs.teacher)
    else:
        queries = inputs.collection.scored.held_out
        evaluation.add_ranking(on_first(inputs.task.rank, search, folder.name, queries))
    evaluation.save()


def measure_method(inputs: Inputs, search: Search, folder: Path) -> None:
    """Measure a trained method. Every metric comes from the saved model, as a user loads it."""
    evaluation = Evaluation(inputs, folder)
    on_first((folder / CHECKPOINT_FILE).unlink, missing_ok=True)
    gc.collect()  # the trained model and its optimiser make way for the loaded one
    retriever = open_model(folder, inputs.config)
    with torch.autocast(retriever.model.device.type, enabled=False):  # keeps the weights' casts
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
