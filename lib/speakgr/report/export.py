"""Tables and figures for a paper, from one run or the mean of several seeds."""

import logging
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import plotly.graph_objects as go

from speakgr.errors import UserError
from speakgr.report.figures import run_figures
from speakgr.runs import open_run
from speakgr.runs.opened import Results
from speakgr.tables import RANKING, marked, present, ranking_columns, results_table
from speakgr.utils.files import read_json, replacing, write_json

RECORD = ".speakgr-export.json"  # the checksum of each file that an export wrote
EXAM = {"trained": "Trained", "reworded": "Reworded", "unseen": "Unseen"}
# A page has room for a few intervals. The CSV has them all.
WITH_INTERVALS = ("mrr@10", "ndcg@10", "reworded", "fkl")
log = logging.getLogger(__name__)


def write_export(folders: Sequence[str | Path], out: str | Path) -> list[Path]:
    """Write `results.csv`, `results.tex`, and each figure as CSV, SVG and PDF. Returns them.

    They replace the whole of an earlier export in `out`, and no other file.
    """
    out = Path(out)
    run = open_run(*folders)
    if not run.rows():
        raise UserError(f"{folders[0]} has no finished method yet. Let it run, and try again.")
    figures = run_figures(run)
    frames = {"results": run.table()} | {name: frame for name, (_, frame) in figures.items()}
    files = {
        f"{name}.csv": frame.to_csv(index=False, lineterminator="\n").encode()
        for name, frame in frames.items()
    }
    files["results.tex"] = _latex(run).encode()
    images = {f"{name}.{kind}": figures[name][0] for name in figures for kind in ("svg", "pdf")}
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


def _latex(run: Results) -> str:
    rows = run.rows()
    task = run.runs[0].task
    columns = ranking_columns(task, rows) if task in RANKING else EXAM
    columns = present(columns | {"fkl": "FKL", "perplexity": "Perplexity", "seeds": "Seeds"}, rows)
    table = results_table(rows, columns, intervals=WITH_INTERVALS)
    header, *lines = marked(table, *(one.folder for one in run.runs))
    frame = pd.DataFrame(lines, columns=header).replace("–", "--")
    tabular = frame.to_latex(index=False, escape=True, column_format="l" + "r" * len(columns))
    spread = "seeds, from Student's t" if "seeds" in columns else "the test items"
    return f"% Needs \\usepackage{{booktabs}}. Brackets: 95% intervals over {spread}.\n{tabular}"


def _draw(images: dict[str, go.Figure]) -> dict[str, bytes]:
    """Each image's content, by its file's name."""
    import kaleido
    from kaleido.errors import ChromeNotFoundError

    with TemporaryDirectory() as folder:
        jobs = [{"fig": figure, "path": Path(folder, name)} for name, figure in images.items()]
        try:  # without MathJax, which would be fetched, and which no label needs
            kaleido.write_fig_from_object_sync(jobs, kopts={"mathjax": False}, cancel_on_error=True)
        except ChromeNotFoundError:
            log.warning(
                "The figures' numbers are written, but drawing them needs Chrome or Chromium. "
                "Install one, or run `plotly_get_chrome`, and export again."
            )
            return {}
        return {name: Path(folder, name).read_bytes() for name in images}
