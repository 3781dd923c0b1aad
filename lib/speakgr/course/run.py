"""A run folder as the notebooks see it: the reader's own, or one of our recorded ones."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speakgr import runs
from speakgr.config import Config
from speakgr.data.collection import Collection
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.sources import load_corpus
from speakgr.errors import UserError
from speakgr.runs.results import BASELINES, Row, main_rate
from speakgr.stored import QUERIES, read_removed, read_stored
from speakgr.utils.files import read_json, write_json

if TYPE_CHECKING:
    from speakgr.course.recorder import Recorder

SHOWN_QUERIES = 12
ITEMS = 100  # of each benchmark


def benchmark_files(config: Config) -> list[str]:
    """The sample goes with the sample's own benchmarks, and other data with the default ones."""
    return ["sample"] if config.data.source == "sample" or config.model.name == "tiny" else []


def model_name(model: str) -> str:
    name = Path(model).name
    return "a tiny random model (its figures mean nothing)" if name == "tiny" else name


@dataclass(repr=False)
class Run:
    folder: Path
    title: str  # says whose figures these are, wherever they are shown
    methods: list[str]
    live: bool = False  # has weights, and so can answer what was not recorded

    def __repr__(self) -> str:
        return f"{self.title}: {self.recipe}"

    @cached_property
    def config(self) -> Config:
        return runs.read_config(self.folder)

    @property
    def recipe(self) -> str:
        model = model_name(self.config.model.name)
        rates = sorted({main_rate(self.settings(method)) for method in self.methods})
        rate = f", learning rate {' and '.join(f'{rate:g}' for rate in rates)}" if rates else ""
        if len(rates) > 2:
            rate = f", learning rates {rates[0]:g} to {rates[-1]:g}"
        things = "items" if self.config.recommends else "documents"
        return f"{model}, {len(self.sids)} {things} ({Path(self.config.data.source).name}){rate}"

    @cached_property
    def rows(self) -> dict[str, Row]:
        rows = {row["method"]: row for row in self.read("results.json")["rows"]}
        return {
            name: rows[name]
            for name in [*filter(rows.get, BASELINES[self.config.task]), *self.methods]
        }

    @cached_property
    def answers(self) -> list[Row]:
        """The rows of `speakgr answers`, scored now if need be; none if there are no answers."""
        if not self.live:
            return self._own(self.read(runs.ANSWERS_FILE)["rows"])
        if not self.corpus.answers.keys() & set(self.read("splits.json")["test"]):
            return []
        from speakgr.exam import measure_answers

        return self._own(measure_answers(self.folder, self.methods, self.config.device))

    @cached_property
    def benchmarks(self) -> dict[str, Any]:
        """What `speakgr benchmarks` writes, scored now if need be."""
        if not self.live:
            return self.read(runs.BENCHMARKS_FILE)
        from speakgr.benchmarking import measure_benchmarks

        files = benchmark_files(self.config)
        board = measure_benchmarks(self.folder, files, self.methods, ITEMS, self.config.device)
        return board | {"rows": self._own(board["rows"])}

    def _own(self, rows: list[Row]) -> list[Row]:
        return [row for row in rows if row["method"] in ["base", *self.methods]]

    @property
    def removed(self) -> set[str]:
        """The passages of the documents that have been removed, even since this was opened."""
        if not (documents := read_removed(self.folder)):
            return set()
        return {part.id for part in self._collection.passages if part.document in documents}

    @property
    def sids(self) -> dict[str, list[str]]:
        """Of the passages that a search can find."""
        if not (removed := self.removed):
            return self._sids
        return {id_: sid for id_, sid in self._sids.items() if id_ not in removed}

    @cached_property
    def _sids(self) -> dict[str, list[str]]:
        return self.read(runs.SIDS_FILE)

    @cached_property
    def _collection(self) -> Collection:
        return read_stored(self.folder)

    @cached_property
    def corpus(self) -> Corpus:
        """Each passage is a document. An exported run holds no text, so it reads its source."""
        if not (self.folder / QUERIES).exists():
            return load_corpus(self.config.data.source)
        return self._collection.by_passage

    @cached_property
    def shown_queries(self) -> dict[str, str]:
        """The ids, by text, of a few test queries from all over the corpus."""
        test = self.read("splits.json")["test"]
        return {self.corpus.queries[id_]: id_ for id_ in test[:: -(-len(test) // SHOWN_QUERIES)]}

    @property
    def queries(self) -> list[str]:
        return list(self.shown_queries)

    @property
    def prompts(self) -> list[str]:
        return [sample["prompt"] for sample in self.read("base/samples.json")]

    def read(self, name: str) -> Any:
        return read_json(self.folder / name)

    def settings(self, method: str) -> dict[str, Any]:
        return self.read(f"{method}/{runs.SETTINGS_FILE}")["settings"]

    def history(self, method: str) -> list[dict[str, Any]]:
        return runs.read_history(self.folder / method)

    def snapshots(self, method: str) -> dict[int, dict[str, Any]]:
        """By step. The last step always has one, even if none was taken in training."""
        taken = {r["step"]: r["snapshot"] for r in self.history(method) if "snapshot" in r}
        last = self.rows[method]["steps"]
        return taken if last in taken else taken | {last: self.recorded("snapshot", method)}

    def recorded(self, what: str, method: str) -> Any:
        """What `Recorder`'s method of that name finds, computed once and then loaded."""
        if method not in ["base", *self.methods]:
            raise UserError(f"This run has no method {method!r}. Choose from {self.methods}.")
        path = self.folder / method / runs.RECORDED_FOLDER / f"{what}.json"
        if not path.exists():
            record = getattr(self.recorder, what)
            with runs.locked(self.folder):
                write_json(path, record(method))
        return read_json(path)

    @cached_property
    def recorder(self) -> "Recorder":
        if not self.live:
            raise UserError(
                f"{self.title} has no model, so it answers only what was recorded. "
                "Choose from the list, or set profile to 'course'."
            )
        from speakgr.course.recorder import Recorder

        queries = list(self.shown_queries.values())
        return Recorder(self.folder, self.config, self._collection, queries)
