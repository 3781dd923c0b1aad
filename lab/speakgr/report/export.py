"""Tables and figures for a paper, from one run, the mean of several seeds, or a grid."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import plotly.graph_objects as go

from speakgr import tables
from speakgr.errors import UserError
from speakgr.report.colours import distinct_colours
from speakgr.report.figures import run_figures
from speakgr.report.latex import results_tex
from speakgr.report.names import EXAM, display_name, heading, shown_column
from speakgr.runs.folder import Row, kind_of
from speakgr.runs.grid import Grid
from speakgr.runs.opened import Results, as_frame, data_and_model, group_folders
from speakgr.utils.files import read_json, replacing, write_json
from speakgr.utils.sequences import grouped

RECORD = ".speakgr-export.json"  # the checksum of each file that an export wrote
# Where a spreadsheet would begin a formula. Some also split cells at semicolons and tabs.
FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"]*[=+\-@])")
log = logging.getLogger(__name__)


def write_export(
    folders: Sequence[str | Path],
    out: str | Path,
    against: str | None = None,
    columns: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
) -> list[Path]:
    """Write `results.csv`, `results.tex`, and each figure as CSV, SVG and PDF, and list them.

    They replace the whole of an earlier export in `out`, and no other file. `against` is the row
    that the others are paired with, `columns` are those of `results.tex`, and `names` holds the
    user's own display names for methods.
    """
    groups = {
        title: Results(*group, against=against) for title, group in group_folders(folders).items()
    }
    whole_grid = Grid([run for results in groups.values() for run in results.runs])
    rows = {title: results.rows(within=whole_grid) for title, results in groups.items()}
    for title, results in groups.items():
        if not rows[title]:
            raise UserError(
                f"{results.runs[0].folder} has no finished method yet. Let it run, and try again."
            )

    lines = _lines(groups, rows)
    _check_names(names or {}, lines)
    shown = {line: display_name(line, names) for line in lines}
    colours = distinct_colours(lines)
    for own_rows in rows.values():
        for row in own_rows:
            row["name"] = display_name(row["method"], names)
            row.setdefault("seeds", 1)
    peer = display_name(against or "sft", names)
    files = {"results.tex": _latex(groups, rows, peer, bool(against), columns).encode()}

    frames = [as_frame(own).assign(setting=title) for title, own in rows.items()]
    files["results.csv"] = as_csv(pd.concat(frames))
    images = {}
    for number, results in enumerate(groups.values(), start=1):
        prefix = f"{number}_" if len(groups) > 1 else ""
        for name, (figure, frame) in run_figures(results, shown, colours).items():
            files[f"{prefix}{name}.csv"] = as_csv(frame)
            images[f"{prefix}{name}.svg"] = figure
            images[f"{prefix}{name}.pdf"] = figure
    return _write(Path(out), files, images)


def as_csv(frame: pd.DataFrame) -> bytes:
    """Write a table as CSV, with an apostrophe before any text that would be run as a formula."""

    def as_text(value: object) -> object:
        """Guard a text. A number stays a number, even a negative one."""
        return FORMULA.sub("'", value) if isinstance(value, str) else value

    guarded = frame.astype(object).map(as_text).rename(columns=as_text)
    return guarded.to_csv(index=False, lineterminator="\n").encode()


def _lines(groups: Mapping[str, Results], rows: Mapping[str, list[Row]]) -> list[str]:
    """List every method and variant that a table or a figure will show, finished or not."""
    lines = []
    for title, results in groups.items():
        grid = results.grid()
        for run in results.runs:
            lines += [grid.variant(run, method) for method in run.manifest["methods"]]
        # The baselines come last, so that the trained methods get the colours that differ most.
        lines += [row.get("variant") or row["method"] for row in rows[title]]
    return list(dict.fromkeys(lines))


def _check_names(names: Mapping[str, str], lines: Collection[str]) -> None:
    """Refuse a display name that is empty, that no method would get, or that two would share."""
    for method, name in names.items():
        if not name.strip():
            raise UserError(f"--name: the name for {method} is empty. Give some text.")
        if not any(_is_named_by(method, line) for line in lines):
            raise UserError(
                f"--name: these runs have no method {method!r}. Choose from {', '.join(lines)}."
            )
    for name, same in grouped((display_name(line, names), line) for line in lines).items():
        if len(same) > 1:
            raise UserError(
                f"{same[0]} and {same[1]} would both be shown as {name!r}. "
                "Give one of them another name with --name."
            )


def _is_named_by(method: str, line: str) -> bool:
    """Tell whether `line` is this method, a variant of it, or a combination that holds it."""
    return line == method or line.startswith(f"{method}@") or method in kind_of(line).split("+")


def _latex(
    groups: Mapping[str, Results],
    rows: Mapping[str, list[Row]],
    peer: str,
    is_paired: bool,
    chosen: Sequence[str],
) -> str:
    """Choose the columns of `results.tex`, and write it."""
    all_rows = [row for own in rows.values() for row in own]
    all_runs = [run for results in groups.values() for run in results.runs]
    # Other data or another model changes many settings. Only the CSV has room for those.
    comparable = grouped((data_and_model(run), run) for run in all_runs)
    settings = list(dict.fromkeys(key for some in comparable.values() for key in Grid(some).varied))
    settings += [key for key in chosen if key in Grid(all_runs).varied and key not in settings]

    chosen = [shown_column(key) for key in chosen if key not in settings]
    usual = _usual_columns([run.task for run in all_runs], all_rows, is_paired)
    keys = chosen or list(usual)
    intervals = chosen or [key for key, has_interval in usual.items() if has_interval]
    columns = tables.present({key: heading(key) or key for key in keys}, all_rows)
    for key in chosen:
        if key not in columns or key in ("method", "variant", "name", "intervals"):
            raise UserError(
                f"These runs have no metric {key!r}. Export without --columns to see them all. "
                "Notebook 06, `speakgr answers` and `speakgr benchmarks` measure more."
            )
    needs_titles = len(groups) > 1 or all_runs[0].config.model.name == "tiny"
    titled = rows if needs_titles else {"": all_rows}
    return results_tex(titled, settings, columns, intervals, peer)


def _usual_columns(tasks: Sequence[str], rows: Sequence[Row], is_paired: bool) -> dict[str, bool]:
    """Return the default columns of `results.tex`, and whether each shows its interval.

    A page has room for only a few intervals. The CSV has them all.
    """
    main = [tables.MAIN_MEASURE.get(task, "reworded") for task in tasks]
    columns: dict[str, bool] = {}
    for task in tasks:
        metrics = tables.ranking_columns(task, rows) if task in tables.RANKING else EXAM
        columns |= {key: key in main for key in metrics}
    columns |= {"fkl": True, "perplexity": False}
    if is_paired:
        columns |= {f"{key}_difference": True for key in main} | {"fkl_change": True}
    if any(row["seeds"] > 1 for row in rows):
        columns["seeds"] = False
    return columns


def _write(out: Path, files: dict[str, bytes], images: dict[str, go.Figure]) -> list[Path]:
    """Put the files and the rendered images in the place of an earlier export, and list them."""
    ours = _ours(out, [*files, *images])
    files = files | _draw(images)

    # The record allows both versions meanwhile, so that a stopped export can be given again.
    new = {name: [sha256(content).hexdigest()] for name, content in files.items()}
    both = {name: ours.get(name, []) + new.get(name, []) for name in ours | new}
    write_json(out / RECORD, both)
    for name in ours.keys() - files.keys():
        (out / name).unlink()
    for name, content in files.items():
        with replacing(out / name) as draft:
            draft.write_bytes(content)
    write_json(out / RECORD, new)
    return [out / name for name in files]


def _ours(out: Path, wanted: Sequence[str]) -> dict[str, list[str]]:
    """Return the checksums of the files that are as an export left them.

    Refuse any other file whose name is `wanted`, since writing it would destroy the user's work.
    """
    record = read_json(out / RECORD) if (out / RECORD).exists() else {}
    ours = {}
    for path in sorted(out.glob("*")):
        allowed = record.get(path.name)
        if allowed and path.is_file() and sha256(path.read_bytes()).hexdigest() in allowed:
            ours[path.name] = allowed
        elif path.name in wanted:
            raise UserError(
                f"{path} would be overwritten, and it is not as an export left it. "
                "Nothing was written. Rename or delete it, or choose another --out."
            )
    return ours


def _draw(images: dict[str, go.Figure]) -> dict[str, bytes]:
    """Render each figure, and return the content of each file by its name."""
    import kaleido
    from kaleido.errors import ChromeNotFoundError

    with TemporaryDirectory() as folder:
        jobs = []
        for name, figure in images.items():
            figure.update_layout(title="", margin_t=20)  # a paper has a caption instead
            jobs.append({"fig": figure, "path": Path(folder, name)})
        try:  # without MathJax, which would be fetched, and which no label needs
            kaleido.write_fig_from_object_sync(jobs, kopts={"mathjax": False}, cancel_on_error=True)
        except ChromeNotFoundError:
            log.warning(
                "The figures' numbers are written, but drawing them needs Chrome or Chromium. "
                "Install one, or run `plotly_get_chrome`, and export again."
            )
            return {}
        return {name: Path(folder, name).read_bytes() for name in images}
