"""Measure a ranker or a model, and write what was found into its folder."""

import gc
import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from speakgr import runs
from speakgr.experiment.inputs import Inputs
from speakgr.experiment.not_found import measure_chat
from speakgr.experiment.snapshots import speak
from speakgr.measure.intervals import mean_interval
from speakgr.measure.retrieval import own_documents, summarise
from speakgr.model import Retriever, SidModel, speak_loss
from speakgr.runs.models import open_model
from speakgr.runs.publishing import publish_model
from speakgr.runs.results import empty_row
from speakgr.search import Match, Search, by_document, ranking
from speakgr.stored import read_removed, write_ranking
from speakgr.utils import processes
from speakgr.utils.files import write_json

Found = Sequence[list[str]]  # for each held-out query, documents, best first
log = logging.getLogger(__name__)


class Evaluation:
    """The figures of one row. `save` writes them, which marks the row as finished."""

    def __init__(self, inputs: Inputs, folder: Path) -> None:
        log.info("Measuring %s.", folder.name)
        self.inputs = inputs
        self.splits = inputs.splits
        self.folder = folder
        self.row = empty_row(folder.name)
        self.items: dict[str, list[float]] = {}  # by test query or block, for paired comparisons

    def add_ranking(self, found: Found) -> None:
        test, validation = self._score(found)
        self.items |= test
        self.row |= summarise(test)
        if self.splits.validation:
            self.row["validation"] |= summarise(validation)
        rankings = dict(zip(self.splits.held_out, found, strict=True))
        processes.on_first(write_ranking, self.folder, self.inputs.collection, rankings)

    def add_search(self, search: Search, retriever: Retriever) -> None:
        collection = self.inputs.collection
        queries = collection.held_out_texts
        own = own_documents(collection.corpus, self.splits.held_out)
        generated = search.generate(
            self.inputs.task.adapt(retriever, search.sids), queries, own=own
        )
        found = search.rerank(queries, generated)
        self.add_ranking(list(map(ranking, found)))
        if search.reranks:
            test, _ = self._score(list(map(ranking, generated)))
            self.row["unreranked"] = summarise(test)
        if retriever.model.vocabulary.switch:
            gains, self.row["chat"] = measure_chat(search, retriever, found)
            self._add_rereading(gains, found)
        elif (depth := search.config.evaluation.reread) and self.inputs.task.has_text_queries:
            best = list(map(by_document, found))
            self._add_rereading(search.reread(retriever, queries, best, depth), found)

    def _add_rereading(self, gains: list[dict[Match, float]], found: list[list[Match]]) -> None:
        reread = [ranking([*first, *rest]) for first, rest in zip(gains, found, strict=True)]
        for row, scores in zip(
            [self.row, self.row["validation"]], self._score(reread), strict=True
        ):
            if scores["mrr@10"]:
                summary = summarise({"reread_mrr@10": scores["mrr@10"]})
                row["intervals"] |= summary.pop("intervals")
                row |= summary

    def _score(self, found: Found) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
        """Each measure for each test query, and for each validation query."""
        score = self.inputs.task.score
        first_test = len(self.splits.validation)
        return (
            score(self.splits.test, found[first_test:]),
            score(self.splits.validation, found[:first_test]),
        )

    def add_language(self, model: SidModel) -> None:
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
        processes.on_first(write_json, self.folder / runs.SAMPLES_FILE, speak(self.inputs, model))

    def save(self) -> None:
        removed = sorted(read_removed(self.folder.parent))
        measures = {"row": self.row, "items": self.items, "removed": removed}
        processes.on_first(write_json, self.folder / runs.MEASURES_FILE, measures)


def measure_baseline(inputs: Inputs, search: Search, folder: Path) -> None:
    evaluation = Evaluation(inputs, folder)
    if folder.name == "base":
        evaluation.add_language(inputs.teacher)
    else:
        queries = evaluation.splits.held_out
        evaluation.add_ranking(processes.on_first(inputs.task.rank, search, folder.name, queries))
    evaluation.save()


def measure_method(inputs: Inputs, search: Search, folder: Path) -> None:
    """Every figure comes from the saved model, as a user would load it."""
    evaluation = Evaluation(inputs, folder)
    processes.on_first((folder / runs.CHECKPOINT_FILE).unlink, missing_ok=True)
    gc.collect()  # the trained model and its optimiser make way for the loaded one
    retriever = open_model(folder, inputs.config)
    with torch.autocast(retriever.model.device.type, enabled=False):  # keeps the weights' casts
        evaluation.add_search(search, retriever)
        evaluation.add_language(retriever.model)
    history = runs.Run(folder.parent).history(folder.name)
    merged = [bool(record["merged"]) for record in history if "merged" in record]
    evaluation.row |= {
        "train_seconds": sum(record["seconds"] for record in history),
        "peak_memory_mb": max(record["peak_memory_mb"] for record in history),
        "steps": len(history),
        "merges": sum(merged) if merged else None,
    }
    if inputs.task.has_text_queries:
        processes.on_first(publish_model, folder, inputs.config, evaluation.row)
    evaluation.save()
