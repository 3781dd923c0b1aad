"""Tables and figures for a paper, from one run or the mean of several seeds."""

import logging
from collections.abc import Mapping, Sequence
from hashlib import sha256
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import plotly.graph_objects as go

from speakgr import tables
from speakgr.errors import UserError
from speakgr.report.figures import run_figures
from speakgr.runs.opened import Results, grouped_table, open_groups
from speakgr.utils.files import read_json, replacing, write_json

RECORD = ".speakgr-export.json"  # the checksum of each file that an export wrote
EXAM = {"trained": "Trained", "reworded": "Reworded", "unseen": "Unseen"}
PAIRED = {
    "mrr@10_difference": "MRR@10, difference",
    "ndcg@10_difference": "NDCG@10, difference",
    "fkl_reduction": "FKL, share removed",
}
HEADINGS = tables.DRIFT | tables.MECHANISM | tables.COST | PAIRED | {"seeds": "Seeds"}
# A page has room for a few intervals. The CSV has them all.
WITH_INTERVALS = ("mrr@10", "ndcg@10", "reworded", "fkl", *PAIRED)
log = logging.getLogger(__name__)


def write_export(
    folders: Sequence[str | Path],
    out: str | Path,
    against: str | None = None,
    columns: Sequence[str] = (),
) -> list[Path]:
    """Write `results.csv`, `results.tex`, and each figure as CSV, SVG and PDF. Returns them.

    They replace the whole of an earlier export in `out`, and no other file.
    against: the row that the others are paired with. columns: those of `results.tex`.
    """
    out = Path(out)
    groups = open_groups(folders, against)
    frames = {"results": grouped_table(groups)}
    images = {}
    for number, results in enumerate(groups.values(), start=1):
        if not results.rows():
            raise UserError(
                f"{results.runs[0].folder} has no finished method yet. Let it run, and try again."
            )
        prefix = f"{number}_" if len(groups) > 1 else ""
        for name, (figure, frame) in run_figures(results).items():
            frames[prefix + name] = frame
            images[f"{prefix}{name}.svg"] = images[f"{prefix}{name}.pdf"] = figure
    files = {
        f"{name}.csv": frame.to_csv(index=False, lineterminator="\n").encode()
        for name, frame in frames.items()
    }
    files["results.tex"] = _latex(groups, against, columns).encode()
    ours = _ours(out, [*files, *images])
    files |= _draw(images)

    # The record allows both versions meanwhile, so that a stopped export can be given again.
    new = {name: [sha256(content).hexdigest()] for name, content in files.items()}
    write_json(out / RECORD, {name: ours.get(name, []) + new.get(name, []) for name in ours | new})
    for name in ours.keys() - files.keys():
        (out / name).unlink()
    for name, content in files.items():
        with replacing(out / name) as draft:
            draft.write_bytes(content)
    write_json(out / RECORD, new)
    return [out / name for name in files]


def _ours(out: Path, wanted: Sequence[str]) -> dict[str, list[str]]:
    """The record of the files that are as an export left them. Refuses any other that is wanted."""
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


def _latex(groups: Mapping[str, Results], against: str | None, chosen: Sequence[str]) -> str:
    """One table. A line names each setting, if there are several or its model is random."""
    rows = {name: results.rows() for name, results in groups.items()}
    main: dict[str, str] = {}
    for name, results in groups.items():
        task = results.runs[0].task
        main |= tables.ranking_columns(task, rows[name]) if task in tables.RANKING else EXAM
    keys = chosen or [*main, "fkl", "perplexity", *(PAIRED if against else ()), "seeds"]
    columns = {key: (HEADINGS | main).get(key, key) for key in keys}
    columns = tables.present(columns, [*chain(*rows.values())])
    if unknown := [name for name in chosen if name not in columns]:
        raise UserError(
            f"These runs have no figure {unknown[0]!r}. Export without --columns to see them all. "
            "Notebook 06, `speakgr answers` and `speakgr benchmarks` measure more."
        )
    lines = []
    for name, results in groups.items():
        table = tables.results_table(rows[name], columns, intervals=chosen or WITH_INTERVALS)
        header, *own = tables.marked(table, *(run.folder for run in results.runs))
        if len(groups) > 1 or results.runs[0].config.model.name == "tiny":
            lines.append([f"{name}:"] + [""] * len(columns))
        lines += own
    frame = pd.DataFrame(lines, columns=header).replace("–", "--")
    tabular = frame.to_latex(index=False, escape=True, column_format="l" + "r" * len(columns))
    return (
        "% Needs \\usepackage{booktabs}. Brackets: 95% intervals, from Student's t over the seeds "
        f"or, for one run, over its test items. Paired with: {against or 'SFT'}.\n{tabular}"
    )


def _draw(images: dict[str, go.Figure]) -> dict[str, bytes]:
    """Each image's content, by its file's name."""
    import kaleido
    from kaleido.errors import ChromeNotFoundError

    with TemporaryDirectory() as folder:
        jobs = [
            {"fig": figure.update_layout(title="", margin_t=20), "path": Path(folder, name)}
            for name, figure in images.items()  # a paper has a caption in the title's place
        ]
        try:  # without MathJax, which would be fetched, and which no label needs
            kaleido.write_fig_from_object_sync(jobs, kopts={"mathjax": False}, cancel_on_error=True)
        except ChromeNotFoundError:
            log.warning(
                "The figures' numbers are written, but drawing them needs Chrome or Chromium. "
                "Install one, or run `plotly_get_chrome`, and export again."
            )
            return {}
        return {name: Path(folder, name).read_bytes() for name in images}
