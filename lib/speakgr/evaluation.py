"""Measure a ranker or a model, and write what was found into its folder."""

from collections.abc import Sequence
from pathlib import Path

from speakgr.decoding import build_trie
from speakgr.files import write_json, write_text
from speakgr.indexing import Index
from speakgr.inputs import Inputs
from speakgr.measure.intervals import mean_interval
from speakgr.measure.rankers import rank_hits, rerank_hits
from speakgr.measure.retrieval import Rankings, score_queries, summarise, trec_run
from speakgr.model import SidModel
from speakgr.results import empty_row
from speakgr.retriever import Retriever
from speakgr.runs import MEASURES_FILE
from speakgr.snapshots import speak


class Evaluation:
    """The figures of one row. `save` writes them, which marks the row as finished."""

    def __init__(self, inputs: Inputs, folder: Path) -> None:
        self.inputs, self.folder = inputs, folder
        self.row = empty_row(folder.name)
        self.items: dict[str, list[float]] = {}  # by test query or block, for paired comparisons

    def add_ranking(self, rows: Sequence[list[int]]) -> None:
        """rows: for each held-out query, rows of the document table, best first."""
        rankings, splits = self._by_id(rows), self.inputs.splits
        judgments = self.inputs.corpus.judgments
        per_query = score_queries(rankings, judgments, splits.test)
        self.items |= per_query
        self.row |= summarise(per_query)
        if splits.validation:
            self.row["validation"] |= summarise(
                score_queries(rankings, judgments, splits.validation)
            )
        write_text(self.folder / "ranking.trec", trec_run(rankings, splits.test, self.folder.name))

    def add_search(self, retriever: Retriever, index: Index) -> None:
        inputs, config = self.inputs, self.inputs.config
        trie = build_trie(index.sids.to(retriever.model.device))
        beams, batch_size = config.evaluation.beams, config.evaluation.batch_size
        hits = retriever.search(inputs.held_out_texts, trie, beams, batch_size)
        self.add_ranking(rank_hits(hits))
        if config.sids.collisions == "rerank":
            rankings = self._by_id(rerank_hits(hits, index.documents, index.queries))
            per_query = score_queries(rankings, inputs.corpus.judgments, inputs.splits.test)
            self.row["reranked"] = summarise(per_query)

    def add_language(self, model: SidModel) -> None:
        texts = self.inputs.drift_texts
        drift = texts["test"].measure(model)
        self.items["fkl"] = drift.block_fkl
        self.row |= drift.figures()
        self.row["intervals"]["fkl"] = mean_interval(drift.block_fkl)
        self.row["validation"] |= texts["validation"].measure(model).figures()
        self.row["other_text"] = texts["other_text"].measure(model).figures()
        write_json(self.folder / "samples.json", speak(self.inputs, model))

    def save(self) -> None:
        write_json(self.folder / MEASURES_FILE, {"row": self.row, "items": self.items})

    def _by_id(self, rows: Sequence[list[int]]) -> Rankings:
        ids = list(self.inputs.corpus.documents)
        pairs = zip(self.inputs.splits.held_out, rows, strict=True)
        return {query: [ids[row] for row in ranking] for query, ranking in pairs}
