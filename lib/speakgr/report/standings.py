"""Every method of a run on equal terms: what it retrieves, what it keeps and what it costs."""

from collections.abc import Sequence
from functools import cache
from operator import sub
from pathlib import Path
from typing import Any

from speakgr import runs
from speakgr.measure.intervals import paired_p_value
from speakgr.measure.pareto import Points, dtip, pareto_front
from speakgr.runs.results import Row, compare, read_measures, sft_peer
from speakgr.utils.files import read_json

MAIN_MEASURE = {"retrieval": "mrr@10", "recommendation": "ndcg@10"}
PEER_RULE = "Every row is compared with the one named sft, whatever its own learning rate."
LANGUAGE_AXES = {"fkl": -1, "average": 1}  # the sign makes more better


def standings(folder: Path, methods: Sequence[str], board: dict[str, Any] | None) -> list[Row]:
    """Each method's row, with its average on `board`, its DTIP, and a paired test against `sft`."""
    measure = MAIN_MEASURE[runs.read_manifest(folder)["config"]["task"]]
    measures = cache(lambda name: read_measures(folder / name / runs.MEASURES_FILE))
    scored = {row["method"]: row for row in board["rows"]} if board else {}
    rows = []
    for name in methods:
        own = measures(name)
        row = own["row"] | {"measure": measure, "average": None, "fronts": []}
        if name in scored:
            row["average"] = scored[name]["average"]
            row["intervals"] |= scored[name]["intervals"]
        if peer := sft_peer(folder, name, same_training=False):
            _compare_with_sft(row, own["items"], measures(peer))
            if _same_hardware(folder / name, folder / peer):  # a run may move on half done
                row["cost"] = row["train_seconds"] / measures(peer)["row"]["train_seconds"]
        rows.append(row)
    for axis in LANGUAGE_AXES:
        placed = points(rows, axis)
        distances, front = dtip(placed), pareto_front(placed)
        for row in rows:
            row[f"dtip_{axis}"] = distances.get(row["method"])
            row["fronts"] += [axis] * (row["method"] in front)
    return rows


def points(rows: Sequence[Row], axis: str) -> Points:
    """(language, ranking) for each row that has a figure on this axis."""
    sign, known = LANGUAGE_AXES[axis], (row for row in rows if row[axis] is not None)
    return {row["method"]: (sign * row[axis], row[row["measure"]]) for row in known}


def _compare_with_sft(row: Row, items: dict[str, list[float]], sft: dict[str, Any]) -> None:
    measure = row["measure"]
    comparison = compare(items, sft["items"], {"difference": (measure, sub)})
    row["intervals"] |= comparison["intervals"]
    row["difference"] = comparison["difference"]
    row["p"] = paired_p_value(items[measure], sft["items"][measure])


def _same_hardware(*methods: Path) -> bool:
    """As far as both records tell: an older one has fewer entries, or none."""
    one, other = (read_json(path / runs.SETTINGS_FILE).get("hardware", {}) for path in methods)
    return bool(one) == bool(other) and all(one[key] == other[key] for key in one.keys() & other)
