"""A run folder as the notebooks see it: the reader's own, or one of our recorded ones."""

import math
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from speakgr import runs
from speakgr.config import Config
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.sources import load_corpus
from speakgr.errors import UserError
from speakgr.report.plots import method_colours
from speakgr.runs.folder import (
    ANSWERS_FILE,
    BENCHMARKS_FILE,
    RECORDED_FOLDER,
    SAMPLES_FILE,
    SIDS_FILE,
    SPLITS_FILE,
    Row,
    RunFolder,
)
from speakgr.runs.opened import model_name
from speakgr.runs.results import BASELINES, main_rate
from speakgr.stored import DOCUMENTS, read_removed, read_stored
from speakgr.tables import MECHANISM

if TYPE_CHECKING:
    from speakgr.course.recorder import Recorder

SHOWN_QUERIES = 12
ITEMS = 100  # of each benchmark


def benchmark_files(config: Config) -> list[str]:
    """The sample goes with the sample's own benchmarks, and other data with the default ones."""
    return ["sample"] if config.data.source == "sample" or config.model.name == "tiny" else []


def hide_progress_bars() -> None:
    """Those that transformers shows each time it loads or saves a model."""
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()


def _stacked(tables: dict[Any, Any], *names: str) -> pd.DataFrame:
    """The tables one under another. `names` are for their keys, and then for a row's number."""
    return pd.concat(
        map(pd.DataFrame, tables.values()), keys=list(tables), names=names
    ).reset_index()


