"""Write docs/reproduction.md, the README's replication and the manual's figures from our runs.

Drawing the figures needs Chrome or Chromium.
"""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from speakgr.course import paper, reference_run
from speakgr.course.comparisons import paper_rows
from speakgr.report.claim_tables import claim_table, verdict_sentences
from speakgr.report.claims import CLAIMS, NOT_TESTED, commands, findings, open_study, summary
from speakgr.report.names import METHODS, display_name
from speakgr.report.plots import curves, method_colours, trade_off
from speakgr.runs import open_run
from speakgr.runs.folder import kind_of
from speakgr.runs.opened import Results, as_frame
from speakgr.runs.results import BASELINES, main_rate
from speakgr.tables import Table, markdown, results_table

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
ON_FIRST_PAGE = ["sft", "speakgr"]
MAIN = [*ON_FIRST_PAGE, "adaptive"]
AT_RATES = ["sft", "speakgr", "nullspace"]
LARGER = {"All of NQ": "nq-all", "360M": "360m"}
# The settings' names on the page. All have the same model.
SETTINGS = {
    "nq-open": "NQ",
    "xquad": "XQuAD",
    "amazon-office": "Amazon Office",
    "cehri_exam.json": "The authors' exam",
}
COLUMNS = {
    "recall@10": "Recall@10",
    "mrr@10": "MRR@10",
    "fkl": "FKL",
    "fkl_reduction": "FKL removed",
    "perplexity": "Perplexity",
    "top1_agreement": "Top-1",
    "sid_mass": "SID mass",
}
IN_README = re.compile(r"(?<=<!-- replication -->\n).*(?=<!-- end of replication -->)", re.DOTALL)


def headings(*keys: str) -> dict[str, str]:
    """Return these of `COLUMNS`, in this order."""
    return {key: COLUMNS[key] for key in keys}


def our_table(study: dict[str, Results]) -> Table:
    """Return each method's means over seeds, on both corpora of the replication."""
    rows = []
    for corpus in ("NQ", "XQuAD"):
        for row in study[corpus].rows():
            name = f"{corpus}: {display_name(row['method'])}"
            if row["method"] in MAIN:
                rows.append(row | {"method": name + seeds_of(row)})
            elif row["method"] in BASELINES["retrieval"]:  # the same under every seed
                rows.append(row | {"method": name, "intervals": {}})
    with_intervals = ["recall@10", "mrr@10", "fkl", "fkl_reduction"]
    return results_table(rows, COLUMNS, intervals=with_intervals, heading="Corpus and method")


def seeds_of(row: dict) -> str:
    """Return a remark such as `, 3 seeds`, or nothing for a row of the paper."""
    return f", {row['seeds']} seeds" if "seeds" in row else ""


def rows_of(methods: list[str], rows: list[dict]) -> list[dict]:
    """Return the rows that belong to these methods."""
    return [row for row in rows if row["method"] in methods]


def brief_table(groups: dict[str, list[dict]]) -> Table:
    """Return the measures that the paper's main table has, for each named group of rows."""
    rows = [
        row | {"method": f"{name}: {METHODS[row['method']]}{seeds_of(row)}"}
        for name, own in groups.items()
        for row in own
    ]
    columns = headings("recall@10", "fkl", "fkl_reduction", "perplexity")
    return results_table(rows, columns, heading="Run")


def rate_rows() -> list[dict]:
    """Return the rows of XQuAD's seed 0 that compare learning rates, each named with its rate."""
    results = open_run(HERE / "replication/xquad/seed-0")
    [run] = results.runs
    rows = []
    for row, validation in zip(results.rows(), results.rows("validation"), strict=True):
        kind = kind_of(row["method"])
        if kind in AT_RATES:
            rate = main_rate(run.settings(row["method"]))
            name = f"{METHODS[kind]}, {np.format_float_scientific(rate, trim='-', exp_digits=1)}"
            row |= {"method": name, "kind": kind, "rate": rate}
            row["validation_mrr@10"] = validation["mrr@10"]
            if kind == "nullspace":  # no SFT has its rate
                row["fkl_reduction"] = None
            rows.append(row)
    return sorted(rows, key=lambda row: (row["rate"], AT_RATES.index(row["kind"])))


def rate_table(rows: list[dict]) -> Table:
    """Return the retrieval and the forgetting of each method at each of its rates."""
    shown = ("mrr@10", "fkl", "fkl_reduction", "perplexity", "sid_mass")
    columns = {"validation_mrr@10": "MRR@10, validation"} | headings(*shown)
    return results_table(rows, columns, intervals=shown[:3], heading="Method and rate")


def rate_figure(rows: list[dict]) -> go.Figure:
    """Draw MRR@10 against FKL, with one colour for all the rates of a method."""
    by_kind = method_colours(AT_RATES)
    colours = {row["method"]: by_kind[row["kind"]] for row in rows}
    return trade_off(as_frame(rows), "mrr@10", colours=colours)


