"""Carry out the `speakgr` commands. Slow imports wait until the arguments have been checked."""

import argparse
import os
from itertools import islice
from pathlib import Path
from typing import Any

from speakgr import tables
from speakgr.cli.printing import print_json
from speakgr.config import Config, default_folder, load_config, parse_assignments, read_toml
from speakgr.data.passages import cut_passages
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.sources import load_corpus
from speakgr.data.splits import NO_SCORE_NOTE, PSEUDO_NOTE, score_note, split_queries
from speakgr.headless.folder import notebooks_folder
from speakgr.headless.parameters import (
    named_settings,
    read_overrides,
    read_parameter,
)
from speakgr.report.standings import PEER_RULE, standings
from speakgr.runs.folder import BENCHMARKS_FILE, CHANGES_FILE, REPORT_FILE, SPLITS_FILE, RunFolder
from speakgr.tables import markdown
from speakgr.utils.files import read_json

SCRIPTS = ("reverse_kl.py", "sweep.py")  # copied along with the whole course


def _overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    """Gather the settings that the command line gives.

    `--set` overrides options such as `--seed`, and those override the `--config` file.
    """
    given = vars(arguments)
    overrides = read_toml(arguments.config) if arguments.config else {}
    overrides |= named_settings(given.get("data"), given.get("model"), given.get("seed"))
    if given.get("device"):
        overrides["device"] = arguments.device
    return overrides | parse_assignments(arguments.set)


def notebooks(arguments: argparse.Namespace) -> None:
    """Execute the notebooks, or only copy them if `--copy` is given."""
    from speakgr.headless import runner

    parameters = _parameters(arguments)
    everything = bool(arguments.copy) or parameters.get("profile") == "reference"
    paths = runner.find(arguments.notebooks, everything=everything)
    if arguments.copy:
        scripts = [] if arguments.notebooks else [notebooks_folder() / name for name in SCRIPTS]
        runner.copy(paths + scripts, arguments.copy, parameters)
        print(f"Copied. Open them with: jupyter lab {arguments.copy}")
        return
    print(f"Open {runner.run(paths, parameters)}")


def _parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the notebook parameters that were given. A notebook keeps its other defaults."""
    names = ("profile", "data", "model", "seed", "out", "methods")
    given = vars(arguments)
    parameters = {name: given[name] for name in names if given[name] is not None}
    parameters |= {name: read_parameter(text) for name, text in arguments.parameter}
    # The data, model and seed are parameters of their own, so they need no override.
    named = named_settings(arguments.data, arguments.model, arguments.seed)
    overrides = {
        key: value
        for key, value in _overrides(arguments).items()
        if (key, value) not in named.items()
    }
    overrides |= read_overrides(parameters.get("overrides"))
    if overrides:
        parameters["overrides"] = overrides
    return parameters


def run(arguments: argparse.Namespace) -> None:
    """Train and evaluate the methods, and print their validation and test tables."""
    config = load_config(arguments.profile, _overrides(arguments))
    out = arguments.out or default_folder(config)
    if arguments.dry_run:
        from speakgr.experiment.dry_run import dry_run

        print(dry_run(config, arguments.methods, out))
        return

    from speakgr import experiment

    rows = experiment.run(config, out, arguments.methods)
    if not is_first_process():
        return
    columns = tables.ranking_columns(config.task, rows) | tables.DRIFT
    validation = tables.results_table(rows, columns, "validation")
    test = tables.results_table(rows, columns | tables.present(tables.OTHER_DRIFT, rows))
    for title, table in [("Validation, for choosing settings", validation), ("Test", test)]:
        print(f"\n{title}:\n{markdown(tables.marked(table, out))}")
    is_scored = bool(tables.present(tables.RANKING[config.task], rows))
    if note := score_note(read_json(out / SPLITS_FILE)["test"], is_scored):
        print(note)
    _warn_if_tiny(config)
    print(f"Report: {out / REPORT_FILE}")


def bench(arguments: argparse.Namespace) -> None:
    """Measure our speed and memory, and print the results."""
    config = load_config(arguments.profile, _overrides(arguments))
    from speakgr_bench import scale, suite

    if arguments.scale:
        records = scale.measure_scale()
    else:
        parts = arguments.parts or suite.PARTS
        findings = suite.bench(config, parts, random_weights=arguments.random_weights)
        records = [finding.record() for finding in findings]
    if arguments.json:
        print_json(records)
    else:
        print(markdown(tables.records_table(records)))


def inspect(arguments: argparse.Namespace) -> None:
    """Print a dataset's counts and its first documents or items, as JSON."""
    config = load_config(overrides=_overrides(arguments))
    settings = config.data
    counts: dict[str, Any]
    if config.recommends:
        from speakgr.data.readers.interactions import read_interactions

        found = read_interactions(settings, config.recommend, config.sids)
        counts = {
            "users": len(found.histories),
            "items": len(found.catalogue.documents),
            "events": sum(len(history) for history in found.histories.values()),
            "index": found.index,
            "first_items": _first(found.catalogue),
        }
    else:
        corpus = load_corpus(settings.source, settings)
        if any(part != "train" for part in corpus.given_splits):
            split_queries(corpus, settings.split_seed)  # to warn of test queries in training
        counts = {
            "documents": len(corpus.documents),
            "passages": len(cut_passages(corpus, settings.passage_words, settings.passage_overlap)),
            "queries": len(corpus.queries),
            "judgments": sum(len(judged) for judged in corpus.judgments.values()),
            "first_documents": _first(corpus),
        }
    print_json(counts)


