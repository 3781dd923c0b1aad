"""Every method of a run on equal terms: what it retrieves, what it keeps and what it costs."""

from collections.abc import Sequence
from operator import sub
from pathlib import Path
from typing import Any

from speakgr.measure.intervals import paired_p_value
from speakgr.measure.pareto import dtip, pareto_front
from speakgr.runs import upgrade
from speakgr.runs.folder import Row, RunFolder
from speakgr.runs.results import compare
from speakgr.tables import MAIN_MEASURE

PEER_RULE = "Every row is compared with the one named sft, whatever its own learning rate."
LANGUAGE_AXES = {"fkl": -1, "average": 1}  # the sign makes more better


def standings(folder: Path, methods: Sequence[str], board: dict[str, Any] | None) -> list[Row]:
    """Return each method's row, with its average on `board`, its DTIP, and a test against `sft`."""
    run = RunFolder(folder)
    measure = MAIN_MEASURE[run.task]
    sft = run.measures("sft") if "sft" in run.finished else None
    averages = {row["method"]: row["average"] for row in board["rows"]} if board else {}
    rows = []
    for name in methods:
        own = run.measures(name)
        row = own["row"] | {"measure": measure, "average": averages.get(name), "fronts": []}
        if sft and name != "sft":
            row |= compare(own["items"], sft["items"], {"difference": (measure, sub)})
            row["p"] = paired_p_value(own["items"][measure], sft["items"][measure])
            if upgrade.same_hardware(run.record(name), run.record("sft")):  # a run may move
                row["cost"] = row["train_seconds"] / sft["row"]["train_seconds"]
        rows.append(row)
    for axis, sign in LANGUAGE_AXES.items():
        known = (row for row in rows if row[axis] is not None)
        points = {row["method"]: (sign * row[axis], row[measure]) for row in known}
        distances = dtip(points)
        front = pareto_front(points)
        for row in rows:
            row[f"dtip_{axis}"] = distances.get(row["method"])
            if row["method"] in front:
                row["fronts"].append(axis)
    return rows
