"""The measures that the checks of `claims.toml` can name, read from a run folder.

A measure is a list: a value for each test query, block of text or benchmark item, or else a
single value for the whole run. One that was not taken is left out.
"""

from itertools import compress

import numpy as np

from speakgr.runs.folder import BENCHMARKS_FILE, MECHANISM_FILE, Row, RunFolder
from speakgr.runs.results import items_of

Measures = dict[str, list[float]]
EARLY_STEP = 25  # at which the paper reports the collapse


def measures_of(run: RunFolder, method: str) -> Measures:
    """Return every measure that was taken of a finished method, by name."""
    row = run.rows[method]
    measures = items_of(run, method) | _mechanism(run, method) | _benchmarks(run, method)
    if row.get("steps"):
        measures |= _during_training(run.history(method))
        measures["top1_agreement"] = [row["top1_agreement"]]
        measures["other_text_fkl"] = [row["other_text"]["fkl"]]
    if answered := row.get("parts", {}).get("trained", {}).get("base_answered"):
        measures["trained_and_answered"] = list(compress(measures["trained"], answered))
    return measures


def _during_training(history: list[Row]) -> Measures:
    """Return `early_perplexity`, `first_recall@10` and `gap_growth`."""
    measures = {}
    if len(history) >= EARLY_STEP and "perplexity" in history[EARLY_STEP - 1]:
        rise = history[EARLY_STEP - 1]["perplexity"] / history[0]["perplexity"]
        measures["early_perplexity"] = [rise]
    if "recall@10" in history[0].get("snapshot", {}):
        measures["first_recall@10"] = [history[0]["snapshot"]["recall@10"]]
    gaps = np.diff([record["step"] for record in history if record.get("merged")])
    if half := len(gaps) // 2:
        measures["gap_growth"] = [float(gaps[-half:].mean() / gaps[:half].mean())]
    return measures


def _mechanism(run: RunFolder, method: str) -> Measures:
    """Return `leakage`, `excess`, `shared_mass` and two layers' drift, for each block of text."""
    found = run.stored(method, MECHANISM_FILE)
    if not found or "by_block" not in found:
        return {}
    by_block = found["by_block"]
    layers = found["drift_by_block"]
    return by_block | {
        "excess": np.add(by_block["leakage"], by_block["within_text"]).tolist(),
        "middle_layer_drift": layers[len(layers) // 2],
        "last_layer_drift": layers[-1],
    }


def _benchmarks(run: RunFolder, method: str) -> Measures:
    """Return `benchmarks`: each item's score, less its benchmark's level of chance."""
    scores = run.stored(method, BENCHMARKS_FILE)
    if not scores or not run.has(BENCHMARKS_FILE):
        return {}
    above_chance = []
    for benchmark in run.read(BENCHMARKS_FILE)["benchmarks"]:
        entry = scores.get(f"{benchmark['name']}, {benchmark['items']} items")
        if entry and benchmark["counts"]:
            above_chance += [int(right) - benchmark["chance"] for right in entry["right"]]
    return {"benchmarks": above_chance} if above_chance else {}
