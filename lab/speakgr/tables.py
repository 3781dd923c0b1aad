"""Lay results out as tables of text, for the terminal, the report and the docs alike."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speakgr.runs.folder import Row, RunFolder

if TYPE_CHECKING:
    from pandas import DataFrame

Table = list[list[str]]  # the first row is the header

SMOKE_WARNING = (
    "This run used a tiny model with random weights. It shows that the code works; "
    "its metrics and its text mean nothing."
)
NEVER_MERGED = " (never merged)"
MAIN_MEASURE = {"retrieval": "mrr@10", "recommendation": "ndcg@10"}
RETRIEVAL = {"recall@1": "Recall@1", "recall@10": "Recall@10", "mrr@10": "MRR@10"}
NEXT_ITEM = {"recall@5": "Recall@5", "recall@10": "Recall@10", "ndcg@10": "NDCG@10"}
RANKING = {"retrieval": RETRIEVAL, "recommendation": NEXT_ITEM}
DRIFT = {
    "fkl": "FKL",
    "perplexity": "Perplexity",
    "top1_agreement": "Top-1",
    "sid_mass": "SID mass",
}
OTHER_DRIFT = {"chat_fkl": "FKL, chat"}
COST = {"steps": "Steps", "train_seconds": "Training (s)", "peak_memory_mb": "Memory (MiB)"}
VERSUS = {
    "mrr@10_difference": "MRR@10 − SFT's",
    "mrr@10_ratio": "Share of SFT's MRR@10",
    "fkl_reduction": "FKL below SFT's",
}
ANSWERS = {
    "exact_match": "Exact match",
    "f1": "F1",
    "f1_difference": "F1 − base's",
    "f1_ratio": "Share of base's F1",
}
MECHANISM = {
    "leakage": "Leakage",
    "within_text": "Change within text",
    "shared_mass": "Shared mass",
    "leakage_share": "Leakage share",
    "last_layer_drift": "Last layer's drift",
}
AVERAGE = {"average": "Average", "average_difference": "Average − base's"}
# Any other number has three decimals, and a difference also has its sign.
FORMATS = {
    "steps": ",.0f",
    "train_seconds": ",.0f",
    "peak_memory_mb": ",.0f",
    "seeds": ",.0f",
    "perplexity": ",.1f",
    "cost": ".2f",
    "dtip_fkl": ".2f",
    "dtip_average": ".2f",
    "leakage": ".4f",
    "top1_agreement": ".1%",
    "mrr@10_ratio": ".1%",
    "fkl_reduction": ".1%",
    "fkl_change": "+z.1%",
    "f1_ratio": ".1%",
    "shared_mass": ".1%",
    "leakage_share": ".2%",
    "sid_mass": ".1e",
}


def ranking_columns(task: str, rows: Sequence[Row]) -> dict[str, str]:
    """Return the headings of a task's ranking metrics, and of any others that the rows have."""
    optional = {
        "ndcg@10": "NDCG@10",
        "reread_mrr@10": "MRR@10, reranked",
        "guided_mrr@10": "MRR@10, guided",
    }
    return RANKING[task] | present(optional, rows)


def present(columns: dict[str, str], rows: Sequence[Row]) -> dict[str, str]:
    """Keep the columns in which some row has a value."""
    return {key: columns[key] for key in columns if any(row.get(key) is not None for row in rows)}


def results_table(
    rows: Sequence[Row],
    columns: dict[str, str],
    part: str | None = None,
    *,
    intervals: bool | Collection[str] = False,
    heading: str = "Method",
) -> Table:
    """Tabulate `columns` of each row, or of its `part`, such as `validation`.

    Empty rows are left out. `intervals` may name the only columns that show theirs.
    """
    if isinstance(intervals, bool):
        intervals = columns if intervals else ()
    table = [[heading, *columns.values()]]
    for row in rows:
        metrics = row.get(part) if part else row
        if metrics and present(columns, [metrics]):
            bounds = {name: metrics.get("intervals", {}).get(name) for name in intervals}
            cells = [_cell(name, metrics.get(name), bounds.get(name)) for name in columns]
            table.append([row["method"], *cells])
    return table


def frame_table(frame: "DataFrame") -> Table:
    """Tabulate a data frame, with `fkl_low` and `fkl_high` in brackets after `fkl`, and so on."""
    names = [name for name in frame if not name.endswith(("_low", "_high"))]
    table = [names]
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("integer"), str))
    frame = frame.astype(object).where(frame.notna(), None)  # an empty cell is None, not NaN
    for row in frame.to_dict("records"):
        bounds = {name: [row.get(f"{name}_low"), row.get(f"{name}_high")] for name in names}
        table.append([_cell(name, row[name], bounds[name]) for name in names])
    return table


def marked(table: Table, *folders: Path) -> Table:
    """Mark each method in `table` that could have merged weights in these runs, and never did.

    Such a method is plain fine-tuning under another name.
    """
    rows = [row for folder in folders for row in RunFolder(folder).rows.values()]
    names = {row["method"] for row in rows if row.get("merges") == 0}
    lines = []
    for first, *rest in table:
        method = first.partition(", ")[0]
        lines.append([first + NEVER_MERGED if method in names else first, *rest])
    return lines


