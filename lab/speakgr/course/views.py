"""Show tables and text in the notebooks. Whatever a user or a model wrote is escaped."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from statistics import fmean
from typing import Any

import pandas as pd
from IPython.display import HTML

from speakgr import tables
from speakgr.course.lesson import paper
from speakgr.course.run import Run
from speakgr.data.spans import snippet
from speakgr.report import standings as report
from speakgr.report.names import heading
from speakgr.report.page import PAGES
from speakgr.runs.folder import BENCHMARKS_FILE
from speakgr.tables import Table
from speakgr.utils.sequences import grouped

MACROS: Any = PAGES.get_template("views.html").module
EXCERPT = 110  # characters
NO_MATCH = "No document shares a word with this query."  # only BM25 can find nothing
ON_TEST_DATA = "Measured on the test queries and the test text"


def _show(*parts: str) -> HTML:
    """Join pieces of HTML into one output of a cell."""
    # Without the classes, JupyterLab would typeset whatever stands between two dollar signs.
    return HTML(f'<div class="mathjax_ignore tex2jax_ignore">{"".join(parts)}</div>')


def table(cells: Table | pd.DataFrame, caption: str) -> HTML:
    """Show a data frame, with each interval beside its metric, or rows of text under a header."""
    if isinstance(cells, pd.DataFrame):
        cells = tables.frame_table(cells)
    return _show(MACROS.table(cells, caption))


def _of_each(runs: Sequence[Run], cells: Callable[[Run], Table], remark: str) -> HTML:
    """Show the table that `cells` makes of each run, with `remark` in its caption.

    Under the reference profile the reader's run is ours, so a repeated folder is shown once.
    """
    by_folder = grouped((run.folder, run) for run in runs)
    parts = []
    for run, *_ in by_folder.values():
        marked = tables.marked(cells(run), run.folder)
        parts.append(MACROS.table(marked, f"{run!r}. {remark}"))
    return _show(*parts)


def results(*runs: Run, language: bool = True) -> HTML:
    """Show a table of test metrics for each run.

    Without `language`, it has only the ranking metrics, with their intervals.
    """

    def cells(run: Run) -> Table:
        columns = tables.RANKING[run.config.task] | (tables.DRIFT if language else {})
        return tables.results_table(list(run.rows.values()), columns, intervals=not language)

    return _of_each(runs, cells, ON_TEST_DATA)


def metrics(run: Run, *keys: str) -> HTML:
    """Show these test metrics of a run, with their intervals."""
    columns = {key: heading(key) or key for key in keys}
    return table(tables.results_table(list(run.rows.values()), columns, intervals=True), repr(run))


def versus_sft(*runs: Run) -> HTML:
    """Compare each method with plain fine-tuning, paired on the same queries and text."""

    def cells(run: Run) -> Table:
        rows = list(run.rows.values())
        return tables.results_table(rows, tables.VERSUS, "versus_sft", intervals=True)

    return _of_each(runs, cells, ON_TEST_DATA)


def standings(run: Run) -> HTML:
    """Show each method's ranking quality, language ability and cost beside those of `sft`."""
    is_scored = run.has(BENCHMARKS_FILE) or (run.live and not run.config.recommends)
    board = run.benchmarks if is_scored else None
    cells = tables.standings_table(report.standings(run.folder, run.methods, board))
    remark = f"A star marks the Pareto front, and a lower DTIP is better. {report.PEER_RULE}"
    return table(tables.marked(cells, run.folder), f"{run!r}. {remark}")


def benchmarks(*runs: Run) -> HTML:
    """Show a table of benchmark scores for each run."""
    remark = "A star marks a score that differs from base's in a paired test"
    return _of_each(runs, lambda run: tables.benchmarks_table(run.benchmarks), remark)


def answer_scores(*runs: Run) -> HTML:
    """Show a table of question-answering scores for each run."""
    return _of_each(runs, lambda run: tables.answers_table(run.answers), "On the test questions")


def marks(run: Run) -> HTML:
    """Show how many answers each correction got right, fixed and broke."""
    return table(tables.corrections_table(list(run.rows.values())), repr(run))


def paper_results(*methods: str) -> HTML:
    """Show the paper's results, in each setting for which it reports all these methods."""
    cells = [["Data, model", *methods]]
    for name, setting in paper()["results"].items():
        if all(method in setting for method in methods):
            rows = [setting[method] for method in methods]
            scores = [f"{row['recall@10']:.3f} / {row['fkl']:.2f}" for row in rows]
            cells.append([name, *scores])
    return table(cells, "What the paper reports: Recall@10 / FKL after 12,000 steps")


