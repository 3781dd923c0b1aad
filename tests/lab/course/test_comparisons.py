from statistics import fmean

from bs4 import BeautifulSoup

from speakgr.course import beside_the_paper, reference_run
from speakgr.tables import MECHANISM
from speakgr.utils.files import bundled, read_json


def lines(view):
    """Return the table's lines, with each run's name repeated on all of its lines."""
    found = []
    for row in BeautifulSoup(view.data, "html.parser").select("tr"):
        name, *cells = (cell.get_text() for cell in row.select("th, td"))
        found.append([name or found[-1][0], *cells])
    return found


def test_a_run_stands_beside_the_replications_means_and_the_papers_results():
    run = reference_run("course", "sft,speakgr")
    _, *body = lines(beside_the_paper(run, "fkl", "fkl_reduction"))
    assert [line[1] for line in body] == ["sft", "speakgr"] * 5
    assert body[1][2:4] == ["1", f"{run.rows['speakgr']['fkl']:.3f}"]
    seeds = [read_json(path) for path in bundled("reference").glob("replication/nq/*/results.json")]
    on_nq = fmean(row["fkl"] for seed in seeds for row in seed["rows"] if row["method"] == "sft")
    assert "nq" in body[2][0] and body[2][2:4] == [str(len(seeds)), f"{on_nq:.3f}"]
    assert "NQ" in body[-1][0] and body[-1][3:] == ["1.044", "83.6%"]  # 1 − 1.044 / 6.379


def test_only_the_runs_kinds_of_method_and_the_sources_of_a_metric_are_shown():
    header, *body = lines(beside_the_paper(reference_run("course", "sft"), "shared_mass"))
    assert header[3] == MECHANISM["shared_mass"]
    assert [line[1] for line in body] == ["sft"] * 4
    assert body[-1][3] == "2.9%"