def _first(corpus: Corpus) -> list[dict[str, str]]:
    """Return the id and text of the first three documents."""
    return [{"id": id_, "text": text} for id_, text in islice(corpus.documents.items(), 3)]


def answers(arguments: argparse.Namespace) -> None:
    """Score each method's answers to the test questions, and print the table."""
    from speakgr.exam import measure_answers

    rows = measure_answers(arguments.run, arguments.methods, arguments.device)
    print(markdown(tables.marked(tables.answers_table(rows), arguments.run)))


def benchmarks(arguments: argparse.Namespace) -> None:
    """Score each method on the benchmarks, and print the scores and the standings."""
    from speakgr.benchmarking import measure_benchmarks

    board = measure_benchmarks(
        arguments.run,
        arguments.files,
        arguments.methods,
        arguments.items,
        arguments.device,
        everything=arguments.all,
    )
    _print_board(board, arguments.run)
    # The standings weigh retrieval against language, so a method without a score has none.
    rows = RunFolder(arguments.run).rows
    ranked = [name for name, row in rows.items() if row.get("mrr@10") is not None]
    measured = [row["method"] for row in board["rows"] if row["method"] in ranked]
    if measured:
        table = tables.standings_table(standings(arguments.run, measured, board))
        print(f"\n{markdown(tables.marked(table, arguments.run))}")
        print(PEER_RULE)


def _print_board(board: dict[str, Any], *folders: Path) -> None:
    """Print the base model's benchmark scores beside chance, and then every method's."""
    scores = tables.marked(tables.benchmarks_table(board), *folders)
    print(f"{markdown(tables.chance_table(board))}\n\n{markdown(scores)}")
    if not any(benchmark["counts"] for benchmark in board["benchmarks"]):
        print(
            "The base model is clearly above chance on none of the benchmarks. "
            "To score the other models on them anyway, add --all."
        )


def correct(arguments: argparse.Namespace) -> None:
    """Train corrections of a frozen model, and print what they fixed and broke."""
    config = load_config(arguments.profile, _overrides(arguments) | {"task": "correction"})
    out = arguments.out or default_folder(config)
    from speakgr.correcting import experiment

    results = experiment.correct(
        config,
        out,
        arguments.methods,
        arguments.benchmarks,
        arguments.items,
        everything=arguments.all,
    )
    print(f"{markdown(tables.corrections_table(results['rows']))}\n")
    _print_board(read_json(out / BENCHMARKS_FILE))
    _warn_if_tiny(config)
    print(f"Each answer that was fixed or broken is in {out / '<method>' / CHANGES_FILE}.")


def add(arguments: argparse.Namespace) -> None:
    """Add documents to a run, in a new folder, and print the scores before and after."""
    overrides = _overrides(arguments)
    parent = arguments.run.resolve()
    out = arguments.out or Path(os.path.relpath(parent.with_name(f"{parent.name}-added")))
    from speakgr.adding import add_documents

    added = add_documents(arguments.run, arguments.documents, out, arguments.method, overrides)
    print(markdown(tables.added_table(added)))
    for part in ("old", "new"):
        if not added[part]["queries"]:
            print(f"For the {part} documents: {NO_SCORE_NOTE}")
        elif added[part]["pseudo_queries"]:
            print(f"For the {part} documents: {PSEUDO_NOTE}")
    print(f"The new run is {out}.")


def remove(arguments: argparse.Namespace) -> None:
    """Erase documents from a run, and say what the weights may still hold of them."""
    from speakgr.stored import remove_documents

    remove_documents(arguments.run, arguments.ids)
    print(
        f"Erased {len(set(arguments.ids))} document(s), and their queries, from {arguments.run}: "
        "from its files, SID embeddings and executed notebooks, every search and all later "
        "training.\nThe other weights that it has already trained saw that text, and may repeat "
        "parts of it. Only a new run forgets it."
    )


def export(arguments: argparse.Namespace) -> None:
    """Write the tables and figures of some runs."""
    from speakgr.report.export import write_export

    written = write_export(
        arguments.runs, arguments.out, arguments.against, arguments.columns, dict(arguments.name)
    )
    print(
        f"Wrote {len(written)} files in {arguments.out}. The table is results.csv and results.tex."
    )


def drift(arguments: argparse.Namespace) -> None:
    """Measure how far a fine-tuned model has drifted from its base model, and print it."""
    from speakgr.foreign import measure_drift

    found = measure_drift(arguments.base, arguments.tuned, arguments.text, arguments.device)
    if arguments.json:
        print_json(found)
        return
    rows = [{"method": "base", "perplexity": found["base_perplexity"]}, {"method": "model"} | found]
    print(markdown(tables.results_table(rows, tables.DRIFT, intervals=True)))
    is_known = found["sid_mass"] is not None
    mass = f"that on the {found['added_tokens']} added tokens" if is_known else "unknown"
    print(f"Over {found['tokens']:,} tokens. SID mass is {mass}.")


def _warn_if_tiny(config: Config) -> None:
    if config.model.name == "tiny":
        print(tables.SMOKE_WARNING)


def is_first_process() -> bool:
    """Tell whether this process is the one that prints. Under torchrun, that is rank 0."""
    return os.environ.get("RANK", "0") == "0"  # torchrun sets it