class Run(RunFolder):
    """Shows `methods` alone. `title` says whose figures these are, wherever they are shown."""

    def __init__(self, folder: Path, title: str, methods: list[str], live: bool = False) -> None:
        super().__init__(folder)
        self.title = title
        self.methods = methods
        self.live = live  # has weights, and so can answer what was not recorded
        self._recorders: dict[frozenset[str], Recorder] = {}  # by the documents that they lack

    def __repr__(self) -> str:
        model = model_name(self.config.model.name)
        data = Path(self.config.data.source).name
        if self.task == "correction":
            return f"{self.title}: {model}, {data}"
        things = "items" if self.config.recommends else "documents"
        recipe = f"{self.title}: {model}, {len(self.sids)} {things} ({data})"
        if rates := [main_rate(self.settings(method)) for method in self.methods]:
            recipe += f", learning rate {min(rates):g}"
            recipe += f" to {max(rates):g}" if max(rates) > min(rates) else ""
        return recipe

    @property
    def colours(self) -> dict[str, str]:
        return method_colours(["base", *self.methods])

    @property
    def rows(self) -> dict[str, Row]:
        rows = super().rows
        names = [*BASELINES.get(self.task, ["base"]), *self.methods]
        return {name: rows[name] for name in names if name in rows}

    def table(self) -> pd.DataFrame:
        """The test table of `open_run`, for the baselines and these methods."""
        table = runs.open_run(self.folder).table().set_index("method")
        return table.loc[list(self.rows)].reset_index()

    def curves(self) -> pd.DataFrame:
        """A row for each method and step, with the figures of that step's snapshot."""
        has_snapshots = self.config.evaluation.snapshots and self.task != "correction"
        records = []
        for method in self.methods:
            snapshots = self.snapshots(method) if has_snapshots else {}
            for record in self.history(method):
                records.append({"method": method} | record | snapshots.get(record["step"], {}))
        return pd.DataFrame(records).drop(
            columns=["snapshot", "samples", "passage"], errors="ignore"
        )

    def mechanism(self) -> pd.DataFrame:
        """A row for each method: its excess loss on test text, split in two, and what it shares."""
        for method in self.methods:
            self.recorded("mechanism", method)
        table = self.table().reindex(columns=["method", *MECHANISM])
        return table[table["method"].isin(self.methods)]

    def layers(self) -> pd.DataFrame:
        """A row for each method, choice of `positions` and `layer`: `drift` (1 − cosine), `cka`,
        and the `longest` state's norm in the teacher and in the student."""
        columns = {
            (method, positions): own
            for method in self.methods
            for positions, own in self.recorded("mechanism", method)["layers"].items()
        }
        return _stacked(columns, "method", "positions", "layer")

    def positions(self, layer: int) -> pd.DataFrame:
        """A row for each method and each first `position` of a block: `drift`, `teacher_norm`."""
        columns = {}
        for method in self.methods:
            by_layer = self.recorded("mechanism", method)["by_position"]
            columns[method] = {key: values[layer] for key, values in by_layer.items()}
        return _stacked(columns, "method", "position")

    def spectrum(self) -> pd.DataFrame:
        """A row for each method and band of directions: its `energy`, `change` and `effect`."""
        return _stacked({m: self.recorded("spectrum", m) for m in self.methods}, "method", "band")

    @cached_property
    def answers(self) -> list[Row]:
        """The rows of `speakgr answers`, scored now if need be; none if there are no answers."""
        if not self.live:
            return self._own(self.read(ANSWERS_FILE)["rows"])
        if not self.corpus.answers.keys() & set(self.read(SPLITS_FILE)["test"]):
            return []
        from speakgr.exam import measure_answers

        return self._own(measure_answers(self.folder, self.methods, self.config.device))

    @cached_property
    def benchmarks(self) -> dict[str, Any]:
        """What `speakgr benchmarks` writes, scored now if need be."""
        if not self.live:
            board = self.read(BENCHMARKS_FILE)
        else:
            from speakgr.benchmarking import measure_benchmarks

            files = benchmark_files(self.config)
            board = measure_benchmarks(self.folder, files, self.methods, ITEMS, self.config.device)
        return board | {"rows": self._own(board["rows"])}

    def _own(self, rows: list[Row]) -> list[Row]:
        return [row for row in rows if row["method"] in ["base", *self.methods]]

    @property
    def removed(self) -> frozenset[str]:
        """The ids of the removed documents. All that follows is read afresh, and lacks them."""
        return frozenset(read_removed(self.folder))

    @property
    def sids(self) -> dict[str, list[str]]:
        return self.read(SIDS_FILE)

    @property
    def corpus(self) -> Corpus:
        """Each passage is a document. An exported run holds no text, so it reads its source."""
        if self.has(DOCUMENTS):
            return read_stored(self.folder).by_passage
        return load_corpus(self.config.data.source)

    @property
    def shown_queries(self) -> dict[str, str]:
        """The ids, by text, of a few test queries from all over the corpus."""
        texts = self.corpus.queries
        test = self.read(SPLITS_FILE)["test"]
        return {texts[id_]: id_ for id_ in test[:: math.ceil(len(test) / SHOWN_QUERIES) or 1]}

    @property
    def queries(self) -> list[str]:
        return list(self.shown_queries)

    @property
    def prompts(self) -> list[str]:
        return [sample["prompt"] for sample in self.read(f"base/{SAMPLES_FILE}")]

    def snapshots(self, method: str) -> dict[int, dict[str, Any]]:
        """By step. The last step always has one, even if none was taken in training."""
        taken = {r["step"]: r["snapshot"] for r in self.history(method) if "snapshot" in r}
        last = self.rows[method]["steps"]
        return taken if last in taken else taken | {last: self.recorded("snapshot", method)}

    def recorded(self, what: str, method: str) -> Any:
        """What `Recorder`'s method of that name finds, computed once and then loaded."""
        if method not in ["base", *self.methods]:
            raise UserError(f"This run has no method {method!r}. Choose from {self.methods}.")
        name = f"{RECORDED_FOLDER}/{what}.json"
        if (found := self.stored(method, name)) is not None:
            return found
        return self.cached(method, name, partial(getattr(self.recorder, what), method))

    @property
    def recorder(self) -> "Recorder":
        if not self.live:
            raise UserError(
                f"{self.title} has no model, so it answers only what was recorded. "
                "Choose from the list, or set profile to 'course'."
            )
        from speakgr.course.recorder import Recorder

        if self.removed not in self._recorders:
            self._recorders[self.removed] = Recorder(self, lambda: self.shown_queries)
        return self._recorders[self.removed]
