import csv
import operator
import re
import runpy
from collections import Counter
from pathlib import Path
from statistics import fmean, median
from urllib.parse import unquote, urlsplit

import plotly.graph_objects as go
import pytest

from speakgr.cli import main
from speakgr.course import reference_run
from speakgr.experiment.built_in import BUILT_IN
from speakgr.measure.intervals import bootstrap
from speakgr.model.pretrained import load_pretrained
from speakgr.report import write_report
from speakgr.runs import open_run
from speakgr.runs.folder import RunFolder
from speakgr.tables import (
    OTHER_DRIFT,
    benchmarks_table,
    corrections_table,
    markdown,
    records_table,
    results_table,
)
from speakgr.utils.files import bundled, read_json

ROOT = Path(__file__).parents[1]
TRAINED = "sft speakgr nullspace"
CORPORA = {"XQuAD": "xquad-seeds/seed-0", "SQuAD": "squad", "Cranfield": "cranfield"}
SEEDS = sorted(bundled("reference").glob("xquad-seeds/seed-*"))


def test_the_api_page_shows_the_example_method_as_it_is():
    source = (ROOT / "notebooks/reverse_kl.py").read_text(encoding="utf-8").partition("\n\n")[2]
    assert source in (ROOT / "docs/api.md").read_text(encoding="utf-8")


def test_the_examples_of_the_api_page_run(tmp_path, monkeypatch):
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    script = tmp_path / "examples.py"
    _, *examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)  # see test_short_path.py
    script.write_text("\n".join(examples), "utf-8")
    monkeypatch.chdir(tmp_path)
    rows = runpy.run_path(str(script))["rows"]
    assert [row["method"] for row in rows[4:]] == [
        *("sft", "speakgr", "StayClose"),
        *("TeacherText", "speakgr+Margin", "RandomWords", "EWC"),
        *("Damped@strength=0.1", "Damped@strength=0.3", "speakgr+Damped"),
    ]
    assert len({row["fkl"] for row in rows[4:]}) == 10


def read_page(path):
    """A Markdown page without its fenced code."""
    return re.sub(r"(?ms)^```.*?^```", "", path.read_text(encoding="utf-8"))


def over_seeds(columns, order=f"bm25 dense untrained {TRAINED}"):
    """A row that trains nothing is nearly the same under each seed."""
    found = {row["method"]: row for row in open_run(*SEEDS).rows()}
    rows = [
        row | ({} if "steps" in row else {"intervals": {}}) for row in map(found.get, order.split())
    ]
    return results_table(rows, columns, intervals=True)


def guided_table():
    """What guidance adds to BM25, with an interval over the paired test questions."""
    table = [["Method", "Corpus", "w", "Guided minus BM25"]]
    for corpus, name in CORPORA.items():
        run = RunFolder(bundled("reference") / name)
        bm25 = run.measures("bm25")["items"]["mrr@10"]
        for method in run.finished:
            guided = run.measures(method)["items"]["guided_mrr@10"]
            low, high = bootstrap(operator.sub, guided, bm25)
            gain = f"{fmean(guided) - fmean(bm25):+.3f} [{low:+.3f}, {high:+.3f}]"
            table.append([method, corpus, f"{run.rows[method]['search_weight']:g}", gain])
    return table


def leakage_table():
    table = [["Method", "Corpus", "WikiText-2", "Chat", "Passages"]]
    for corpus, name in CORPORA.items():
        for method, masses in read_json(bundled("reference") / name / "leakage.json").items():
            table.append([method, corpus, *(f"{mass:.0e}" for mass in masses.values())])
    others = read_json(bundled("reference") / "leakage/leakage.json")
    assert {*others, *TRAINED.split()} == set(BUILT_IN)
    texts = ("prose", "chat", "passages")
    most = [max(masses[text] for masses in others.values()) for text in texts]
    table.append(["any other", "`xquad-small`", *(f"{mass:.0e}" for mass in most)])
    return table


