"""`speakgr benchmarks`: what each model of a run still knows, beyond its perplexity."""

import logging
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from speakgr import runs
from speakgr.config import Config
from speakgr.data.readers.benchmarks import Benchmark, read_benchmarks
from speakgr.errors import intact
from speakgr.measure.benchmarks import check_lengths, score_items
from speakgr.measure.scoreboard import Scores, counts, scoreboard
from speakgr.runs.models import Speaker, open_base, open_model
from speakgr.utils.files import checksum, read_json, write_json

AGAIN = "Delete it, and give the same command to score again."
log = logging.getLogger(__name__)


def measure_benchmarks(
    run: str | Path,
    files: Sequence[str | Path] = (),
    methods: Sequence[str] | None = None,
    items: int = 200,
    device: str = "auto",
    *,
    everything: bool = False,
) -> dict[str, Any]:
    """Returns what `benchmarks.json` holds. Only base takes those on which it is near chance."""
    folder = Path(run)
    config = runs.read_config(folder, device=device)
    names = [runs.choose_method(folder, name) for name in methods or runs.trained_methods(folder)]
    benchmarks = read_benchmarks(files, items, config.data.split_seed)
    with runs.locked_unless_read_only(folder):
        return score_models(folder, names, partial(_load, config), benchmarks, everything)


def score_models(
    folder: Path,
    names: Sequence[str],
    load: Callable[[Path], Speaker],
    benchmarks: list[Benchmark],
    everything: bool,
) -> dict[str, Any]:
    """Write the run's `benchmarks.json`, in which the other scored models keep their rows.

    `load` opens a model, given its folder.
    """
    base = _score(folder / "base", load, benchmarks)
    counted = [benchmark for benchmark in benchmarks if counts(benchmark, base)]
    for name in names:
        _score(folder / name, load, benchmarks if everything else counted)
    scores, listed = {"base": base}, {*names, *_listed(folder / runs.BENCHMARKS_FILE)}
    for name in runs.read_manifest(folder)["methods"]:
        own = _stored(folder / name, benchmarks)
        if (own or name in listed) and all(benchmark.name in own for benchmark in counted):
            scores[name] = own
        elif name in listed:
            log.warning("%s leaves the table: it has not been scored on these items.", name)
    runs.write_table(folder / runs.BENCHMARKS_FILE, board := scoreboard(benchmarks, scores))
    return board


def _listed(table: Path) -> list[str]:
    with intact(table, AGAIN):
        return [row["method"] for row in read_json(table)["rows"]] if table.exists() else []


def _load(config: Config, method: Path) -> Speaker:
    if method.name == "base":
        return open_base(method.parent, config)
    retriever = open_model(method, config)
    return retriever.model, retriever.template.tokenizer


def _key_and_checksum(benchmark: Benchmark) -> tuple[str, str]:
    items = [[item.kind, item.prompt, item.answers, item.gold] for item in benchmark.items]
    return f"{benchmark.name}, {len(items)} items", checksum(items)


def _stored(folder: Path, benchmarks: Sequence[Benchmark]) -> Scores:
    """The scores that a model's folder holds for these very items."""
    path, scores = folder / runs.BENCHMARKS_FILE, {}
    with intact(path, AGAIN):
        stored = read_json(path) if path.exists() else {}
        for benchmark in benchmarks:
            key, sum_ = _key_and_checksum(benchmark)
            if stored.get(key, {}).get("checksum") == sum_:
                scores[benchmark.name] = list(map(int, stored[key]["right"]))
    return scores


def _score(folder: Path, load: Callable[[Path], Speaker], benchmarks: list[Benchmark]) -> Scores:
    """One model's scores. It is loaded only if its folder lacks some."""
    path, load, held = folder / runs.BENCHMARKS_FILE, cache(load), _stored(folder, benchmarks)
    lacking = [benchmark for benchmark in benchmarks if benchmark.name not in held]
    for benchmark in lacking:
        runs.require_writable(folder.parent)
        check_lengths(*load(folder), benchmark.items)
    for benchmark in lacking:
        log.info("Scoring %s on %s.", folder.name, benchmark.name)
        right = "".join(map(str, score_items(*load(folder), benchmark.items)))
        stored, (key, sum_) = read_json(path) if path.exists() else {}, _key_and_checksum(benchmark)
        write_json(path, stored | {key: {"checksum": sum_, "right": right}})
    return _stored(folder, benchmarks)
