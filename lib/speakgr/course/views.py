"""Tables and text for the notebooks. Whatever a user or a model wrote stays text."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import Any

from IPython.display import HTML

from speakgr.config import DataSettings
from speakgr.course.lesson import paper, reference_run
from speakgr.course.run import Run
from speakgr.data.passages import cut_passages
from speakgr.data.readers.sources import load_corpus
from speakgr.report.page import PAGES
from speakgr.report.standings import standings
from speakgr.runs import ADDED_FILE
from speakgr.tables import (
    DRIFT,
    RANKING,
    VERSUS,
    Table,
    added_table,
    answers_table,
    benchmarks_table,
    results_table,
    shares_table,
)
from speakgr.utils.spans import snippet

MACROS: Any = PAGES.get_template("views.html").module
WHOLE_TREE = "everything"
MOST_LISTED = 40
EXCERPT = 110  # characters
PAPER = "The paper (not reproduced)"


def _show(*parts: str) -> HTML:
    # Without the classes, JupyterLab would typeset whatever stands between two dollar signs.
    return HTML(f'<div class="mathjax_ignore tex2jax_ignore">{"".join(parts)}</div>')


def table(cells: Table, caption: str) -> HTML:
    return _show(MACROS.table(cells, caption))


def benchmarks(board: dict[str, Any], title: str) -> HTML:
    caption = f"{title}: a star marks a score that differs from base's in a paired test"
    return table(benchmarks_table(board), caption)


def _distinct(runs: Sequence[Run]) -> list[Run]:
    """Under the reference profile the reader's run is ours, and is shown once."""
    return [run for i, run in enumerate(runs) if run.folder not in [r.folder for r in runs[:i]]]


def _excerpt(run: Run, document: str) -> str:
    return f"{document}: {snippet(run.corpus.documents[document], EXCERPT)}"


def _on_test_data(run: Run) -> str:
    return f"{run!r}. Measured on the test queries and the test text"


def results(*runs: Run, language: bool = True) -> HTML:
    """Test figures, a table for each run. Without `language`, retrieval with its intervals."""
    tables = []
    for run in _distinct(runs):
        columns = RANKING[run.config.task] | (DRIFT if language else {})
        cells = results_table(list(run.rows.values()), columns, intervals=not language)
        tables.append(MACROS.table(cells, _on_test_data(run)))
    return _show(*tables)


def versus_sft(*runs: Run) -> HTML:
    """Each method against plain fine-tuning, paired on the same queries and text."""
    tables = []
    for run in _distinct(runs):
        cells = results_table(list(run.rows.values()), VERSUS, "versus_sft", intervals=True)
        tables.append(MACROS.table(cells, _on_test_data(run)))
    return _show(*tables)


def advice(run: Run, choices: Mapping[str, str]) -> HTML:
    """For each need, the method chosen for it, and what `run` measured of it against `sft`."""
    rows = {row["method"]: row for row in standings(run.folder, run.methods, None)}
    measure = rows["sft"]["measure"].upper()
    cells = [["If you", "Take", "SFT's drift removed", f"{measure} − SFT's", "Time / SFT's"]]
    for need, method in choices.items():
        row = rows[method]
        low, high = row["intervals"]["difference"]
        figures = [f"{1 - row['fkl'] / rows['sft']['fkl']:.0%}"]
        figures += [f"{row['difference']:+.3f} [{low:+.3f}, {high:+.3f}]"]
        cells.append([need, method, *figures, f"{row['cost']:.1f}" if "cost" in row else "–"])
    return table(cells, _on_test_data(run))


def paper_results(*methods: str) -> HTML:
    """A row for each setting in which the paper reports all these methods."""
    cells = [["Data, model", *methods]]
    for name, setting in paper()["results"].items():
        if not setting.keys() >= set(methods):
            continue
        figures = (setting[method] for method in methods)
        cells.append([name, *(f"{row['recall@10']:.3f} / {row['fkl']:.2f}" for row in figures)])
    return table(cells, f"{PAPER}: Recall@10 / FKL after 12,000 steps")


