"""Set a notebook's short run beside our recorded replication and the paper's results."""

from collections.abc import Iterator

from IPython.display import HTML

from speakgr import tables
from speakgr.course import views
from speakgr.course.lesson import paper
from speakgr.course.run import Run
from speakgr.runs import open_run
from speakgr.runs.folder import MANIFEST_FILE, Row, kind_of
from speakgr.runs.opened import data_and_model, open_groups
from speakgr.runs.results import reduction
from speakgr.utils.files import bundled

HEADINGS = tables.RETRIEVAL | tables.DRIFT | tables.VERSUS | tables.MECHANISM | tables.COST
PAPERS_MODEL = "Qwen3-0.6B"  # its smallest, and so the nearest to ours
PAPERS_STEPS = 12_000


def beside_the_paper(run: Run, *metrics: str) -> HTML:
    """Show these test metrics of the run's methods, and of the same methods in longer runs.

    The longer runs are those of our replication, averaged over their seeds, and the paper's.
    """
    own = [row for row in open_run(run.folder).counted_rows() if row["method"] in run.methods]
    kinds = set(map(kind_of, run.methods))
    columns = {"seeds": "Seeds"} | {metric: HEADINGS[metric] for metric in metrics}
    cells = [["Run", "Method", *columns.values()]]
    sources = [(f"{run.title}: {data_and_model(run)}", own)]
    for source, rows in [*_replication(), *_paper()]:
        sources.append((source, [row for row in rows if row["method"] in kinds]))
    for source, rows in sources:
        for number, line in enumerate(tables.results_table(rows, columns)[1:]):
            cells.append([source if number == 0 else "", *line])
    return views.table(cells, "This run, our replication and the paper, each on its own test data")


def _replication() -> Iterator[tuple[str, list[Row]]]:
    """Yield a name and the rows for each corpus of our replication."""
    manifests = sorted((bundled("reference") / "replication").rglob(MANIFEST_FILE))
    for name, results in open_groups(path.parent for path in manifests).items():
        yield f"Our replication: {name}", results.counted_rows()


def paper_rows(setting: str) -> list[Row]:
    """Return the paper's rows for one of its six settings, with the fraction of FKL removed."""
    by_method = paper()["results"][setting]
    rows = [{"method": method, **found} for method, found in by_method.items()]
    for row in rows:
        if row["method"] != "sft":
            row["fkl_reduction"] = reduction(row["fkl"], by_method["sft"]["fkl"])
    return rows


def _paper() -> Iterator[tuple[str, list[Row]]]:
    """Yield a name and the rows for each of the paper's corpora, and for its mechanism study."""
    reported = paper()
    for name in reported["results"]:
        if name.endswith(PAPERS_MODEL):
            yield f"The paper: {name}", [row | {"steps": PAPERS_STEPS} for row in paper_rows(name)]
    mechanism = reported["mechanism"].items()
    yield "The paper", [{"method": method, **found} for method, found in mechanism]
