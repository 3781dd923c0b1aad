"""Judge the papers' claims, as `claims.toml` states them, on any run folders."""

import math
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from operator import sub, truediv
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from speakgr.errors import UserError
from speakgr.measure.intervals import bootstrap, seed_interval, student_interval
from speakgr.report.claim_measures import Measures, measures_of
from speakgr.runs.folder import MANIFEST_FILE, Row
from speakgr.runs.opened import Results, open_groups
from speakgr.runs.results import reduction
from speakgr.utils.files import bundled

Check = Mapping[str, Any]
Seed = Mapping[str, Measures]  # of one run, by method
Sides = tuple[list[float], list[float]]  # a measure of one run, and what it is compared with

STATED = tomllib.loads((bundled("reference") / "claims.toml").read_text(encoding="utf-8"))
CLAIMS = STATED["claims"]
STUDY = ("replication", "office", "crn-exam")
TASKS = {"S": "retrieval", "O": "recommendation", "C": "correction"}
STATISTICS: dict[str | None, Callable[[Any, Any], Any]] = {
    None: lambda ours, _: ours,
    "difference": sub,
    "ratio": truediv,
    "reduction": reduction,
}
FEWEST_ITEMS = 10  # that must differ between two methods before an interval is trusted
RECALL_CEILING = 0.95


class Outcome(IntEnum):
    """Where an interval lies. The worst of several is their minimum, and minus is the opposite."""

    FAILS = -1
    NOISY = 0
    HOLDS = 1


VERDICTS = {
    Outcome.HOLDS: "holds",
    Outcome.NOISY: "too noisy to tell",
    Outcome.FAILS: "does not hold here",
}
NOT_TESTED = "not tested here"


@dataclass(frozen=True)
class Estimate:
    """A quantity, and its 95% interval where one can be trusted."""

    value: float
    low: float = math.nan
    high: float = math.nan


def open_study(folders: str | Sequence[str | Path] | None = None) -> dict[str, Results]:
    """Return every run in or under these folders, by setting. By default, those of our study."""
    given = [folders] if isinstance(folders, str) else folders
    found = []
    for root in given or [bundled("reference") / name for name in STUDY]:
        if not (manifests := sorted(Path(root).expanduser().rglob(MANIFEST_FILE))):
            raise UserError(f"There is no run in or under {root}. Check the path.")
        found += [manifest.parent for manifest in manifests]
    return open_groups(found)


def findings(study: Mapping[str, Results]) -> pd.DataFrame:
    """Return a row for each claim, setting, check and method, and one for each control."""
    rows = []
    for setting, results in study.items():
        seeds = [{method: measures_of(run, method) for method in run.rows} for run in results.runs]
        for number, claim in CLAIMS.items():
            if results.runs[0].task == TASKS[number[0]]:
                place = {"claim": number, "setting": setting}
                rows += [place | row for row in apply_claim(claim, seeds)]
    if not rows:
        raise UserError(f"These runs test no claim. {_what_is_lacking(study)}")
    return pd.DataFrame(rows)


def _what_is_lacking(study: Mapping[str, Results]) -> str:
    """Say whether runs that test no claim lack the methods or the measurements, and what to do."""
    finished = {name for results in study.values() for run in results.runs for name in run.finished}
    if held := sorted(finished & {"sft", "crn"}):
        return (
            f"They hold {' and '.join(held)}, but not the measurements that a claim needs, such as "
            "the score of each question, which version 0.1 did not store for a correction. "
            "Make the runs again, with the commands under a claim in notebook 12."
        )
    return "Give finished runs that hold sft or crn."


def apply_claim(claim: Mapping[str, Any], seeds: Sequence[Seed]) -> list[Row]:
    """Return the rows of a claim's checks and their controls, or none if a check lacks its data."""
    rows = []
    for number, check in enumerate(claim["checks"]):
        if not (own := list(_apply_check(check, seeds))):
            return []
        rows += [row | {"check": number, "control": ""} for row in own]
        if control := check.get("control"):
            for row in _apply_check(check | control, seeds):
                rows.append(row | {"check": number, "control": control["name"]})
    return rows


def _apply_check(check: Check, seeds: Sequence[Seed]) -> Iterator[Row]:
    """Yield a row for each method that the check names, and that has its measure."""
    methods = dict.fromkeys(method for seed in seeds for method in seed)
    for method in filter(re.compile(check["method"]).fullmatch, methods):
        if pairs := _pairs(check, method, seeds):
            found = estimate(check, pairs)
            compares_recall = check["measure"] == "recall@10" and "against" in check
            reference = fmean(fmean(other) for _, other in pairs)
            yield vars(found) | {
                "method": method,
                "seeds": len(pairs),
                "at_ceiling": compares_recall and reference >= RECALL_CEILING,
                "effect": _outcome(found, check, "effect"),
                "size": _outcome(found, check, "size"),
            }


def _pairs(check: Check, method: str, seeds: Sequence[Seed]) -> list[Sides]:
    """Return the two sides of the comparison, for each seed that has both."""
    own_seeds = list(seeds)
    if check.get("other_seed"):
        own_seeds = [*seeds[1:], seeds[0]] if len(seeds) > 1 else [{}]
    pairs = []
    for own, seed in zip(own_seeds, seeds, strict=True):
        ours = own.get(method, {}).get(check["measure"])
        other = seed.get(check.get("against", method), {}).get(check.get("over", check["measure"]))
        if ours and other:
            pairs.append((ours, other))
    return pairs