def rival_table() -> Table:
    """Return every trained method of NQ's seed 0, where the paper's baselines were run too."""
    rows = [
        row | {"method": display_name(row["method"])}
        for row in open_run(HERE / "replication/nq/seed-0").rows()
        if row["method"] not in BASELINES["retrieval"]
    ]
    shown = ("recall@10", "mrr@10", "fkl", "perplexity", "sid_mass")
    return results_table(rows, headings(*shown), intervals=shown[:3])


def larger_table() -> Table:
    """Return every row of the runs with a larger corpus and with a larger model."""
    rows = [
        row | {"method": f"{setting}: {display_name(row['method'])}"}
        for setting, name in LARGER.items()
        for row in open_run(HERE / name).rows()
    ]
    shown = ("recall@10", "mrr@10", "fkl", "fkl_reduction", "perplexity", "sid_mass")
    return results_table(rows, headings(*shown), intervals=shown[:4], heading="Setting and method")


def claim_section(found: pd.DataFrame, number: str) -> str:
    """Return a claim's part of the page: the paper's result, ours, the verdict and the commands."""
    claim = CLAIMS[number]
    table = claim_table(found, number)
    parts = [
        f"### {number}. {claim['says']}",
        f"The paper: {claim['paper']}",
        markdown(table) if len(table) > 1 else "",
        "\n".join(f"- **{sentence}**" for sentence in verdict_sentences(found, number)),
        claim.get("note", ""),
        f"```bash\n{commands(number)}\n```",
    ]
    return "\n\n".join(filter(None, parts))


def count_verdicts(judged: pd.DataFrame) -> str:
    """Return two sentences that count the verdicts."""
    effect = judged["effect"].value_counts()
    as_large = sum(judged["size"] == "holds")
    return (
        f"The effect holds for {effect.get('holds', 0)} claims, does not hold here for "
        f"{effect.get('does not hold here', 0)}, is too noisy to tell for "
        f"{effect.get('too noisy to tell', 0)}, and is not tested for {effect.get(NOT_TESTED, 0)}. "
        f"The size holds for {as_large or 'none'} of them."
    )


def readme_part(study: dict[str, Results]) -> str:
    """Return the paper's rows beside ours, and the first of the fixed prompts with its answers."""
    groups = {}
    for setting in ("MS MARCO, Qwen3-0.6B", "NQ, Qwen3-0.6B"):
        groups[f"Paper, {setting.partition(',')[0]}"] = rows_of(ON_FIRST_PAGE, paper_rows(setting))
    for corpus in ("NQ", "XQuAD"):
        groups[f"Ours, {corpus}"] = rows_of(ON_FIRST_PAGE, study[corpus].rows())

    run = reference_run("replication/nq/seed-0")
    lines = [f"{'Prompt':<12}{run.prompts[0]}"]
    for method in ("base", "sft", "speakgr"):
        said = run.read(f"{method}/samples.json")[0]["text"]
        lines.append(f"{METHODS[method]:<12}{json.dumps(said, ensure_ascii=False)}")
    answers = "\n".join(lines)
    return f"{markdown(brief_table(groups))}\n\n```text\n{answers}\n```\n"


def collapse_figure(results: Results) -> go.Figure:
    """Draw perplexity and Recall@10 by step, on validation data, with the range over seeds."""
    steps = results.curves().query("method in @ON_FIRST_PAGE")
    snapshots = steps["snapshot"].dropna()
    steps = steps.assign(**{"recall@10": snapshots.map(lambda taken: taken["recall@10"])})
    figure = curves(steps, "perplexity", "recall@10", names=METHODS)
    figure.update_yaxes(type="log", dtick=1, title="Perplexity (log scale)", col=1)
    return figure.update_layout(width=800, height=340)


study = {SETTINGS[name.partition(",")[0]]: results for name, results in open_study().items()}
found = findings(study)
judged = summary(found)
rates = rate_rows()
published = {setting: rows_of(MAIN, paper_rows(setting)) for setting in paper()["results"]}
template = (HERE / "reproduction.template").read_text(encoding="utf-8")
page = template.format(
    results=markdown(our_table(study)),
    rivals=markdown(rival_table()),
    rates=markdown(rate_table(rates)),
    larger=markdown(larger_table()),
    paper=markdown(brief_table(published)),
    counts=count_verdicts(judged),
    summary=markdown([["Claim", "Says", "Effect", "Size"], *judged.to_numpy().tolist()]),
    claims="\n\n".join(claim_section(found, number) for number in CLAIMS),
)
(ROOT / "docs/reproduction.md").write_text(page, encoding="utf-8")

readme = (ROOT / "README.md").read_text(encoding="utf-8")
part = readme_part(study)
(ROOT / "README.md").write_text(IN_README.sub(lambda _: part, readme), encoding="utf-8")

figures = {
    "replication": collapse_figure(study["NQ"]),
    "rates": rate_figure(rates),
    "office": trade_off(open_run(HERE / "office").table(), "ndcg@10", names=METHODS),
}
for name, figure in figures.items():
    figure.update_layout(margin_t=20).write_image(ROOT / f"docs/{name}.svg")