def beams(run: Run, method: str, query: str) -> HTML:
    """Show the beams after each level of a search, and each ranker's first three documents."""
    corpus = run.corpus
    sids = run.sids
    query_id = run.shown_queries.get(query)
    if query_id:
        found = run.recorded("searches", method)[query_id]
    else:  # the reader typed it
        found = run.recorder.search(method, query)
    relevant = corpus.relevant(query_id) if query_id else []
    right_prefixes: set[str] = set()
    for document in relevant:
        right_prefixes.update(accumulate(sids.get(document, [])))
    levels = [{sid: math.exp(score) for sid, score in level.items()} for level in found["levels"]]

    documents_by_sid = grouped(("".join(tokens), id_) for id_, tokens in sids.items())
    probabilities = {}  # of the documents that the model finds, best first
    for sid, probability in levels[-1].items():
        for document in documents_by_sid.get(sid, []):
            probabilities[document] = probability
    rankings = {method: list(probabilities)[:3], "bm25": found["bm25"], "dense": found["dense"]}
    scores = {method: probabilities} | found.get("scores", {})  # an older recording has none

    def excerpt(name: str, id_: str) -> str:
        """Describe one result of the ranker `name`, with a tick if it is relevant."""
        score = f" ({scores[name][id_]:.3g})" if name in scores else ""
        tick = "✓ " if id_ in relevant else ""
        return f"{tick}{id_}{score}: {snippet(corpus.documents[id_], EXCERPT)}"

    listed = {}
    for name, ids in rankings.items():
        listed[name] = "\n\n".join(excerpt(name, id_) for id_ in ids) or NO_MATCH
    caption = "Each method's best three documents, with their probability, BM25 score or cosine"
    return _show(
        MACROS.beams(levels, right_prefixes, f"{run.title}, {method}: {query}"),
        MACROS.columns(listed, caption),
    )


def asked(run: Run, question: str) -> HTML:
    """Show the passage that each model finds for a question, and its answer from that passage."""
    corpus = run.corpus
    id_ = run.shown_queries.get(question)
    cells = [["Model", "Answer", "Retrieved passage"]]
    if id_:
        for name in ["base", *run.methods]:
            said = run.recorded("asked", name)[id_]
            found = said["found"]
            tick = "✓ " if found in corpus.relevant(id_) else ""
            source = f"{tick}{found}: {corpus.documents[found]}" if found else NO_MATCH
            cells.append([name, said["retrieved"], source])
    else:
        for name in run.methods:
            answer = run.recorder.loaded(name).ask(question)
            cells.append([name, answer.text, f"{answer.source.id}: {answer.source.passage}"])
    caption = f"{run.title}: {question}"
    if id_ and corpus.answers.get(id_):
        caption += f" ({corpus.answers[id_][0]})"
    return table(cells, caption)


def all_answers(run: Run) -> HTML:
    """Show each model's answer to each of `run.queries`, from the passage that it found."""
    answers = run.corpus.answers
    said = {name: run.recorded("asked", name) for name in ["base", *run.methods]}
    cells = [["Question", "Right answer", *said]]
    for question, id_ in run.shown_queries.items():
        right = answers[id_][0] if answers.get(id_) else "–"
        cells.append([question, right, *(own[id_]["retrieved"] for own in said.values())])
    return table(cells, f"{run.title}: each model's answer, from the passage that it retrieved")


def at_step(run: Run, method: str, step: int) -> HTML:
    """Show what the model says at a snapshot, and a fixed passage coloured by its KL."""
    snapshot = run.snapshots(method)[step]
    pairs = zip(run.read("base/samples.json"), snapshot["samples"], strict=True)
    cells = [["Prompt", f"At step {step}", "Before training"]]
    cells += [[before["prompt"], now["text"], before["text"]] for before, now in pairs]
    metrics = f"FKL {snapshot['fkl']:.2f}, perplexity {snapshot['perplexity']:,.1f}"
    if "recall@1" in snapshot:
        metrics += f", Recall@1 {snapshot['recall@1']:.2f}"
    caption = f"{run.title}, {method} at step {step}. On validation data: {metrics}"
    return _show(
        MACROS.table(cells, caption),
        MACROS.coloured({f"step {step}": snapshot["passage"]}, "Where the two models disagree"),
    )


def passage_by_step(run: Run, method: str) -> HTML:
    """Show the fixed passage coloured by its KL at each snapshot."""
    lines = {f"step {step}": found["passage"] for step, found in run.snapshots(method).items()}
    return _show(MACROS.coloured(lines, f"{run.title}, {method}: the KL before each token"))


def side_by_side(run: Run, prompt: str) -> HTML:
    """Show one sample from each model, all drawn with the same random numbers."""
    texts = {}
    for name in ["base", *run.methods]:
        said = {sample["prompt"]: sample["text"] for sample in run.read(f"{name}/samples.json")}
        texts[name] = said[prompt] if prompt in said else run.recorder.answer(name, prompt)
    return _show(MACROS.columns(texts, f"{run.title}: {prompt}"))


def rollouts(run: Run, prompt: str) -> HTML:
    """Show each trained model's sample for one of `run.prompts`, coloured by the speak loss."""
    position = run.prompts.index(prompt)
    found = {method: run.recorded("rollouts", method)[position] for method in run.methods}
    lines = {f"{method}, mean {fmean(line['kl']):.2f}": line for method, line in found.items()}
    return _show(MACROS.coloured(lines, f"{run.title}: {prompt}"))
