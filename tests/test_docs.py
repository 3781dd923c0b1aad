import csv
import re
import runpy
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from speakgr.cli import main
from speakgr.course import reference_run
from speakgr.measure.intervals import paired_p_value
from speakgr.model.pretrained import load_pretrained
from speakgr.report import write_report
from speakgr.report.standings import standings
from speakgr.runs import Run, open_run
from speakgr.tables import (
    ANSWERS,
    DRIFT,
    NEXT_ITEM,
    OTHER_DRIFT,
    RETRIEVAL,
    VERSUS,
    added_table,
    benchmarks_table,
    chance_table,
    corrections_table,
    markdown,
    records_table,
    results_table,
    shares_table,
    standings_table,
)
from speakgr.utils.files import bundled, read_json

ROOT = Path(__file__).parents[1]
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
    assert [row["method"] for row in rows[3:]] == [
        *("sft", "speakgr", "StayClose"),
        *("Damped@strength=0.1", "Damped@strength=0.3", "speakgr+Damped"),
    ]
    assert len({row["fkl"] for row in rows[3:]}) == 6


def read_page(path):
    """A Markdown page without its fenced code."""
    return re.sub(r"(?ms)^```.*?^```", "", path.read_text(encoding="utf-8"))


def measured(run, methods, columns, part=None, intervals=False):
    """The table of one reference run: its test figures, unless `part` names others."""
    rows = Run(bundled("reference") / run).rows
    chosen = [rows[method] for method in methods.split()]
    return results_table(chosen, columns, part, intervals=intervals)


def over_seeds(columns):
    """A row that trains nothing is the same under each seed."""
    found = {row["method"]: row for row in open_run(*SEEDS).rows()}
    assert {row["seeds"] for row in found.values()} == {3}
    order = "base bm25 dense sft speakgr nullspace"
    rows = [
        row | ({} if "steps" in row else {"intervals": {}}) for row in map(found.get, order.split())
    ]
    return results_table(rows, columns, intervals=True)


def results_tables():
    """Each page's sections, with the tables of results that they hold, in order."""
    both, trained = RETRIEVAL | DRIFT, "sft speakgr adaptive"
    full, small, high = "xquad", "xquad-small", "xquad-small-high-rate"
    strict = "adaptive@epsilon=0.12@min_weight=0.5@max_weight=4"
    epsilons = "adaptive@epsilon=0.3 adaptive adaptive@epsilon=1.2"
    ahead = "speakgr speakgr@rollout_every=1"
    cheap = "sft sft@decay_share=0 nullspace speakgr speakgr@prompts=1@rollout_every=24"
    cheap += " speakgr@prompts=1@text=fixed speakgr@prompts=2@passage_every=0@rollout_every=12"
    timed = {"train_seconds": "Training (s)", "mrr@10": "MRR@10", "fkl": "FKL"} | OTHER_DRIFT
    brief = {"mrr@10": "MRR@10", "fkl": "FKL"}
    spoken = brief | OTHER_DRIFT
    graded = {"ndcg@10": "nDCG@10"} | spoken
    added = read_json(bundled("reference") / "xquad-small-added/added.json")
    ranking = {"mrr@10": "MRR@10", "reread_mrr@10": "MRR@10, reread"}
    reading = {f"gold_{key}": ANSWERS[key] for key in ("exact_match", "f1", "f1_ratio")}
    reading |= {"retrieved_f1": "F1, own passage", "none_f1": "F1, no passage"}
    shares = {key: VERSUS[key] for key in ("mrr@10_ratio", "fkl_reduction")}
    drifts = {"fkl": "FKL", "other_text_fkl": "FKL, LAMBADA"} | OTHER_DRIFT
    headline = ranking | {"fkl": "FKL"}
    return {
        "README.md": {"Results": [over_seeds(headline)]},
        "docs/results.md": {
            "XQuAD on three seeds": [over_seeds(shares)],
            "Retrieval": [over_seeds(RETRIEVAL | ranking)],
            "Drift": [over_seeds(drifts | {key: DRIFT[key] for key in ("perplexity", "sid_mass")})],
            "Question answering": [
                results_table(open_run(SEEDS[0]).rows(), reading, intervals=True)
            ],
            "A larger model": [
                measured("360m", "bm25 sft nullspace", spoken, intervals=True),
                measured("360m", "nullspace", VERSUS, "versus_sft", intervals=True),
            ],
            "Cranfield": [
                measured("cranfield", "bm25 dense sft nullspace", graded, intervals=True),
                measured("cranfield", "nullspace", VERSUS, "versus_sft", intervals=True),
            ],
            "The paper's short prompts": [measured(full, trained, brief, intervals=True)],
            "Choice of learning rate": [
                measured(full, "sft@lr=1.5e-4 sft sft@lr=6e-4", both, "validation")
            ],
            "80 paragraphs at learning rate 1e-3": [
                measured(high, f"bm25 dense {trained}", RETRIEVAL, intervals=True),
                measured(high, f"base {trained}", DRIFT, intervals=True),
                measured(high, trained, VERSUS, "versus_sft", intervals=True),
            ],
            "Three values of ε": [measured(high, epsilons, both)],
            "80 paragraphs at lower learning rates": [
                measured(small, "sft@lr=1e-4 speakgr@lr=1e-4 sft speakgr", both),
                measured(small, "speakgr@lr=1e-4 speakgr", VERSUS, "versus_sft", intervals=True),
            ],
            "Adding documents": [added_table(added)],
            "A larger λ": [measured(full, f"speakgr adaptive {strict}", both, "validation")],
            "More prompts": [measured(small, "sft speakgr speakgr@prompts=12", both, "validation")],
            "Sampling ahead": [
                measured(small, ahead, RETRIEVAL, intervals=True),
                measured(small, ahead, DRIFT, intervals=True),
            ],
            "Chat": [measured("chat", "bm25 chat", ranking | spoken, intervals=True)],
            "The course's run": [
                measured("course", f"base bm25 {trained}", both),
                measured("course", trained, VERSUS, "versus_sft", intervals=True),
            ],
        },
        "docs/scale.md": {"The cost of keeping language": [measured("cost", cheap, timed)]},
    }


