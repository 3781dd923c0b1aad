"""Results as tables of text, for the terminal, the report and the docs alike."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speakgr import runs
from speakgr.runs import Row

if TYPE_CHECKING:
    from pandas import DataFrame

Table = list[list[str]]  # the first row is the header

SMOKE_WARNING = (
    "This run used a tiny model with random weights. It shows that the code works; "
    "its figures and its text mean nothing."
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
# Any other number has three decimals.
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
    "f1_ratio": ".1%",
    "shared_mass": ".1%",
    "leakage_share": ".2%",
    "sid_mass": ".1e",
    "difference": "+z.3f",
    "mrr@10_difference": "+z.3f",
    "f1_difference": "+z.3f",
    "average_difference": "+z.3f",
}


def ranking_columns(task: str, rows: Sequence[Row]) -> dict[str, str]:
    return RANKING[task] | present({"ndcg@10": "NDCG@10", "reread_mrr@10": "MRR@10, reread"}, rows)


def present(columns: dict[str, str], rows: Sequence[Row]) -> dict[str, str]:
    """The columns for which some row has a figure."""
    return {key: columns[key] for key in columns if any(row.get(key) is not None for row in rows)}


def results_table(
    rows: Sequence[Row],
    columns: dict[str, str],
    part: str | None = None,
    *,
    intervals: bool | Collection[str] = False,
    heading: str = "Method",
) -> Table:
    """`columns` of each row, or of its `part`, such as `validation`. Empty rows are left out.

    `intervals` may name the only columns that show theirs.
    """
    bounded = columns if intervals is True else intervals or ()
    table = [[heading, *columns.values()]]
    for row in rows:
        figures = (row.get(part) if part else row) or {}
        if present(columns, [figures]):
            bounds = {name: figures.get("intervals", {}).get(name) for name in bounded}
            cells = [_cell(name, figures.get(name), bounds.get(name)) for name in columns]
            table.append([row["method"], *cells])
    return table


def frame_table(frame: "DataFrame") -> Table:
    """Under its columns' own names. `fkl_low` and `fkl_high` go in brackets after `fkl`."""
    names = [name for name in frame if not name.endswith(("_low", "_high"))]
    table = [names]
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("integer"), str))
    for row in frame.astype(object).where(frame.notna(), None).to_dict("records"):
        bounds = {name: [row.get(f"{name}_low"), row.get(f"{name}_high")] for name in names}
        table.append([_cell(name, row[name], bounds[name]) for name in names])
    return table


def marked(table: Table, *folders: Path) -> Table:
    """`table`, with a mark on each method that could have merged in these runs, and never did.

    Such a method is plain fine-tuning under another name.
    """
    rows = [row for folder in folders for row in runs.Run(folder).rows.values()]
    names = {row["method"] for row in rows if row.get("merges") == 0}
    return [
        [first + NEVER_MERGED * (first.partition(", ")[0] in names), *rest]
        for first, *rest in table
    ]


def answers_table(rows: Sequence[Row]) -> Table:
    named = [row | {"method": f"{row['method']}, {row['passage']}"} for row in rows]
    return results_table(named, ANSWERS, intervals=True, heading="Method, passage")


def added_table(added: dict[str, Any]) -> Table:
    """Retrieval on old and new documents, before and after `speakgr add` trains."""
    rows = [
        added[part][when]
        | {"method": f"{added['method']}, {part}, {when}", "fkl": added["fkl"][when]}
        for part in ("old", "new")
        for when in ("before", "after")
        if added[part]["queries"]
    ]
    columns = RETRIEVAL | {"fkl": "FKL"}
    return results_table(rows, columns, intervals=True, heading="Method, documents, training")


def chance_table(board: dict[str, Any]) -> Table:
    """The base model on each benchmark."""
    table = [["Benchmark", "Items", "Chance", "Base", "In the average"]]
    for benchmark in board["benchmarks"]:
        base = board["rows"][0]["scores"][benchmark["name"]]
        cells = [f"{benchmark['chance']:.3f}", _cell("score", base["score"], base["interval"])]
        counted = "yes" if benchmark["counts"] else "no"
        table.append([benchmark["name"], str(benchmark["items"]), *cells, counted])
    return table


def benchmarks_table(board: dict[str, Any]) -> Table:
    """A column for each benchmark that a trained model took, under a row for chance.

    A star marks a score that differs from base's in a paired test, at 5%.
    """
    rows = board["rows"]
    scored = {name for row in rows[1:] or rows for name in row["scores"]}
    chance = {b["name"]: f"{b['chance']:.3f}" for b in board["benchmarks"] if b["name"] in scored}
    table = [["Method", *chance, *AVERAGE.values()], ["chance", *chance.values(), "–", "–"]]
    for row in rows:
        found = map(row["scores"].get, chance)
        scores = [f"{own['score']:.3f}{'*' * (own['p'] < 0.05)}" if own else "–" for own in found]
        averages = [_cell(name, row[name], row["intervals"].get(name)) for name in AVERAGE]
        table.append([row["method"], *scores, *averages])
    return table


def standings_table(rows: Sequence[Row]) -> Table:
    """For the rows of `standings`. A star marks a method on that axis's Pareto front."""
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
    """For each part: the share right, and how many answers were fixed and broken."""
    parts = list(rows[0]["parts"])
    header = [f"{part.capitalize()} (fixed, broken)" for part in parts]
    table = [["Method", *header, "FKL", "Trained weights"]]
    for row in rows:
        marks = (row["parts"][part] for part in parts)
        cells = [f"{m['right']:.1%} (+{m['fixed']}, −{m['broken']})" for m in marks]
        table.append([row["method"], *cells, f"{row['fkl']:.3f}", f"{row['parameters']:,}"])
    return table


def _cell(name: str, value: Any, interval: list[Any] | None = None) -> str:
    if value is None:
        return "–"
    if isinstance(value, str):
        return value
    style = FORMATS.get(name, ".3f")
    low, high = interval or (None, None)
    return f"{value:{style}}" + ("" if low is None else f" [{low:{style}}, {high:{style}}]")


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
