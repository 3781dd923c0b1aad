"""Results as one booktabs table, which pdflatex can set as it comes."""

import re
import textwrap
from collections.abc import Mapping, Sequence

from speakgr import tables
from speakgr.runs.folder import Row
from speakgr.runs.grid import setting_text

PREAMBLE = (
    "% Needs \\usepackage{booktabs}. Brackets hold 95% intervals: from Student's t over the seeds\n"
    "% or, for runs of one seed, over their test items. An interval with no width is left out."
)
NAME_WIDTH = 40  # characters, after which a name goes on in another line
ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
        "\r": " ",
        # pdflatex cannot read these.
        "–": "--",
        "−": "$-$",
        "†": r"$^\dagger$",
        "Δ": r"$\Delta$",
        "α": r"$\alpha$",
        "β": r"$\beta$",
        "ε": r"$\varepsilon$",
        "η": r"$\eta$",
        "λ": r"$\lambda$",
        "τ": r"$\tau$",
    }
)


def results_tex(
    groups: Mapping[str, Sequence[Row]],
    settings: Sequence[str],
    columns: dict[str, str],
    intervals: Sequence[str],
    peer: str,
) -> str:
    """Write the rows of each group under its title, unless that is empty.

    A row has a `name`, its `seeds`, a value for each of `settings`, and the metrics of `columns`.
    Only those in `intervals` show theirs. `peer` names what the differences are measured from.
    """
    seed_counts = {row["seeds"] for rows in groups.values() for row in rows}
    most_seeds = max(seed_counts)
    notes = []
    if len(seed_counts) > 1:
        columns = columns | {"seeds": "Seeds"}
        notes.append(f"† Fewer than {most_seeds} seeds.")
    if any(heading.startswith("Δ") for heading in columns.values()):
        notes.append(f"Δ: this row minus {peer}.")

    header = ["Method", *settings, *columns.values()]
    alignment = "l" * (1 + len(settings)) + "r" * len(columns)
    lines = [PREAMBLE, rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    lines.append(_line([escape(heading) for heading in header]))
    for title, rows in groups.items():
        lines.append(r"\midrule")
        if title:
            lines.append(_across(len(header), rf"\textit{{{escape(title)}}}"))
        for row in rows:
            if _has_results(row, columns):
                values = [escape(setting_text(row[key])) for key in settings]
                _, cells = tables.results_table([row], columns, intervals=intervals)
                metrics = [_numbers(cell) for cell in cells[1:]]  # the first is the method
                lines.append(_line([_name(row, most_seeds), *values, *metrics]))
    lines.append(r"\bottomrule")
    lines += [_across(len(header), rf"\footnotesize {escape(note)}") for note in notes]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _has_results(row: Row, columns: Mapping[str, str]) -> bool:
    """Tell whether a row has a value in any of the columns, other than its number of seeds."""
    return any(row.get(column) is not None for column in columns if column != "seeds")


def escape(text: str) -> str:
    """Make text safe for LaTeX, so that it is set as it is written."""
    return text.translate(ESCAPES)


def _name(row: Row, most_seeds: int) -> str:
    """Set a row's name, marked if it never merged or if other rows have more seeds."""
    name = row["name"]
    if row.get("merges") == 0:
        name += tables.NEVER_MERGED
    if row["seeds"] < most_seeds:
        name += "†"
    parts = textwrap.wrap(name, NAME_WIDTH, break_long_words=False, break_on_hyphens=False)
    if len(parts) == 1:
        return escape(name)
    stacked = r" \\ \quad ".join(escape(part) for part in parts)
    return rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{stacked}\end{{tabular}}"


def _numbers(cell: str) -> str:
    """Set a cell of numbers, with true minus signs and powers of ten."""
    text = escape(re.sub(r"(?<!e)-", "−", cell))
    return re.sub(r"e([-+]\d+)", lambda power: rf"$\times10^{{{int(power[1])}}}$", text)


def _line(cells: Sequence[str]) -> str:
    """Join cells into a line of the table."""
    line = " & ".join(cells) + r" \\"
    # Or else it would be read as an argument of the command that ends the line above.
    return "{}" + line if line.lstrip().startswith(("[", "*", "(")) else line


def _across(width: int, text: str) -> str:
    """Return a line whose text spans the whole table."""
    return rf"\multicolumn{{{width}}}{{l}}{{{text}}} \\"