def results_tables():
    """Each page's sections, with the tables of results that they hold, in order."""
    guided = {"mrr@10": "MRR@10", "guided_mrr@10": "MRR@10, guided"}
    reranked = {"reread_mrr@10": "MRR@10, reranked"}
    drift = {"fkl": "FKL"}
    drifts = {"fkl_reduction": "FKL removed", "other_text_fkl": "FKL, LAMBADA"} | OTHER_DRIFT
    reading = {"gold_f1": "Right passage", "retrieved_f1": "Own passage", "none_f1": "No passage"}
    office, exam = map(reference_run, ["office", "crn-exam"])
    scored = {"ndcg@10": "NDCG@10", "fkl": "FKL", "benchmark_average": "Benchmarks"}

    def whole(run, columns):
        rows = [
            row for row in open_run(bundled("reference") / run).rows() if row["method"] != "base"
        ]
        return [results_table(rows, columns, intervals=True)]

    return {
        "README.md": {"Your own files": [over_seeds(guided | drift)]},
        "docs/results.md": {
            "XQuAD on three seeds": [
                over_seeds(guided | reranked | drift),
                over_seeds(drifts, TRAINED),
            ],
            "Question answering": [
                results_table(open_run(SEEDS[0]).rows(), reading, intervals=True)
            ],
            "SQuAD": whole("squad", {"recall@10": "Recall@10"} | guided | drift),
            "Cranfield": whole("cranfield", {"ndcg@10": "nDCG@10"} | guided | drift),
            "What guidance adds to BM25": [guided_table()],
            "SID tokens in ordinary text": [leakage_table()],
            "Chat": whole("chat", {"mrr@10": "MRR@10"} | reranked | drift),
        },
        "docs/recommendation.md": {
            "Results": [results_table(open_run(office.folder).rows(), scored, intervals=True)]
        },
        "docs/correcting.md": {
            "Results": [
                corrections_table(list(exam.rows.values())),
                benchmarks_table(exam.benchmarks),
            ]
        },
    }


@pytest.mark.parametrize(
    "page", ["README.md", "docs/results.md", "docs/recommendation.md", "docs/correcting.md"]
)
def test_tables_of_results_are_those_of_the_reference_runs(page):
    shown = {}
    for section in re.split(r"(?m)^#+ ", read_page(ROOT / page)):
        for table in re.findall(r"(?m)^\| Method .*(?:\n\|.*)*", section):
            shown.setdefault(section.partition("\n")[0], []).append(table)
    sections = results_tables()[page]
    assert shown == {heading: list(map(markdown, tables)) for heading, tables in sections.items()}


def test_the_page_of_claims_is_what_its_command_writes(monkeypatch):
    written = {}
    monkeypatch.setattr(Path, "write_text", lambda path, text, **_: written.update({path: text}))
    monkeypatch.setattr(go.Figure, "write_image", lambda _, path: written.update({path: None}))
    runpy.run_path(str(ROOT / "data/reference/reproduction.py"))
    page, readme = ROOT / "docs/reproduction.md", ROOT / "README.md"
    assert written[page] == page.read_text(encoding="utf-8")
    assert written[readme] == readme.read_text(encoding="utf-8")
    assert "Ours, NQ" in written[readme]
    assert len(re.findall(r"(?m)^\| [SOC]\d+ ", written[page])) == 19
    assert written.keys() - {page, readme} == set(ROOT.glob("docs/*.svg"))


def test_what_is_said_of_the_learning_rate():
    table = open_run(bundled("reference") / "replication/xquad/seed-0").table().set_index("method")
    table = table.drop("adaptive")
    slow, speakgr = table.loc["sft@lr=3e-4"], table.loc["speakgr"]
    assert slow.fkl_high < speakgr.fkl_low
    assert slow["mrr@10"] == pytest.approx(speakgr["mrr@10"], abs=0.01)
    at_rates = table.loc[["speakgr", "speakgr@lr=6e-4", "speakgr@lr=3e-4"]]
    assert at_rates.fkl_reduction.min() > 0.75 and at_rates["mrr@10_difference_high"].min() > 0
    assert set(table.index[table.sid_mass > 0.01]) == {"speakgr", "nullspace"}
    assert table.drop("base").fkl.idxmin() == table["mrr@10"].idxmin() == "nullspace"


def test_what_is_said_of_the_papers_baselines():
    run = reference_run("replication/nq/seed-0")
    table = open_run(run.folder).table().set_index("method").loc[run.methods]
    speakgr, replay = table.loc["speakgr"], table.loc["replay"]
    is_constant = table.index.str.contains("orbit|decay_share")
    decaying = table[~is_constant]
    assert decaying["recall@10_high"].min() > decaying["recall@10"].max()
    assert table[is_constant]["recall@10"].max() < decaying["recall@10_low"].min()
    assert table.fkl.idxmin() == "orbit@tau=0.007"
    assert replay.perplexity < speakgr.perplexity and table.sid_mass.idxmax() == "replay"
    assert 3.5 < replay.other_text_perplexity / speakgr.other_text_perplexity < 4


