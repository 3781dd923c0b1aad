"""Show a run folder to the notebooks, whether it is the reader's own or a recorded one of ours."""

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
from speakgr.runs.results import BASELINES, UNTRAINED, main_rate
from speakgr.stored import DOCUMENTS, read_removed, read_stored
from speakgr.tables import MECHANISM

if TYPE_CHECKING:
    from speakgr.course.recorder import Recorder

SHOWN_QUERIES = 12
ITEMS = 100  # of each benchmark


def benchmark_files(config: Config) -> list[str]:
    """Choose a run's benchmarks: the sample's for the sample corpus or the tiny model.

    Other runs get an empty list, which stands for the default benchmarks.
    """
    return ["sample"] if config.data.source == "sample" or config.model.name == "tiny" else []


def hide_progress_bars() -> None:
    """Turn off the progress bars that transformers shows when it loads or saves a model."""
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()


def _stacked(tables: dict[Any, Any], *names: str) -> pd.DataFrame:
    """Stack tables into one data frame.

    `names` name the new columns: those that hold each table's key, and then a row's number.
    """
    frames = [pd.DataFrame(table) for table in tables.values()]
    return pd.concat(frames, keys=list(tables), names=names).reset_index()


class Run(RunFolder):
    """Present a run folder with only some of its methods.

    `title` says whose results these are, wherever they are shown.
    """

    def __init__(self, folder: Path, title: str, methods: list[str], live: bool = False) -> None:
        super().__init__(folder)
        self.title = title
        self.methods = methods
        self.live = live  # whether it has weights, and so can compute what was not recorded
        self._recorders: dict[frozenset[str], Recorder] = {}  # by the ids of removed documents

    def __repr__(self) -> str:
        model = model_name(self.config.model.name)
        data = Path(self.config.data.source).name
        if self.task == "correction":
            return f"{self.title}: {model}, {data}"
        things = "items" if self.config.recommends else "documents"
        description = f"{self.title}: {model}, {len(self.sids)} {things} ({data})"
        learning_rates = [main_rate(self.settings(method)) for method in self.methods]
        if learning_rates:
            description += f", learning rate {min(learning_rates):g}"
            if max(learning_rates) > min(learning_rates):
                description += f" to {max(learning_rates):g}"
        return description

    @property
    def colours(self) -> dict[str, str]:
        """Return the colour of the base model and of each method, for figures."""
        return method_colours(["base", *self.methods])

    @property
    def rows(self) -> dict[str, Row]:
        """Return the results of the baselines and these methods, by name."""
        rows = super().rows
        names = [*BASELINES.get(self.task, ["base"]), UNTRAINED, *self.methods]
        return {name: rows[name] for name in names if name in rows}

    def table(self) -> pd.DataFrame:
        """Return the test table of `open_run`, for the baselines and these methods."""
        table = runs.open_run(self.folder).table().set_index("method")
        return table.loc[list(self.rows)].reset_index()

    def curves(self) -> pd.DataFrame:
        """Return a row for each method and step, with the metrics of that step's snapshot."""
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
        """Return a row for each method with the metrics of `MECHANISM`, measured if need be.

        They include the two parts of its excess loss on test text, and the probability mass that
        it shares with the base model.
        """
        for method in self.methods:
            self.recorded("mechanism", method)
        table = self.table().reindex(columns=["method", *MECHANISM])
        return table[table["method"].isin(self.methods)]

    def layers(self) -> pd.DataFrame:
        """Return a row for each method, choice of `positions` and `layer`.

        The columns are `drift` (1 − cosine), `cka`, and the norm of the longest hidden state in
        the teacher and in the student.
        """
        columns = {}
        for method in self.methods:
            for positions, by_layer in self.recorded("mechanism", method)["layers"].items():
                columns[method, positions] = by_layer
        return _stacked(columns, "method", "positions", "layer")

    def positions(self, layer: int) -> pd.DataFrame:
        """Return a layer's `drift` and `teacher_norm` at the first positions of a block of text.

        There is a row for each method and `position`.
        """
        columns = {}
        for method in self.methods:
            by_layer = self.recorded("mechanism", method)["by_position"]
            columns[method] = {key: values[layer] for key, values in by_layer.items()}
        return _stacked(columns, "method", "position")

    def spectrum(self) -> pd.DataFrame:
        """Return the `energy`, `change` and `effect` of each method in each band of directions."""
        spectra = {method: self.recorded("spectrum", method) for method in self.methods}
        return _stacked(spectra, "method", "band")

    @cached_property
    def answers(self) -> list[Row]:
        """Return the rows of `speakgr answers`, which are scored now if need be.

        The list is empty if no test query has a known answer.
        """
        if not self.live:
            return self._own(self.read(ANSWERS_FILE)["rows"])
        test_queries = self.read(SPLITS_FILE)["test"]
        if self.corpus.answers.keys().isdisjoint(test_queries):
            return []
        from speakgr.exam import measure_answers

        return self._own(measure_answers(self.folder, self.methods, self.config.device))

    @cached_property
    def benchmarks(self) -> dict[str, Any]:
        """Return what `speakgr benchmarks` writes, which is scored now if need be."""
        if not self.live:
            board = self.read(BENCHMARKS_FILE)
        else:
            from speakgr.benchmarking import measure_benchmarks

            files = benchmark_files(self.config)
            board = measure_benchmarks(self.folder, files, self.methods, ITEMS, self.config.device)
        return board | {"rows": self._own(board["rows"])}

    def _own(self, rows: list[Row]) -> list[Row]:
        """Keep the rows of the base model and of these methods."""
        return [row for row in rows if row["method"] in ["base", *self.methods]]

    @property
    def removed(self) -> frozenset[str]:
        """Return the ids of the documents that have been removed from the run.

        The SIDs, corpus and queries are read afresh each time, and so never include them.
        """
        return frozenset(read_removed(self.folder))

    @property
    def sids(self) -> dict[str, list[str]]:
        """Return each passage's SID tokens, by the passage's id."""
        return self.read(SIDS_FILE)

    @property
    def corpus(self) -> Corpus:
        """Return the run's corpus, with each passage as a document.

        An exported run holds no text, so its corpus is read from the source.
        """
        if self.has(DOCUMENTS):
            return read_stored(self.folder).by_passage
        return load_corpus(self.config.data.source)

    @property
    def shown_queries(self) -> dict[str, str]:
        """Return the ids of a few evenly spaced test queries, by their texts."""
        texts = self.corpus.queries
        test = self.read(SPLITS_FILE)["test"]
        stride = max(math.ceil(len(test) / SHOWN_QUERIES), 1)
        return {texts[id_]: id_ for id_ in test[::stride]}

    @property
    def queries(self) -> list[str]:
        """Return the texts of the shown queries."""
        return list(self.shown_queries)

    @property
    def prompts(self) -> list[str]:
        """Return the prompts for which each model has a stored sample."""
        return [sample["prompt"] for sample in self.read(f"base/{SAMPLES_FILE}")]

    def snapshots(self, method: str) -> dict[int, dict[str, Any]]:
        """Return a method's snapshots by step.

        The last step always has one, even if none was taken in training.
        """
        history = self.history(method)
        taken = {record["step"]: record["snapshot"] for record in history if "snapshot" in record}
        last = self.rows[method]["steps"]
        if last not in taken:
            taken[last] = self.recorded("snapshot", method)
        return taken

    def recorded(self, what: str, method: str) -> Any:
        """Return the result of the `Recorder` method called `what`, computed once and stored."""
        if method not in ["base", *self.methods]:
            raise UserError(f"This run has no method {method!r}. Choose from {self.methods}.")
        name = f"{RECORDED_FOLDER}/{what}.json"
        found = self.stored(method, name)
        if found is not None:
            return found
        return self.cached(method, name, partial(getattr(self.recorder, what), method))

    @property
    def recorder(self) -> "Recorder":
        """Return the recorder that measures this run's models, or refuse if it has none."""
        if not self.live:
            raise UserError(
                f"{self.title} has no model, so it answers only what was recorded. "
                "Choose from the list, or set profile to 'course'."
            )
        from speakgr.course.recorder import Recorder

        if self.removed not in self._recorders:
            self._recorders[self.removed] = Recorder(self, lambda: self.shown_queries)
        return self._recorders[self.removed]
