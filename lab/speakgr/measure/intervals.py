"""Compute 95% confidence intervals, and a paired significance test."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np
from scipy import stats

RESAMPLES = 2000
PERMUTATIONS = 9999
AT_ONCE = 100  # random draws held in memory together
QUANTILES = [0.025, 0.975]
SIDES = np.array([-1, 1])
# How the names of metrics that lie in [0, 1] end.
PROPORTION = re.compile(r"(@\d+|agreement|mass|match|f1|average|reworded|unseen|trained)$")


def proportion_interval(*groups: Sequence[float]) -> list[float]:
    """Return Wilson's interval for the mean of scores in [0, 1], or of several groups' means.

    Partial scores, such as reciprocal ranks, vary less than right and wrong do. They count as the
    number of right-or-wrong items that would give the same variance (Kish's effective size).
    """
    mean = float(np.mean([np.mean(group) for group in groups]))
    variance = sum(np.var(group) / len(group) for group in groups) / len(groups) ** 2
    items = sum(len(group) for group in groups)
    size = mean * (1 - mean) / variance if variance > 1e-15 else items
    shrinkage = stats.norm.ppf(0.975) ** 2 / size  # z² / n
    margin = math.sqrt(shrinkage * mean * (1 - mean) + shrinkage**2 / 4)
    bounds = (mean + shrinkage / 2 + margin * SIDES) / (1 + shrinkage)
    return bounds.clip([0, mean], [mean, 1]).tolist()  # against rounding, at 0 and 1


def student_interval(values: Sequence[float]) -> np.ndarray:
    """Return Student's interval for the mean of two or more values."""
    return np.mean(values) + stats.t.ppf(QUANTILES, len(values) - 1) * stats.sem(values)


def seed_interval(name: str, values: Sequence[float]) -> list[float]:
    """Return Student's interval for a metric's mean over seeds, cut to the metric's range."""
    least = -math.inf if name.endswith(("_difference", "_reduction")) else 0
    most = 1 if PROPORTION.search(name) or name.endswith("_reduction") else math.inf
    return np.clip(student_interval(values), least, most).tolist()


def bootstrap(statistic: Callable[..., np.ndarray], *samples: Sequence[float]) -> list[float]:
    """Return the interval of `statistic(mean of each sample)`, resampling the items in pairs."""
    values = np.array(samples, dtype=float)  # (samples, items)
    items = values.shape[1]
    rng = np.random.default_rng(0)
    picks = (rng.integers(items, size=(AT_ONCE, items)) for _ in range(RESAMPLES // AT_ONCE))
    means = np.hstack([values[:, picked].mean(2) for picked in picks])  # (samples, resamples)
    return np.quantile(statistic(*means), QUANTILES).tolist()


def mean_interval(*groups: Sequence[float]) -> list[float]:
    """Return the bootstrap interval for the mean of any values, or of several groups' means."""
    rng = np.random.default_rng(0)
    draws = [rng.choice(group, (RESAMPLES, len(group))).mean(1) for group in groups]
    return np.quantile(np.mean(draws, axis=0), QUANTILES).tolist()


def paired_p_value(ours: Sequence[float], other: Sequence[float]) -> float:
    """Return the two-sided p-value of a paired permutation test.

    It is how often swapping each pair at random gives a mean difference at least as large.
    """
    differences = np.array(ours) - np.array(other)
    differences = differences[differences != 0]
    observed = abs(differences.sum()) * (1 - 1e-9)  # so that rounding cannot break a tie
    rng = np.random.default_rng(0)
    sums = []
    for _ in range(0, PERMUTATIONS, AT_ONCE):
        signs = rng.choice((-1, 1), (AT_ONCE, len(differences)))
        sums.append(signs @ differences)
    flipped = np.hstack(sums)[:PERMUTATIONS]
    return float((abs(flipped) >= observed).sum() + 1) / (PERMUTATIONS + 1)
