"""Results as tables of text, for the terminal, the report and the docs alike."""

from collections.abc import Sequence
from typing import Any

from speakgr.results import Row

Table = list[list[str]]  # the first row is the header

RETRIEVAL = {"recall@1": "Recall@1", "recall@10": "Recall@10", "mrr@10": "MRR@10"}
DRIFT = {
    "fkl": "FKL",
    "perplexity": "Perplexity",
    "top1_agreement": "Top-1",
    "sid_mass": "SID mass",
}
COST = {"steps": "Steps", "train_seconds": "Training (s)", "peak_memory_mb": "Memory (MiB)"}
VERSUS = {
    "mrr@10_difference": "MRR@10 − SFT's",
    "mrr@10_ratio": "Share of SFT's MRR@10",
    "fkl_reduction": "FKL below SFT's",
}
FORMATS = {
    **dict.fromkeys(COST, ",.0f"),
    **dict.fromkeys(("top1_agreement", "mrr@10_ratio", "fkl_reduction"), ".1%"),
    "perplexity": ",.1f",
    "sid_mass": ".1e",
    "mrr@10_difference": "+.3f",
}


def results_table(
    rows: Sequence[Row],
    columns: dict[str, str],
    part: str | None = None,
    *,
    intervals: bool = False,
) -> Table:
    """`columns` of each row, or of its `part`, such as `validation`. Empty rows are left out."""
    table = [["Method", *columns.values()]]
    for row in rows:
        figures = (row[part] if part else row) or {}
        if any(figures.get(name) is not None for name in columns):
            bounds = figures.get("intervals", {}) if intervals else {}
            cells = [_cell(name, figures.get(name), bounds.get(name)) for name in columns]
            table.append([row["method"], *cells])
    return table


def _cell(name: str, value: Any, interval: list[float] | None) -> str:
    if value is None:
        return "–"
    style = FORMATS.get(name, ".3f")
    bounds = f" [{interval[0]:{style}}, {interval[1]:{style}}]" if interval else ""
    return f"{value:{style}}{bounds}"


def records_table(records: Sequence[dict[str, Any]]) -> Table:
    """A column for each key, with numbers to three figures or to the unit."""

    def cell(value: Any) -> str:
        if isinstance(value, str):
            return value
        return f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{value:#.3g}"

    header = [key.capitalize().replace("_mb", " (MiB)") for key in records[0]]
    return [header, *([cell(value) for value in record.values()] for record in records)]


def markdown(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [table[0], ["-" * width for width in widths], *table[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
