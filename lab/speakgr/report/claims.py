"""Judge the papers' claims, as `claims.toml` states them, on any run folders."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import sub, truediv
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speakgr import runs
from speakgr.errors import UserError
from speakgr.measure.intervals import student_interval
from speakgr.runs import Row, Run
from speakgr.runs.opened import Results, open_groups
from speakgr.runs.results import compare, items_of, reduction
from speakgr.tables import frame_table
from speakgr.utils.files import bundled, read_text

CLAIMS = tomllib.loads(read_text(bundled("reference") / "claims.toml"))
STUDY = ("xquad-seeds", "squad", "cranfield", "360m", "course", "office", "crn-exam")
TASKS = {"S": "retrieval", "O": "recommendation", "C": "correction"}
STATISTICS = {
    None: lambda ours, _: ours,
    "difference": sub,
    "ratio": truediv,
    "reduction": reduction,
}
# By their values, so that "and" is a minimum and "not" a change of sign.
VERDICTS = {1: "holds", 0: "too noisy to tell", -1: "does not hold here"}
EARLY_STEPS = 32  # the probe that follows the paper's step 25


def open_study(folders: str | Sequence[str | Path] | None = None) -> dict[str, Results]:
    """Every run in or under these folders, by setting. By default, those of our study."""
    given = [folders] if isinstance(folders, str) else folders
    found = []
    for root in given or [bundled("reference") / name for name in STUDY]:
        if not (manifests := sorted(Path(root).expanduser().rglob(runs.MANIFEST_FILE))):
            raise UserError(f"There is no run in or under {root}. Check the path.")
        found += [manifest.parent for manifest in manifests]
    return open_groups(found)


def findings(study: Mapping[str, Results]) -> pd.DataFrame:
    """A row for each check and method, in each setting that has all the methods of its claim."""
    rows = []
    for number, claim in CLAIMS.items():
        for setting, results in study.items():
            run = results.runs[0]
            if run.task != TASKS[number[0]]:
                continue
            found = [list(_check(results, check)) for check in claim["checks"]]
            if all(found):
                steps = max(map(len, map(run.history, run.finished)), default=0)
                place = {"claim": number, "setting": setting, "steps": steps}
                rows += [place | row for row in chain(*found)]
    if not rows:
        raise UserError("These runs test no claim. Give finished runs that hold sft or crn.")
    return pd.DataFrame(rows)


def verdicts(found: pd.DataFrame) -> pd.DataFrame:
    """A row for each claim and setting, with a claim's longest run first."""

    def worst(own: pd.DataFrame, aspect: str) -> int:
        passed = own.groupby(["denied", "method"])[aspect].min().dropna()
        return min(-value if denied else value for (denied, _), value in passed.items())

    def judge(own: pd.DataFrame) -> dict[str, str]:
        direction = worst(own, "direction")
        size = VERDICTS[min(direction, worst(own, "size"))] if own["size"].count() else "–"
        return {"direction": VERDICTS[direction], "size": size}

    return pd.DataFrame(
        {"claim": number, "setting": setting, "steps": steps} | judge(own)
        for number, of_claim in found.groupby("claim", sort=False)
        for (steps, setting), own in reversed([*of_claim.groupby(["steps", "setting"])])
    )


def summary(found: pd.DataFrame) -> pd.DataFrame:
    """A row for each claim, with its verdicts and figures in its longest run."""
    judged = verdicts(found).drop_duplicates("claim")
    longest = found.merge(judged[["claim", "setting"]])
    values = [line[0] for line in frame_table(longest.filter(like="value"))[1:]]
    ours = longest["method"] + ", " + longest["figure"] + ": " + values
    table = judged.set_index("claim")
    table["ours"] = ours.groupby(longest["claim"]).agg("; ".join)
    stated = pd.DataFrame(CLAIMS).T
    table = stated.join(table)[["says", "direction", "size", "paper", "ours", "setting"]]
    return table.fillna("not run").reset_index(names="claim")


def _check(results: Results, check: Mapping[str, Any]) -> Iterator[Row]:
    """The interval is over the seeds that have the figure, or over the items if only one has."""
    measure, how, against = map(check.get, ("measure", "how", "against"))
    methods = {method: None for run in results.runs for method in run.rows}
    for method in filter(re.compile(check["method"]).fullmatch, methods):
        values = []
        for run in results.runs:
            ours = _items(run, method).get(measure)
            other = _items(run, against or method).get(check.get("over", measure))
            if ours and other:
                paired = compare({"": ours}, {"": other}, {"value": ("", STATISTICS[how])})
                if "value" in paired:
                    values.append(paired["value"])
                    # A ratio has no interval if a resample divides by zero.
                    interval = paired["intervals"].get("value", [np.nan] * 2)
        if not values:
            continue
        low, high = student_interval(values) if values[1:] else interval
        yield {
            "method": method,
            "figure": " ".join(filter(None, [measure, how, against and f"against {against}"])),
            "value": np.mean(values),
            "value_low": low if low < high else np.nan,
            "value_high": high if low < high else np.nan,
            "paper": check.get("paper", []),
            "denied": check.get("denied", False),
            "direction": lies_in(low, high, *check["direction"]),
            "size": lies_in(low, high, *check["size"]) if "size" in check else np.nan,
        }


def lies_in(low: float, high: float, least: float, most: float) -> int:
    """1 if the interval is inside the range, −1 if it is outside, and 0 if it crosses an end."""
    return int(least < low and high < most) - (high <= least or most <= low)


def _items(run: Run, method: str) -> dict[Any, list[float]]:
    """`items_of`, and what else the claims ask about, wherever it has been measured."""
    if not (row := run.rows.get(method)):
        return {}
    items = items_of(run, method)
    if row.get("steps"):
        items["top1_agreement"] = [row["top1_agreement"]]
        history = run.history(method)
        probes = [step["perplexity"] for step in history[:EARLY_STEPS] if "perplexity" in step]
        items["early_perplexity"] = [probes[-1] / probes[0]]
        gaps = np.diff([step["step"] for step in history if step.get("merged")])
        half = len(gaps) // 2
        items["gap_growth"] = (gaps[len(gaps) - half :] - gaps[:half]).tolist()
    if (found := run.stored(method, runs.MECHANISM_FILE)) and "by_block" in found:
        items |= found["by_block"]
        layers = found["drift_by_block"]
        items["excess"] = np.add(items["leakage"], items["within_text"]).tolist()
        items["middle_layer_drift"] = layers[len(layers) // 2]
        items["last_layer_drift"] = layers[-1]
    if (scores := run.stored(method, runs.BENCHMARKS_FILE)) and run.has(runs.BENCHMARKS_FILE):
        items["benchmarks"] = [  # above chance
            int(mark) - test["chance"]
            for test in run.read(runs.BENCHMARKS_FILE)["benchmarks"]
            if test["counts"] and (entry := scores.get("{name}, {items} items".format(**test)))
            for mark in entry["right"]
        ]
    return items