def sid_summary(*runs: Run) -> HTML:
    """Code use and collisions, with the nearest codes and as trained on."""
    header = ["Source", "Documents", "Levels × codes", "Codes in use, by level"]
    cells = [[*header, "Collision rate, nearest codes", "Collision rate in training"]]
    for run in _distinct(runs):
        found, settings = run.read("sid_diagnostics.json"), run.config.sids
        used = ", ".join(map(str, found["final"]["codes_used"]))
        rates = (f"{found[kind]['collision_rate']:.1%}" for kind in ("nearest", "final"))
        source = f"{run.title}, {Path(run.config.data.source).name}"
        cells.append(
            [source, f"{len(run.sids):,}", f"{settings.levels} × {settings.codes}", used, *rates]
        )
    sids = paper()["sids"]
    shape = f"{sids['levels']} × {sids['codes']}"
    cells.append(
        [PAPER, f"{sids['documents']:,}", shape, "not given", *[f"{sids['collisions']:.1%}"] * 2]
    )
    return table(cells, "SIDs")


def branches(run: Run) -> list[str]:
    """The prefixes that several documents share, the fullest first."""
    counts = Counter(prefix for sid in run.sids.values() for prefix in accumulate(sid))
    return [prefix for prefix, count in counts.most_common(200) if count > 1] + [WHOLE_TREE]


def documents_under(run: Run, prefix: str) -> HTML:
    start = "" if prefix == WHOLE_TREE else prefix
    found = sorted(("".join(sid), id_) for id_, sid in run.sids.items())
    found = [(sid, id_) for sid, id_ in found if sid.startswith(start)]
    cells = [["SID", "Document"], *([sid, _excerpt(run, id_)] for sid, id_ in found[:MOST_LISTED])]
    cut = f"; the first {MOST_LISTED} are listed" if len(found) > MOST_LISTED else ""
    return table(cells, f"{len(found)} documents under {prefix}{cut}")


def beams(run: Run, method: str, query: str) -> HTML:
    """The beams after each level, and each ranker's first three documents."""
    if not query.strip():
        return _show("Type a query and press Enter.")
    id_, sids = run.shown_queries.get(query), run.sids
    is_recorded = id_ and not run.removed  # a recording may be older than a removal
    found = (
        run.recorded("searches", method)[id_] if is_recorded else run.recorder.search(method, query)
    )
    relevant = run.corpus.relevant(id_) if id_ else []
    on_the_way = {prefix for document in relevant for prefix in accumulate(sids.get(document, []))}
    levels = [{sid: math.exp(score) for sid, score in level.items()} for level in found["levels"]]
    own = [id_ for sid in levels[-1] for id_, tokens in sids.items() if "".join(tokens) == sid]
    rankings = {method: own[:3], "bm25": found["bm25"], "dense": found["dense"]}
    listed = {
        name: "\n\n".join(("✓ " if id_ in relevant else "") + _excerpt(run, id_) for id_ in ids)
        for name, ids in rankings.items()
    }
    return _show(
        MACROS.beams(levels, on_the_way, f"{run.title}, {method}: {query}"),
        MACROS.columns(listed, "The first three documents of each"),
    )


def asked(run: Run, question: str) -> HTML:
    """Each model's own passage for a question, and its answer from it."""
    if not question.strip():
        return _show("Type a question and press Enter.")
    id_ = run.shown_queries.get(question)
    cells = [["Model", "Its answer", "Its passage"]]
    if id_ and not run.removed:
        for name in ["base", *run.methods]:
            said = run.recorded("asked", name)[id_]
            found = said["found"]
            tick = "✓ " if found in run.corpus.relevant(id_) else ""
            source = f"{tick}{found}: {run.corpus.documents[found]}" if found else "BM25 found none"
            cells.append([name, said["retrieved"], source])
    else:
        for name in run.methods:
            answer = run.recorder.loaded(name).ask(question)
            cells.append([name, answer.text, f"{answer.source.id}: {answer.source.passage}"])
    known = run.corpus.answers.get(id_ or "")
    return table(cells, f"{run.title}: {question}" + (f" ({known[0]})" if known else ""))


def sourced(run: Run, question: str) -> HTML:
    """The first method's answer, and the three best passages, whole."""
    if not question.strip():
        return _show("Type a question and press Enter.")
    loaded = run.recorder.loaded(run.methods[0])
    cells = [["Document", "Log-probability", "Passage"]]
    cells += [[one.id, f"{one.score:.2f}", one.passage] for one in loaded.search(question, k=3)]
    return _show(
        MACROS.columns({question: loaded.ask(question).text}, repr(run)),
        MACROS.table(cells, "The answer is from the first of these passages"),
    )


