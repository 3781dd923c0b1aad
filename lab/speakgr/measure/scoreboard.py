"""Tabulate benchmark scores: each beside chance, and their average beside the base model's."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from speakgr.data.readers.benchmarks import Benchmark
from speakgr.measure.intervals import mean_interval, paired_p_value, proportion_interval
from speakgr.utils.files import JsonObject

MARGIN = 0.05  # by which the low end of base's interval must clear chance
Scores = dict[str, list[int]]  # benchmark -> 0 or 1 for each item


def counts(benchmark: Benchmark, base: Scores) -> bool:
    """Return whether a benchmark counts in the average: the base model must clearly beat chance.

    A model cannot forget what it never knew, so a score near chance would only add noise.
    """
    return proportion_interval(base[benchmark.name])[0] > benchmark.chance + MARGIN


def scoreboard(benchmarks: Sequence[Benchmark], scores: Mapping[str, Scores]) -> JsonObject:
    """Return a description of each benchmark, and a row of results for each method.

    `scores` is keyed by method, with `base` among them. Differences from base are paired by item.
    """
    counted = [benchmark.name for benchmark in benchmarks if counts(benchmark, scores["base"])]
    described = [
        {"name": b.name, "items": len(b.items), "chance": b.chance, "counts": b.name in counted}
        for b in benchmarks
    ]
    rows = [{"method": name} | _row(own, scores["base"], counted) for name, own in scores.items()]
    return {"benchmarks": described, "rows": rows}


def _row(own: Scores, base: Scores, counted: list[str]) -> JsonObject:
    """Return one model's score on each benchmark, and its average over the `counted` ones."""
    row: JsonObject = {"average": None, "average_difference": None, "intervals": {}}
    if counted:
        scores = [own[name] for name in counted]
        differences = [np.subtract(own[name], base[name]).tolist() for name in counted]
        row["average"] = fmean(fmean(values) for values in scores)
        row["average_difference"] = fmean(fmean(values) for values in differences)
        row["intervals"] = {
            "average": proportion_interval(*scores),
            "average_difference": mean_interval(*differences),
        }
    row["scores"] = {
        name: {
            "score": fmean(own[name]),
            "interval": proportion_interval(own[name]),
            "p": paired_p_value(own[name], base[name]),
        }
        for name in own
    }
    return row