@pytest.mark.parametrize("page", ["README.md", "docs/results.md", "docs/scale.md"])
def test_tables_of_results_are_those_of_the_reference_runs(page):
    shown = {}
    for section in re.split(r"(?m)^#+ ", read_page(ROOT / page)):
        for table in re.findall(r"(?m)^\|.*(?:\n\|.*)*", section):
            if re.search(r"(?m)^\| (Method|base|bm25|dense|sft|speakgr|adaptive)\b", table):
                shown.setdefault(section.partition("\n")[0], []).append(table)
    sections = results_tables()[page]
    assert shown == {heading: list(map(markdown, tables)) for heading, tables in sections.items()}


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


@pytest.mark.parametrize(
    "name",
    ["xquad", "xquad-small", "xquad-small-added", "xquad-small-high-rate", "course", "office"],
)
def test_a_reference_run_still_opens(name, tmp_path):
    page = write_report(bundled("reference") / name, tmp_path / "report.html")
    assert "What is the capital of France?" in page.read_text(encoding="utf-8")


def test_the_settings_of_every_reference_run_can_be_read():
    folders = [path.parent for path in bundled("reference").rglob("manifest.json")]
    assert {Run(folder).config.seed for folder in folders} == {0, 1, 2}


def baseline_tables():
    """Each page, with the tables that it must hold."""
    rivals, office = reference_run("rivals"), reference_run("office")
    reread = {"mrr@10": "MRR@10", "reread_mrr@10": "MRR@10, reread", "fkl": "FKL"}
    corrected = [reference_run(name) for name in ("exam", "exam-chat")]
    return {
        "choosing": [
            standings_table(standings(rivals.folder, rivals.methods, rivals.benchmarks)),
            benchmarks_table(rivals.benchmarks),
            chance_table(rivals.benchmarks),
            results_table(list(reference_run("nullspace").rows.values()), reread, intervals=True),
        ],
        "results": [shares_table(read_json(bundled("reference") / "npm/conversations.json"))],
        "recommendation": [
            results_table(list(office.rows.values()), NEXT_ITEM, intervals=True),
            standings_table(standings(office.folder, office.methods, None)),
        ],
        "correcting": [
            *(corrections_table(list(run.rows.values())) for run in corrected),
            benchmarks_table(corrected[0].benchmarks),
        ],
    }


def test_the_tables_of_the_baselines_are_those_of_the_reference_runs():
    for page, tables in baseline_tables().items():
        text = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8")
        assert [table for table in map(markdown, tables) if table not in text] == []


def test_the_paired_test_on_office_is_that_of_the_reference_run():
    sft, prefix, markov = (
        read_json(bundled("reference") / f"office/{name}/measures.json")["items"]["recall@10"]
        for name in ("sft", "prefix", "markov")
    )
    page = (ROOT / "docs/recommendation.md").read_text(encoding="utf-8")
    assert f"`markov` (paired p = {paired_p_value(sft, markov):.3f})" in page
    assert f"`prefix` (p = {paired_p_value(sft, prefix):.3f})" in page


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


@pytest.mark.parametrize("name", ["ratios", "rivals", "scale"])
def test_the_tables_of_speed_are_those_of_the_recorded_bench(name):
    table = markdown(records_table(read_json(bundled("reference") / f"bench/{name}.json")))
    assert table in (ROOT / "docs/scale.md").read_text(encoding="utf-8")
