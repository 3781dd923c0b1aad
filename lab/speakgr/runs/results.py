"""Gather a run's finished rows into `results.json`, and compare each with plain fine-tuning."""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from speakgr.config import Config
from speakgr.measure.intervals import bootstrap
from speakgr.runs import identity
from speakgr.runs.folder import RESULTS_FILE, RunFolder, kind_of
from speakgr.runs.folder import Row as Row
from speakgr.runs.version import VERSION
from speakgr.utils.files import write_json

BASELINES = {
    "retrieval": ("base", "bm25", "dense"),
    "recommendation": ("base", "popular", "prefix", "markov"),
}
UNTRAINED = "untrained"  # the row of the student before its first step
METRICS = ("recall@1", "recall@10", "mrr@10", "fkl", "perplexity", "top1_agreement", "sid_mass")


def reduction(ours: Any, other: Any) -> Any:
    """Return the fraction by which `ours` is below `other`."""
    return 1 - ours / other


Comparisons = dict[str, tuple[str, Callable[[Any, Any], Any]]]  # a metric, and how two compare
COMPARISONS: Comparisons = {
    "mrr@10_difference": ("mrr@10", operator.sub),
    "mrr@10_ratio": ("mrr@10", operator.truediv),
    "fkl_reduction": ("fkl", reduction),
}
# The settings that a method has in common with the SFT that it is compared with.
TRAINING = ("train", "seed", *identity.SID_INITIALISATION)


def baselines_of(config: Config) -> list[str]:
    """List the rows that a run has before those of its methods."""
    names = list(BASELINES[config.task])
    if config.task == "retrieval" and config.evaluation.untrained:
        names.append(UNTRAINED)
    return names


def empty_row(method: str) -> Row:
    """Return a row to fill in. A metric that does not apply stays null."""
    return {
        "method": method,
        "version": VERSION,
        **dict.fromkeys((*METRICS, "train_seconds", "peak_memory_mb", "steps")),
        "intervals": {},
        "validation": dict.fromkeys(METRICS),
        **dict.fromkeys(("other_text", "unreranked", "versus_sft")),
    }


def write_results(run: RunFolder) -> None:
    """Write `results.json`, with a row for each baseline and each finished method."""
    rows = []
    for name in [*baselines_of(run.config), *run.finished]:
        measures = run.measures(name)
        row = measures["row"]
        if name in run.finished:
            # The row names the version that trained it, even if a later one measured it again.
            row["version"] = run.record(name)["version"]
            if peer := sft_peer(run, name):
                comparison = compare(measures["items"], run.measures(peer)["items"])
                row["versus_sft"] = {"method": peer} | comparison
        rows.append(row)
    write_json(run.folder / RESULTS_FILE, {"rows": rows})


def sft_peer(run: RunFolder, method: str) -> str | None:
    """Return the finished SFT that was initialised and trained as `method` is, unless it is SFT."""

    def training(name: str) -> identity.Identity:
        """Return the settings of `TRAINING` that a method was trained with."""
        shared = identity.of_run(run.manifest)
        return identity.in_sections(shared | identity.of_method(run.record(name)), TRAINING)

    if kind_of(method) != "sft":
        for name in run.finished:
            if kind_of(name) == "sft" and training(name) == training(method):
                return name
    return None


def items_of(run: RunFolder, method: str) -> dict[str, list[float]]:
    """Return each metric's values, one for each test query, block of text or question."""
    row = run.rows[method]
    if "parts" in row:  # a correction's row holds its own scores
        return {name: part["scores"] for name, part in row["parts"].items() if "scores" in part}
    return run.measures(method)["items"]


def main_rate(settings: dict[str, Any]) -> float:
    """Return the learning rate of the weights that a method mostly trains, given its settings."""
    own = [rate for key, rate in settings.items() if key.endswith(".lr") and key != "train.lr"]
    if own:
        return own[0]
    if settings.keys() & {"orbit.tau", "soup.every"} and settings["train.constant_lr"]:
        return settings["train.constant_lr"]
    return settings["train.lr"]


def compare(
    ours: dict[str, list[float]],
    other: dict[str, list[float]],
    comparisons: Comparisons = COMPARISONS,
) -> dict[str, Any]:
    """Compare two methods on the same queries and blocks of text, with bootstrap intervals.

    A ratio to zero is left out, and so is a metric that either method lacks.
    """
    comparison: dict[str, Any] = {"intervals": {}}
    for name, (measure, statistic) in comparisons.items():
        with suppress(FloatingPointError, KeyError), np.errstate(divide="raise", invalid="raise"):
            comparison[name] = float(statistic(np.mean(ours[measure]), np.mean(other[measure])))
            comparison["intervals"][name] = bootstrap(statistic, ours[measure], other[measure])
    return comparison
