"""Gather a run's finished rows into `results.json`, and compare each with plain fine-tuning."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from speakgr.config import FREE_SETTINGS, setting_defaults
from speakgr.errors import intact
from speakgr.measure.intervals import bootstrap
from speakgr.runs import MEASURES_FILE, SETTINGS_FILE, kind_of, read_manifest
from speakgr.utils.files import read_json, write_json

BASELINES = {
    "retrieval": ("base", "bm25", "dense"),
    "recommendation": ("base", "popular", "prefix", "markov"),
}
FIGURES = ("recall@1", "recall@10", "mrr@10", "fkl", "perplexity", "top1_agreement", "sid_mass")
Comparisons = dict[str, tuple[str, Callable[[Any, Any], Any]]]  # a measure, and how two compare
COMPARISONS: Comparisons = {
    "mrr@10_difference": ("mrr@10", lambda ours, sft: ours - sft),
    "mrr@10_ratio": ("mrr@10", lambda ours, sft: ours / sft),
    "fkl_reduction": ("fkl", lambda ours, sft: 1 - ours / sft),
}
RATE_SECTIONS = ("lora", "crn", "nullspace", "train")
Row = dict[str, Any]


def empty_row(method: str) -> Row:
    """A figure that does not apply stays null."""
    return {
        "method": method,
        **dict.fromkeys((*FIGURES, "train_seconds", "peak_memory_mb", "steps")),
        "intervals": {},
        "validation": dict.fromkeys(FIGURES),
        **dict.fromkeys(("other_text", "reranked", "versus_sft")),
    }


def write_results(folder: Path) -> list[Row]:
    manifest = read_manifest(folder)
    names = [*BASELINES[manifest["config"]["task"]], *manifest["methods"]]
    paths = {name: folder / name / MEASURES_FILE for name in names}
    measures = {name: read_measures(path) for name, path in paths.items() if path.exists()}
    for name in measures.keys() & manifest["methods"]:
        if peer := sft_peer(folder, name):
            comparison = compare(measures[name]["items"], measures[peer]["items"])
            measures[name]["row"]["versus_sft"] = {"method": peer} | comparison
    rows = [found["row"] for found in measures.values()]
    write_json(folder / "results.json", {"rows": rows})
    return rows


def read_measures(path: Path) -> dict[str, Any]:
    measures = read_json(path)
    with intact(path, "Delete it, and give the same command to measure again."):
        return {
            "row": {key: measures["row"][key] for key in empty_row("") | measures["row"]},
            "items": measures["items"],
        }


def sft_peer(folder: Path, method: str, *, same_training: bool = True) -> str | None:
    """The finished row to compare `method` with, if there is one.

    That is the SFT with its `train` settings and its seed, or else the row named `sft`.
    """
    manifest = read_manifest(folder)
    plain = [name for name in manifest["methods"] if kind_of(name) == "sft"]

    def training(name: str) -> dict[str, Any]:
        """A setting that is newer than the record had its default then."""
        recorded = read_json(folder / name / SETTINGS_FILE)["settings"]
        values = setting_defaults() | {"seed": manifest["config"]["seed"]} | recorded
        bound = values.keys() - FREE_SETTINGS
        return {key: values[key] for key in bound if key.startswith(("train.", "seed"))}

    finished = [name for name in plain if (folder / name / MEASURES_FILE).exists()]
    if not same_training:
        return "sft" if "sft" in finished and method != "sft" else None
    same = (name for name in finished if training(name) == training(method))
    return None if method in plain else next(same, None)


def main_rate(settings: dict[str, Any]) -> float:
    """Of the weights that a method mostly trains, from its recorded settings."""
    if settings.keys() & {"orbit.tau", "soup.every"} and settings.get("train.constant_lr"):
        settings = settings | {"train.lr": settings["train.constant_lr"]}
    return next(filter(None, (settings.get(f"{name}.lr") for name in RATE_SECTIONS)))


def compare(
    ours: dict[str, list[float]],
    other: dict[str, list[float]],
    comparisons: Comparisons = COMPARISONS,
) -> dict[str, Any]:
    """Paired on the same queries and the same blocks of text. A ratio to zero is left out."""
    comparison: dict[str, Any] = {"intervals": {}}
    for name, (measure, statistic) in comparisons.items():
        with suppress(FloatingPointError), np.errstate(divide="raise", invalid="raise"):
            comparison[name] = float(statistic(np.mean(ours[measure]), np.mean(other[measure])))
            comparison["intervals"][name] = bootstrap(statistic, ours[measure], other[measure])
    return comparison