def conversations(run: Run) -> HTML:
    """What our reference run of `chat` did with the test questions."""
    return table(shares_table(run.read("test.json")), repr(run))


def answer_scores(*runs: Run) -> HTML:
    """Each run that has questions with answers."""
    scored = (run for run in _distinct(runs) if run.answers)
    return _show(*(MACROS.table(answers_table(run.answers), repr(run)) for run in scored))


def added(name: str) -> HTML:
    """One of our reference runs of `speakgr add`."""
    found = reference_run(name).read(ADDED_FILE)
    counts = f"{found['new']['documents']} documents added to {found['old']['documents']}"
    return table(added_table(found), f"Our reference run: {counts}, in {found['steps']} steps")


def passages(source: str | Path) -> HTML:
    """How a corpus is read and cut, by default."""
    settings = DataSettings()
    corpus = load_corpus(str(source))
    cut = cut_passages(corpus, settings.passage_words, settings.passage_overlap)
    cells = [["Document", "Characters", "The passage begins"]]
    cells += [
        [part.document, f"{part.start}–{part.end}", snippet(part.text(corpus), EXCERPT)]
        for part in cut[:MOST_LISTED]
    ]
    return table(cells, f"{len(corpus.documents)} documents in {len(cut)} passages")


def at_step(run: Run, method: str, step: int) -> HTML:
    """What the model says at a snapshot, and a fixed passage coloured by its KL."""
    snapshot = run.snapshots(method)[step]
    pairs = zip(run.read("base/samples.json"), snapshot["samples"], strict=True)
    cells = [["Prompt", "Before training", f"At step {step}"]]
    cells += [[before["prompt"], before["text"], now["text"]] for before, now in pairs]
    figures = f"FKL {snapshot['fkl']:.2f}, perplexity {snapshot['perplexity']:,.1f}"
    caption = f"{run.title}, {method} at step {step}. On the tuning text (validation): {figures}"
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
    if not prompt.strip():
        return _show("Type a prompt and press Enter.")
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


def mechanism(*runs: Run) -> HTML:
    cells = [["Source", "Method", "Leakage (nats)", "Change within V_text (nats)"]]
    cells[0] += ["Leakage's share", "Shared mass", "Last layer's residual drift"]
    for run in _distinct(runs):
        for method in run.methods:
            found = run.recorded("mechanism", method)
            leakage, within = found["leakage"], found["within_text"]
            # Where the student predicts the text better than its teacher, there is no share.
            share = f"{leakage / (leakage + within):.2%}" if within > 0 else "–"
            last = found["layers"]["all"]["drift"][-1]
            figures = [f"{leakage:.4f}", f"{within:.3f}", share, f"{found['shared_mass']:.1%}"]
            cells.append([run.title, method, *figures, f"{last:.2f}"])
    for method, found in paper()["mechanism"].items():
        share = f"{found['leakage_share']:.2%}" if "leakage_share" in found else "–"
        figures = [share, f"{found['shared_mass']:.1%}", f"{found['last_layer_drift']:.2f}"]
        cells.append([PAPER, method, "–", "–", *figures])
    return table(cells, "What changed, per token of test text")


def epsilon_sweep(run: Run) -> HTML:
    cells = [["ε", "Mean λ", "K at the end", "MRR@10", "FKL"]]
    for method in sorted(run.methods, key=lambda name: run.settings(name)["adaptive.epsilon"]):
        history, row = run.history(method), run.rows[method]
        weight = sum(record["lambda"] for record in history) / len(history)
        low, high = row["intervals"]["mrr@10"]
        figures = [f"{weight:.2f}", f"{history[-1]['smoothed_kl']:.2f}"]
        figures += [f"{row['mrr@10']:.3f} [{low:.3f}, {high:.3f}]", f"{row['fkl']:.3f}"]
        cells.append([f"{run.settings(method)['adaptive.epsilon']:g}", *figures])
    sweep = paper()["epsilon"]
    reported = [["ε", "Recall@10", "FKL"]]
    reported += [
        [key, f"{row['recall@10']:.3f}", f"{row['fkl']:.3f}"] for key, row in sweep.items()
    ]
    caption = f"{PAPER}: Qwen3-0.6B on MS MARCO"
    return _show(MACROS.table(cells, repr(run)), MACROS.table(reported, caption))