def estimate(check: Check, pairs: Sequence[Sides]) -> Estimate:
    """Return the check's quantity, with Student's interval over seeds, or for one seed a paired
    bootstrap over its items.

    A quantity in "times" spans orders of magnitude, so it is averaged on a log scale.
    """
    statistic = STATISTICS[check.get("how")]
    with np.errstate(divide="ignore", invalid="ignore"):  # a ratio to zero gets no interval
        values = [float(statistic(np.mean(ours), np.mean(other))) for ours, other in pairs]
        is_geometric = check["unit"] == "times"
        value = math.exp(fmean(np.log(values))) if is_geometric else fmean(values)
        if check.get("exact"):
            return Estimate(value, min(values), max(values))
        if not _has_enough_evidence(check, pairs):
            return Estimate(value)
        if len(pairs) == 1:
            low, high = bootstrap(statistic, *pairs[0])
        elif is_geometric:
            low, high = np.exp(student_interval(np.log(values).tolist()))
        elif "how" in check:
            low, high = student_interval(values)
        else:  # the measure itself, which has a range
            low, high = seed_interval(check["measure"], values)
    return Estimate(value, low, high) if 0 < high - low < math.inf else Estimate(value)


def _has_enough_evidence(check: Check, pairs: Sequence[Sides]) -> bool:
    """Return whether an interval would rest on more than a few items."""
    items = len(pairs[0][0])
    if items == 1:  # a value for the whole run, which only seeds can give an interval
        return len(pairs) > 1
    if "against" not in check:
        return items >= FEWEST_ITEMS
    differing = sum(np.count_nonzero(np.subtract(ours, other)) for ours, other in pairs)
    return bool(differing >= FEWEST_ITEMS)


def _outcome(found: Estimate, check: Check, aspect: str) -> float:
    """Return the `Outcome` for the check's `effect` or `size`, or NaN if it states none."""
    if aspect not in check:
        return math.nan
    if "fails_outside" in check and lies_in(found, *check["fails_outside"]) == Outcome.FAILS:
        return Outcome.FAILS
    return lies_in(found, *check[aspect])


def lies_in(found: Estimate, least: float, most: float) -> Outcome:
    """Return whether the interval is inside the range, outside it, or across one of its ends."""
    if least < found.low and found.high < most:
        return Outcome.HOLDS
    if found.high <= least or most <= found.low:
        return Outcome.FAILS
    return Outcome.NOISY


def verdicts(found: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each claim and setting: its `effect`, its `size`, and `why` it has none."""
    return pd.DataFrame(
        {"claim": number, "setting": setting} | judge(CLAIMS[number], rows)
        for (number, setting), rows in found.groupby(["claim", "setting"], sort=False)
    )


def judge(claim: Mapping[str, Any], rows: pd.DataFrame) -> dict[str, str]:
    """Return a claim's verdicts in one setting. Its size can do no better than its effect."""
    if why := _why_untested(claim, rows):
        return {"effect": NOT_TESTED, "size": NOT_TESTED, "why": why}
    own = rows[rows["control"] == ""]
    if claim.get("denies"):
        best_method = own.groupby("method")["effect"].min().max()
        effect = Outcome(-best_method)
    else:
        effect = Outcome(own["effect"].min())
    size = VERDICTS[Outcome(min(effect, own["size"].min()))] if own["size"].count() else "–"
    return {"effect": VERDICTS[effect], "size": size, "why": ""}


def _why_untested(claim: Mapping[str, Any], rows: pd.DataFrame) -> str:
    """Return the reason why these rows cannot decide the claim, or "" if they can."""
    own = rows[rows["control"] == ""]
    controls = rows[rows["control"] != ""]
    # For a claim that nothing passes, the control is there to show that something can.
    mistaken = Outcome.FAILS if claim.get("denies") else Outcome.HOLDS
    if "untested" in claim:
        return claim["untested"]
    if own["seeds"].min() < claim.get("seeds", 1):
        return f"A verdict needs {claim['seeds']} seeds of each method."
    if own["at_ceiling"].any():
        return "Recall@10 is at its ceiling."
    if (controls["effect"] == mistaken).any():
        return "The test does not tell the method from its control."
    return ""


def summary(found: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each claim, with its worst verdicts among the settings that test it."""
    judged = verdicts(found)
    worst_first = [*(VERDICTS[outcome] for outcome in sorted(Outcome)), "–"]
    rows = []
    for number, claim in CLAIMS.items():
        row = {"claim": number, "says": claim["says"]}
        for aspect in ("effect", "size"):
            given = set(judged.loc[judged["claim"] == number, aspect])
            row[aspect] = next((one for one in worst_first if one in given), NOT_TESTED)
        rows.append(row)
    return pd.DataFrame(rows)


def commands(number: str) -> str:
    """Return the shell commands that make the runs on which we judge a claim."""
    claim = CLAIMS[number]
    templates = (STATED["commands"][name] for name in claim["runs"])
    return "\n".join(template.format(methods=claim["methods"]) for template in templates)
