"""Tables and text for the notebooks. Whatever a user or a model wrote stays text."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from statistics import fmean
from typing import Any

import pandas as pd
from IPython.display import HTML

from speakgr import tables
from speakgr.course.lesson import paper
from speakgr.course.run import Run
from speakgr.report import standings as report
from speakgr.report.page import PAGES
from speakgr.runs.folder import BENCHMARKS_FILE
from speakgr.tables import Table
from speakgr.utils.sequences import grouped
from speakgr.utils.spans import snippet

MACROS: Any = PAGES.get_template("views.html").module
EXCERPT = 110  # characters
ON_TEST_DATA = "Measured on the test queries and the test text"


def _show(*parts: str) -> HTML:
    # Without the classes, JupyterLab would typeset whatever stands between two dollar signs.
    return HTML(f'<div class="mathjax_ignore tex2jax_ignore">{"".join(parts)}</div>')


def table(cells: Table | pd.DataFrame, caption: str) -> HTML:
    """A data frame, with each interval beside its figure; or rows of text under a header."""
    if isinstance(cells, pd.DataFrame):
        cells = tables.frame_table(cells)
    return _show(MACROS.table(cells, caption))


def _of_each(runs: Sequence[Run], cells: Callable[[Run], Table], remark: str) -> HTML:
    """A table for each run. Under the reference profile the reader's is ours, and is shown once."""
    distinct = [same[0] for same in grouped((run.folder, run) for run in runs).values()]
    return _show(
        *(MACROS.table(tables.marked(cells(r), r.folder), f"{r!r}. {remark}") for r in distinct)
    )


def results(*runs: Run, language: bool = True) -> HTML:
    """Test figures, a table for each run. Without `language`, retrieval with its intervals."""

    def cells(run: Run) -> Table:
        columns = tables.RANKING[run.config.task] | (tables.DRIFT if language else {})
        return tables.results_table([*run.rows.values()], columns, intervals=not language)

    return _of_each(runs, cells, ON_TEST_DATA)


def versus_sft(*runs: Run) -> HTML:
    """Each method against plain fine-tuning, paired on the same queries and text."""
    paired = partial(tables.results_table, columns=tables.VERSUS, part="versus_sft", intervals=True)
    return _of_each(runs, lambda run: paired([*run.rows.values()]), ON_TEST_DATA)


def standings(run: Run) -> HTML:
    """Each method's ranking, language and cost, against `sft`."""
    is_scored = run.has(BENCHMARKS_FILE) or (run.live and not run.config.recommends)
    board = run.benchmarks if is_scored else None
    cells = tables.standings_table(report.standings(run.folder, run.methods, board))
    remark = f"A star marks the Pareto front; a lower DTIP is better. {report.PEER_RULE}"
    return table(tables.marked(cells, run.folder), f"{run!r}. {remark}")


def benchmarks(*runs: Run) -> HTML:
    remark = "A star marks a score that differs from base's in a paired test"
    return _of_each(runs, lambda run: tables.benchmarks_table(run.benchmarks), remark)


def answer_scores(*runs: Run) -> HTML:
    """Each run that has questions with answers."""
    return _of_each(runs, lambda run: tables.answers_table(run.answers), "On the test questions")


def marks(run: Run) -> HTML:
    """What each correction got right, fixed and broke."""
    return table(tables.corrections_table([*run.rows.values()]), repr(run))


def paper_results(*methods: str) -> HTML:
    """A row for each setting in which the paper reports all these methods."""
    cells = [["Data, model", *methods]]
    for name, setting in paper()["results"].items():
        if not setting.keys() >= set(methods):
            continue
        figures = (setting[method] for method in methods)
        cells.append([name, *(f"{row['recall@10']:.3f} / {row['fkl']:.2f}" for row in figures)])
    return table(cells, "The paper (not reproduced): Recall@10 / FKL after 12,000 steps")


