"""Measure for `speakgr benchmarks` what each model of a run still knows."""

import logging
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from speakgr.data.readers.benchmarks import Benchmark, read_benchmarks
from speakgr.errors import intact
from speakgr.measure.benchmarks import check_lengths, fingerprint, score_items
from speakgr.measure.scoreboard import Scores, counts, scoreboard
from speakgr.model import Retriever
from speakgr.runs.folder import AGAIN, BENCHMARKS_FILE, RunFolder
from speakgr.runs.models import Speaker, open_reader
from speakgr.runs.paths import named_encoding
from speakgr.utils.files import JsonObject

Load = Callable[[Path], Retriever]  # opens a model, given its folder
log = logging.getLogger(__name__)


def measure_benchmarks(
    run: str | Path,
    files: Sequence[str | Path] = (),
    methods: Sequence[str] | None = None,
    items: int = 200,
    device: str = "auto",
    *,
    everything: bool = False,
) -> JsonObject:
    """Score a run's models on benchmarks, and return what its `benchmarks.json` holds.

    Where the base model is near chance, the others are not scored, unless `everything` is set.
    """
    opened = RunFolder(run, device)
    names = list(map(opened.choose_method, methods or opened.trained))
    encoding = named_encoding(opened.manifest)
    benchmarks = read_benchmarks(files, items, opened.config.data.split_seed, encoding)
    load = partial(open_reader, config=opened.config)
    return score_models(opened, names, load, benchmarks, everything)


def score_models(
    run: RunFolder,
    names: Sequence[str],
    load: Load,
    benchmarks: list[Benchmark],
    everything: bool,
) -> JsonObject:
    """Score base and `names`, then write and return the run's `benchmarks.json`.

    Any other model that has been scored on the same items keeps its row.
    """
    scores = {"base": _score(run, "base", load, benchmarks)}
    counted = [benchmark for benchmark in benchmarks if counts(benchmark, scores["base"])]
    for name in names:
        _score(run, name, load, benchmarks if everything else counted)
    with intact(run.folder / BENCHMARKS_FILE, AGAIN):
        rows = run.read(BENCHMARKS_FILE)["rows"] if run.has(BENCHMARKS_FILE) else []
        listed = {*names, *(row["method"] for row in rows)}
    for name in run.manifest["methods"]:
        own = _stored(run, name, benchmarks)
        if (own or name in listed) and all(benchmark.name in own for benchmark in counted):
            scores[name] = own
        elif name in listed:
            log.warning("%s leaves the table: it has not been scored on these items.", name)
    board = scoreboard(benchmarks, scores)
    run.write_table(BENCHMARKS_FILE, board)
    return board


def _key_and_entry(benchmark: Benchmark) -> tuple[object, str]:
    """Return the cache key of a benchmark's scores, and the name that they are stored under."""
    return fingerprint(benchmark.items), f"{benchmark.name}, {len(benchmark.items)} items"


def _stored(run: RunFolder, method: str, benchmarks: Sequence[Benchmark]) -> Scores:
    """Return the stored scores that a model has for exactly these items."""
    scores = {}
    for benchmark in benchmarks:
        if held := run.stored(method, BENCHMARKS_FILE, *_key_and_entry(benchmark)):
            with intact(run.folder / method / BENCHMARKS_FILE, AGAIN):
                scores[benchmark.name] = list(map(int, held["right"]))
    return scores


def _score(run: RunFolder, method: str, load: Load, benchmarks: list[Benchmark]) -> Scores:
    """Return one model's scores. The model is loaded only if some are not stored yet."""

    @cache
    def speaker() -> Speaker:
        reader = load(run.folder / method)
        items = [item for benchmark in benchmarks for item in benchmark.items]
        check_lengths(reader.model, reader.template.tokenizer, items)
        return reader.model, reader.template.tokenizer

    def score_benchmark(benchmark: Benchmark) -> dict[str, str]:
        log.info("Scoring %s on %s.", method, benchmark.name)
        model, tokenizer = speaker()
        right = score_items(model, tokenizer, benchmark.items)
        return {"right": "".join(map(str, right))}  # a 0 or a 1 for each item

    for benchmark in benchmarks:
        key, entry = _key_and_entry(benchmark)
        run.cached(method, BENCHMARKS_FILE, partial(score_benchmark, benchmark), key, entry)
    return _stored(run, method, benchmarks)
