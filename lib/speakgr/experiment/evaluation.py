"""Measure a ranker or a model, and write what was found into its folder."""

import gc
import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import torch

from speakgr import runs
from speakgr.experiment.inputs import Inputs
from speakgr.experiment.not_found import measure_chat
from speakgr.experiment.snapshots import speak
from speakgr.measure.intervals import mean_interval
from speakgr.measure.rankers import (
    own_documents,
    rank_bm25,
    rank_by_prefix,
    rank_dense,
    rank_hits,
    rank_markov,
    rank_popular,
    rerank_hits,
)
from speakgr.measure.rereading import CHAT_DEPTH, reread_hits
from speakgr.measure.retrieval import former_trec_id, summarise, trec_id
from speakgr.model import Retriever, SidModel, speak_loss
from speakgr.runs.indexing import Index
from speakgr.runs.models import open_model
from speakgr.runs.publishing import publish_model
from speakgr.runs.results import empty_row
from speakgr.stored import RANKING, write_ranking
from speakgr.utils import processes
from speakgr.utils.files import read_lines, write_json

log = logging.getLogger(__name__)


class Evaluation:
    """The figures of one row. `save` writes them, which marks the row as finished."""

    def __init__(self, inputs: Inputs, folder: Path) -> None:
        self.inputs, self.folder = inputs, folder
        self.row = empty_row(folder.name)
        self.items: dict[str, list[float]] = {}  # by test query or block, for paired comparisons

    def add_ranking(self, found: Sequence[list[str]]) -> None:
        """found: for each held-out query, documents, best first."""
        splits = self.inputs.splits
        rankings = dict(zip(splits.held_out, found, strict=True))
        per_query = self.inputs.score_rankings(rankings, splits.test)
        self.items |= per_query
        self.row |= summarise(per_query)
        if splits.validation:
            validation = self.inputs.score_rankings(rankings, splits.validation)
            self.row["validation"] |= summarise(validation)
        processes.on_first(write_ranking, self.folder, self.inputs.collection, rankings)

    def add_search(self, retriever: Retriever, index: Index) -> None:
        inputs, splits = self.inputs, self.inputs.splits
        hits = inputs.search(retriever, index.sids, splits.held_out)
        self.add_ranking(rank_hits(hits, inputs.collection.owners))
        if inputs.config.sids.collisions == "rerank" and not inputs.config.recommends:
            tests = rerank_hits(hits, index.documents, index.queries)[len(splits.validation) :]
            self.row["reranked"] = summarise(inputs.score(tests, splits.test))
        depth = inputs.config.evaluation.reread or CHAT_DEPTH * retriever.model.vocabulary.switch
        if depth and not inputs.config.recommends:
            gains = reread_hits(
                retriever, inputs.collection, inputs.collection.held_out_texts, hits, depth
            )
            self._add_rereading(gains, rank_hits(hits, inputs.collection.owners))
            if retriever.model.vocabulary.switch:
                self.row["chat"] = measure_chat(inputs, retriever, index.sids, gains, depth)

    def _add_rereading(self, gains: Sequence[dict[str, float]], own: Sequence[list[str]]) -> None:
        splits = self.inputs.splits
        found = ([*dict.fromkeys([*first, *ids])] for first, ids in zip(gains, own, strict=True))
        rankings = dict(zip(splits.held_out, found, strict=True))
        for row, queries in [(self.row, splits.test), (self.row["validation"], splits.validation)]:
            if queries:
                scores = self.inputs.score_rankings(rankings, queries)["mrr@10"]
                row["reread_mrr@10"] = fmean(scores)
                row["intervals"]["reread_mrr@10"] = mean_interval(scores)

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
        processes.on_first(write_json, self.folder / "samples.json", speak(self.inputs, model))

    def save(self) -> None:
        measures = {"row": self.row, "items": self.items}
        processes.on_first(write_json, self.folder / runs.MEASURES_FILE, measures)


def note_own_documents(inputs: Inputs, folder: Path) -> None:
    """Say which queries are documents, and which finished rows let them find themselves."""
    own = [id_ for id_ in own_documents(inputs.corpus, inputs.splits.test) if id_]
    if not own:
        return
    log.info("%d test queries are also documents. No ranking holds a query's own.", len(own))
    found = {f"{spell(id_)} Q0 {spell(id_)}" for id_ in own for spell in (trec_id, former_trec_id)}
    for path in sorted(folder.glob(f"*/{RANKING}")):
        measures = path.with_name(runs.MEASURES_FILE)
        if measures.exists() and found & {line.rsplit(" ", 3)[0] for _, line in read_lines(path)}:
            log.warning(
                "%s counts queries' own documents as results, which lowers its figures. Delete it, "
                "and give the same command to measure again.",
                measures,
            )


def measure_baseline(inputs: Inputs, index: Index, folder: Path) -> None:
    log.info("Measuring %s.", folder.name)
    evaluation = Evaluation(inputs, folder)
    if folder.name == "base":
        evaluation.add_language(inputs.teacher)
    else:
        evaluation.add_ranking(processes.on_first(_rank_without_model, inputs, index, folder.name))
    evaluation.save()


def _rank_without_model(inputs: Inputs, index: Index, name: str) -> list[list[str]]:
    collection, queries = inputs.collection, inputs.collection.held_out_texts
    own = own_documents(inputs.corpus, inputs.splits.held_out)
    if name == "bm25":
        return rank_bm25(inputs.corpus.documents, queries, own)
    if name == "dense":
        return rank_dense(index.documents, collection.owners, index.queries, own)
    if name == "popular":
        return rank_popular(collection, queries)
    if name == "markov":
        return rank_markov(collection, queries)
    return rank_by_prefix(collection, index.sids, queries)


def measure_method(inputs: Inputs, index: Index, folder: Path) -> None:
    """Every figure comes from the saved model, as a user would load it."""
    log.info("Measuring %s.", folder.name)
    processes.on_first((folder / runs.CHECKPOINT_FILE).unlink, missing_ok=True)
    gc.collect()  # the trained model and its optimiser make way for the loaded one
    retriever = open_model(folder, inputs.config)
    evaluation = Evaluation(inputs, folder)
    with torch.autocast(retriever.model.device.type, enabled=False):  # keeps the weights' casts
        evaluation.add_search(retriever, index)
        evaluation.add_language(retriever.model)
    history = runs.read_history(folder)
    evaluation.row |= {
        "train_seconds": sum(record["seconds"] for record in history),
        "peak_memory_mb": max(record["peak_memory_mb"] for record in history),
        "steps": len(history),
    }
    if not inputs.config.recommends:
        processes.on_first(publish_model, folder, inputs.config, evaluation.row)
    evaluation.save()