def test_what_is_said_of_the_controllers_target():
    run = RunFolder(bundled("reference") / "replication/nq/seed-0")
    for epsilon, weight in {0.25: 1, 0.5: 1, 2: 0.01}.items():
        history = run.history(f"adaptive@epsilon={epsilon}")
        assert {step["lambda"] for step in history[49:]} == {weight}
    assert run.rows["adaptive@epsilon=2"]["fkl"] > 2 * run.rows["adaptive"]["fkl"]


def test_what_is_said_of_orbits_last_merges():
    run = RunFolder(bundled("reference") / "replication/nq/seed-0")
    tight, middle = (run.history(f"orbit@tau={tau}") for tau in (0.007, 0.013))
    for history, steps_since_merge in ((tight, 1), (middle, 2)):
        assert [step["merged"] for step in reversed(history)].index(True) == steps_since_merge
    probed = [step["fkl"] for step in tight[24:275] if "fkl" in step]
    assert (min(probed), max(probed)) == pytest.approx((1.0, 3.7), abs=0.05)
    sft = run.history("sft@decay_share=0")[-10]["fkl"]
    assert 1 - tight[-10]["fkl"] / sft == pytest.approx(0.63, abs=0.005)
    assert 1 - middle[-10]["fkl"] / sft == pytest.approx(0.12, abs=0.005)


def test_what_is_said_of_the_larger_runs():
    table = open_run(bundled("reference") / "nq-all").table().set_index("method")
    sft, speakgr, slow = (table.loc[name] for name in ("sft", "speakgr", "sft@lr=3e-4"))
    assert sft["recall@10_high"] < speakgr["recall@10_low"]
    assert speakgr["recall@10_high"] < slow["recall@10_low"] and speakgr.fkl_high < slow.fkl_low
    assert speakgr.sid_mass == pytest.approx(0.24, abs=0.005)
    blocks = RunFolder(bundled("reference") / "360m").measures("speakgr")["items"]["fkl"]
    assert (median(blocks), max(blocks)) == pytest.approx((1.6, 9.3), abs=0.05)


def test_the_table_of_trials_has_their_figures():
    figures = [
        (row["mrr@10"], row["fkl"])
        for path in bundled("reference").glob("trials/*.csv")
        for row in csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    ]
    section = read_page(ROOT / "docs/results.md").partition("## How the defaults were chosen")[2]
    shown = re.findall(r"(?m)\| (0\.\d+) \| (0\.\d+) \|$", section.partition("\n## ")[0])
    assert sorted(shown) == sorted(figures)


def anchors(path):
    """The anchors that GitHub gives a page's headings; a repeated one is numbered."""
    headings = re.findall(r"(?m)^#+ (.*)", read_page(path))
    slugs = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def test_every_relative_link_and_anchor_resolves():
    patterns = ("*.md", "docs/**/*.md", "notebooks/*.md", "data/**/*.md")
    links = [
        (page, link)
        for pattern in patterns
        for page in ROOT.glob(pattern)
        for link in re.findall(r"\]\(([^)\s]+)\)", read_page(page))
        if not urlsplit(link).scheme
    ]
    broken = []
    for page, link in links:
        file, _, anchor = unquote(link).partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert links and broken == []


@pytest.mark.parametrize("name", ["xquad-seeds/seed-0", "360m", "course", "office"])
def test_a_reference_run_still_opens(name, tmp_path):
    page = write_report(bundled("reference") / name, tmp_path / "report.html")
    assert "What is the capital of France?" in page.read_text(encoding="utf-8")


def test_the_settings_of_every_reference_run_can_be_read():
    folders = [path.parent for path in bundled("reference").rglob("manifest.json")]
    assert {RunFolder(folder).config.seed for folder in folders} == {0, 1, 2}


def test_a_correction_is_used_as_its_page_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for part in load_pretrained("tiny"):
        part.save_pretrained("original")
    Path("pairs.csv").write_text("question,answer\nWhat is the capital of Peru?,Lima\n")
    settings = ["--set", "correct.epochs=60", "--set", "model.chat=false", "--items", "1"]
    assert (
        main(["correct", "pairs.csv", "--profile", "smoke", "--out", "runs/fixed", *settings]) == 0
    )
    page = (ROOT / "docs/correcting.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {"original": "original"})
    assert "Answer: Lima" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["ratios", "search", "rivals", "scale", "gpu", "gpu-qwen3"])
def test_the_tables_of_speed_are_those_of_the_recorded_bench(name):
    table = markdown(records_table(read_json(bundled("reference") / f"bench/{name}.json")))
    assert table in (ROOT / "docs/scale.md").read_text(encoding="utf-8")
