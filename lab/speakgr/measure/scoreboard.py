"""Benchmark scores as rows: each beside chance, and their average beside the base model's."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from speakgr.data.readers.benchmarks import Benchmark
from speakgr.measure.intervals import mean_interval, paired_p_value, proportion_interval
from speakgr.utils.files import JsonObject

MARGIN = 0.05  # by which the low end of base's interval must clear chance
Scores = dict[str, list[int]]  # benchmark -> 0 or 1 for each item


def counts(benchmark: Benchmark, base: Scores) -> bool:
    """A model cannot forget what it never knew, so a score near chance would only add noise."""
    return proportion_interval(base[benchmark.name])[0] > benchmark.chance + MARGIN


def scoreboard(benchmarks: Sequence[Benchmark], scores: Mapping[str, Scores]) -> JsonObject:
    """scores: by method, `base` among them. Differences from base are paired on the items."""
    counted = [benchmark.name for benchmark in benchmarks if counts(benchmark, scores["base"])]
    described = [
        {"name": b.name, "items": len(b.items), "chance": b.chance, "counts": b.name in counted}
        for b in benchmarks
    ]
    rows = [{"method": name} | _row(own, scores["base"], counted) for name, own in scores.items()]
    return {"benchmarks": described, "rows": rows}


def _row(own: Scores, base: Scores, counted: list[str]) -> JsonObject:
    row: JsonObject = {"average": None, "average_difference": None, "intervals": {}}
    if counted:
        scores = [own[name] for name in counted]
        gains = [np.subtract(own[name], base[name]).tolist() for name in counted]
        row["average"] = fmean(map(fmean, scores))
        row["average_difference"] = fmean(map(fmean, gains))
        row["intervals"] = {
            "average": proportion_interval(*scores),
            "average_difference": mean_interval(*gains),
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
