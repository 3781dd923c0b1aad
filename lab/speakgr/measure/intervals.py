"""Intervals at 95%, and a paired test."""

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
# How the names of figures that lie in [0, 1] end.
PROPORTION = re.compile(r"(@\d+|agreement|mass|match|f1|average|reworded|unseen|trained)$")


def proportion_interval(*groups: Sequence[float]) -> list[float]:
    """Wilson's interval for the mean of scores in [0, 1], or for the mean of several groups' means.

    Partial scores, such as reciprocal ranks, vary less than right and wrong do. They count as the
    number of right-or-wrong items that would give the same variance (Kish's effective size).
    """
    share = float(np.mean([np.mean(group) for group in groups]))
    variance = sum(np.var(group) / len(group) for group in groups) / len(groups) ** 2
    size = share * (1 - share) / variance if variance > 1e-15 else sum(map(len, groups))
    pull = stats.norm.ppf(0.975) ** 2 / size
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    bounds = (share + pull / 2 + margin * SIDES) / (1 + pull)
    return bounds.clip([0, share], [share, 1]).tolist()  # against rounding, at 0 and 1


def student_interval(values: Sequence[float]) -> np.ndarray:
    """For the mean of two or more values."""
    return np.mean(values) + stats.t.ppf(QUANTILES, len(values) - 1) * stats.sem(values)


def seed_interval(name: str, values: Sequence[float]) -> list[float]:
    """Student's interval for a figure's mean over seeds, cut to the figure's range."""
    least = -math.inf if name.endswith(("_difference", "_reduction")) else 0
    most = 1 if PROPORTION.search(name) or name.endswith("_reduction") else math.inf
    return np.clip(student_interval(values), least, most).tolist()


def bootstrap(statistic: Callable[..., np.ndarray], *samples: Sequence[float]) -> list[float]:
    """The interval of `statistic(mean of each sample)`, with the samples resampled as pairs."""
    values = np.array(samples, dtype=float)  # (samples, items)
    items = values.shape[1]
    rng = np.random.default_rng(0)
    picks = (rng.integers(items, size=(AT_ONCE, items)) for _ in range(RESAMPLES // AT_ONCE))
    means = np.hstack([values[:, picked].mean(2) for picked in picks])  # (samples, resamples)
    return np.quantile(statistic(*means), QUANTILES).tolist()


def mean_interval(*groups: Sequence[float]) -> list[float]:
    """The bootstrap interval of a mean that is no proportion, or of the mean of several groups'."""
    rng = np.random.default_rng(0)
    draws = [rng.choice(group, (RESAMPLES, len(group))).mean(1) for group in groups]
    return np.quantile(np.mean(draws, axis=0), QUANTILES).tolist()


def paired_p_value(ours: Sequence[float], other: Sequence[float]) -> float:
    """Two-sided: how often flipping each pair at random gives a mean difference so large."""
    differences = np.array(ours) - np.array(other)
    differences = differences[differences != 0]
    observed = abs(differences.sum()) * (1 - 1e-9)
    rng = np.random.default_rng(0)
    signs = (
        rng.choice((-1, 1), (AT_ONCE, len(differences))) for _ in range(0, PERMUTATIONS, AT_ONCE)
    )
    flipped = np.hstack([some @ differences for some in signs])[:PERMUTATIONS]
    return float((abs(flipped) >= observed).sum() + 1) / (PERMUTATIONS + 1)