def beams(run: Run, method: str, query: str) -> HTML:
    """The beams after each level, and each ranker's first three documents."""
    corpus = run.corpus
    sids = run.sids
    id_ = run.shown_queries.get(query)
    found = run.recorded("searches", method)[id_] if id_ else run.recorder.search(method, query)
    relevant = corpus.relevant(id_) if id_ else []
    on_the_way = {prefix for document in relevant for prefix in accumulate(sids.get(document, []))}
    levels = [{sid: math.exp(score) for sid, score in level.items()} for level in found["levels"]]
    named = {id_: "".join(tokens) for id_, tokens in sids.items()}
    own = {id_: chance for sid, chance in levels[-1].items() for id_ in named if named[id_] == sid}
    rankings = {method: [*own][:3], "bm25": found["bm25"], "dense": found["dense"]}
    scores = {method: own} | found.get("scores", {})  # a recording of format 2 has none

    def excerpt(name: str, id_: str) -> str:
        score = f" ({scores[name][id_]:.3g})" if name in scores else ""
        return f"{'✓ ' * (id_ in relevant)}{id_}{score}: {snippet(corpus.documents[id_], EXCERPT)}"

    listed = {name: "\n\n".join(excerpt(name, i) for i in ids) for name, ids in rankings.items()}
    return _show(
        MACROS.beams(levels, on_the_way, f"{run.title}, {method}: {query}"),
        MACROS.columns(listed, "The first three of each, with a probability, BM25 score or cosine"),
    )


def asked(run: Run, question: str) -> HTML:
    """Each model's own passage for a question, and its answer from it."""
    corpus = run.corpus
    id_ = run.shown_queries.get(question)
    cells = [["Model", "Its answer", "Its passage"]]
    if id_:
        for name in ["base", *run.methods]:
            said = run.recorded("asked", name)[id_]
            found = said["found"]
            tick = "✓ " if found in corpus.relevant(id_) else ""
            source = f"{tick}{found}: {corpus.documents[found]}" if found else "BM25 found none"
            cells.append([name, said["retrieved"], source])
    else:
        for name in run.methods:
            answer = run.recorder.loaded(name).ask(question)
            cells.append([name, answer.text, f"{answer.source.id}: {answer.source.passage}"])
    known = corpus.answers.get(id_ or "")
    return table(cells, f"{run.title}: {question}" + (f" ({known[0]})" if known else ""))


def at_step(run: Run, method: str, step: int) -> HTML:
    """What the model says at a snapshot, and a fixed passage coloured by its KL."""
    snapshot = run.snapshots(method)[step]
    pairs = zip(run.read("base/samples.json"), snapshot["samples"], strict=True)
    cells = [["Prompt", f"At step {step}", "Before training"]]
    cells += [[before["prompt"], now["text"], before["text"]] for before, now in pairs]
    figures = f"FKL {snapshot['fkl']:.2f}, perplexity {snapshot['perplexity']:,.1f}"
    if "recall@1" in snapshot:
        figures += f", Recall@1 {snapshot['recall@1']:.2f}"
    caption = f"{run.title}, {method} at step {step}. On validation data: {figures}"
    return _show(
        MACROS.table(cells, caption),
        MACROS.coloured({f"step {step}": snapshot["passage"]}, "Where the two models disagree"),
    )


def passage_by_step(run: Run, method: str) -> HTML:
    """The fixed passage at every third snapshot, ending with the last."""
    snapshots = list(run.snapshots(method).items())[::-3][::-1]
    lines = {f"step {step}": snapshot["passage"] for step, snapshot in snapshots}
    return _show(MACROS.coloured(lines, f"{run.title}, {method}: the KL before each token"))


def side_by_side(run: Run, prompt: str) -> HTML:
    """One sample from each model, all from the same random numbers."""
    texts = {}
    for name in ["base", *run.methods]:
        said = {sample["prompt"]: sample["text"] for sample in run.read(f"{name}/samples.json")}
        texts[name] = said[prompt] if prompt in said else run.recorder.answer(name, prompt)
    return _show(MACROS.columns(texts, f"{run.title}: {prompt}"))


def rollouts(run: Run, prompt: str) -> HTML:
    """Each trained model's own sample for one of `run.prompts`, coloured by the speak loss."""
    position = run.prompts.index(prompt)
    found = {method: run.recorded("rollouts", method)[position] for method in run.methods}
    lines = {f"{method}, mean {fmean(line['kl']):.2f}": line for method, line in found.items()}
    return _show(MACROS.coloured(lines, f"{run.title}: {prompt}"))