def answers_table(rows: Sequence[Row]) -> Table:
    """Tabulate the scores of each method's answers, for each kind of passage that it was given."""
    named = [row | {"method": f"{row['method']}, {row['passage']}"} for row in rows]
    return results_table(named, ANSWERS, intervals=True, heading="Method, passage")


def added_table(added: dict[str, Any]) -> Table:
    """Tabulate retrieval on old and new documents, before and after `speakgr add` trains."""
    rows = []
    for part in ("old", "new"):
        if not added[part]["queries"]:
            continue
        for when in ("before", "after"):
            name = f"{added['method']}, {part}, {when}"
            rows.append(added[part][when] | {"method": name, "fkl": added["fkl"][when]})
    columns = RETRIEVAL | {"fkl": "FKL"}
    return results_table(rows, columns, intervals=True, heading="Method, documents, training")


def chance_table(board: dict[str, Any]) -> Table:
    """Tabulate the base model's score on each benchmark, beside that of chance."""
    table = [["Benchmark", "Items", "Chance", "Base", "In the average"]]
    for benchmark in board["benchmarks"]:
        base = board["rows"][0]["scores"][benchmark["name"]]
        cells = [f"{benchmark['chance']:.3f}", _cell("score", base["score"], base["interval"])]
        counted = "yes" if benchmark["counts"] else "no"
        table.append([benchmark["name"], str(benchmark["items"]), *cells, counted])
    return table


def benchmarks_table(board: dict[str, Any]) -> Table:
    """Tabulate each benchmark that a trained model took, with a first row for chance.

    A star marks a score that differs from base's in a paired test, at 5%.
    """
    rows = board["rows"]
    trained = rows[1:]  # the first is the base model's
    scored = {name for row in trained or rows for name in row["scores"]}
    chance = {
        benchmark["name"]: f"{benchmark['chance']:.3f}"
        for benchmark in board["benchmarks"]
        if benchmark["name"] in scored
    }
    table = [["Method", *chance, *AVERAGE.values()], ["chance", *chance.values(), "–", "–"]]
    for row in rows:
        scores = [_benchmark_cell(row["scores"].get(name)) for name in chance]
        averages = [_cell(name, row[name], row["intervals"].get(name)) for name in AVERAGE]
        table.append([row["method"], *scores, *averages])
    return table


def _benchmark_cell(result: Row | None) -> str:
    """Write a benchmark's score, with a star if it differs from the base model's."""
    if not result:
        return "–"
    star = "*" if result["p"] < 0.05 else ""
    return f"{result['score']:.3f}{star}"


def standings_table(rows: Sequence[Row]) -> Table:
    """Tabulate the rows of `standings`. A star marks a method on that axis's Pareto front."""
    measure = rows[0]["measure"]
    columns = {
        measure: (RETRIEVAL | NEXT_ITEM)[measure],
        "difference": "− SFT's",
        "p": "p",
        "fkl": "FKL",
        "dtip_fkl": "DTIP, FKL",
        "average": "Benchmarks",
        "dtip_average": "DTIP, benchmarks",
        "cost": "Time / SFT's",
    }
    shown = [dict(row) for row in rows]
    for row in shown:
        if row.get("p", 1) < 0.001:
            row["p"] = "<0.001"
        for axis in row["fronts"]:
            name = f"dtip_{axis}"
            row[name] = _cell(name, row[name]) + "*"
    return results_table(shown, present(columns, rows), intervals=["difference"])


def corrections_table(rows: Sequence[Row]) -> Table:
    """Tabulate each part's fraction of right answers, and how many were fixed and broken."""
    parts = list(rows[0]["parts"])
    header = [f"{part.capitalize()} (fixed, broken)" for part in parts]
    table = [["Method", *header, "FKL", "Trained weights"]]
    for row in rows:
        cells = ["{right:.1%} (+{fixed}, −{broken})".format(**row["parts"][part]) for part in parts]
        table.append([row["method"], *cells, f"{row['fkl']:.3f}", f"{row['parameters']:,}"])
    return table


def _cell(name: str, value: Any, interval: list[Any] | None = None) -> str:
    """Write a value in its column's format, with its interval if that has a visible width."""
    if value is None:
        return "–"
    if isinstance(value, str):
        return value
    style = _style(name)
    text = format(value, style)
    if not interval or interval[0] is None or math.isnan(interval[0]):
        return text
    low, high = (format(end, style) for end in interval)
    return text if low == high else f"{text} [{low}, {high}]"


def _style(name: str) -> str:
    """Return the format of a column's numbers."""
    if name in FORMATS:
        return FORMATS[name]
    if "." in name:  # a setting, such as train.lr, which keeps all its digits
        return ""
    return "+z.3f" if name.endswith("difference") else ".3f"


def records_table(records: Sequence[dict[str, Any]]) -> Table:
    """Tabulate records, with a column for each key."""

    def cell(value: Any) -> str:
        """Write a number to three significant digits, or in full if it is large or whole."""
        if isinstance(value, str):
            return value
        return f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{value:#.3g}"

    header = [key.capitalize().replace("_mb", " (MiB)") for key in records[0]]
    lines = [[cell(value) for value in record.values()] for record in records]
    return [header, *lines]


def markdown(table: Table) -> str:
    """Write a table in Markdown, with its columns aligned."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    header, *rows = table
    rule = ["-" * width for width in widths]
    lines = []
    for cells in [header, rule, *rows]:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)
