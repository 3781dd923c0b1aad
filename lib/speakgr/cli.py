"""The `speakgr` command. Heavy imports wait until the arguments have been checked."""

import argparse
import io
import json
import logging
import os
import sys
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from speakgr import __version__
from speakgr.config import default_folder, load_config, parse_assignments, read_toml
from speakgr.data.sources import NAMES, load_corpus
from speakgr.errors import UserError
from speakgr.files import notebooks_folder
from speakgr.parameters import named_settings, read_overrides, split_methods

DATA_HELP = f"{', '.join(NAMES)}, a SQuAD JSON file or a BEIR folder"
PROFILES_HELP = "laptop (default), gpu, paper, course or smoke"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="speakgr", description="Train a generative retriever that can still speak."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", allow_abbrev=False, help="SIDs, training, evaluation, report")
    run.set_defaults(command=_run, profile="laptop", methods="sft,speakgr,adaptive")
    _add_settings(run, PROFILES_HELP)
    _add_run_options(run, "%(default)s")
    run.add_argument("--dry-run", action="store_true", help="only estimate what it would take")

    course = commands.add_parser("notebooks", allow_abbrev=False, help="execute the course")
    course.set_defaults(command=_notebooks)
    add = course.add_argument
    add("notebooks", nargs="*", metavar="NN|PATH", help="numbers or files (default: the course)")
    _add_settings(course, "course (default), reference, smoke or laptop")
    _add_run_options(course, "each notebook's own")
    pair = ("NAME", "VALUE")
    add("-p", "--parameter", action="append", nargs=2, default=[], metavar=pair, help="may repeat")
    add("--copy", type=Path, metavar="DIR", help="only copy the notebooks there, to work on them")

    inspect = commands.add_parser("inspect", help="read a dataset and print one JSON object")
    inspect.set_defaults(command=_inspect)
    inspect.add_argument("data", metavar="DATA", help=DATA_HELP)

    bench = commands.add_parser("bench", allow_abbrev=False, help="our paths beside the stock way")
    bench.set_defaults(command=_bench, profile="laptop")
    add = bench.add_argument
    add("parts", nargs="*", metavar="PART", help="steps, search, kl or trie (default: all)")
    _add_settings(bench, PROFILES_HELP)
    add("--scale", action="store_true", help="instead, time and memory at two sizes of corpus")
    add("--json", action="store_true", help="print JSON")
    return parser


def _add_settings(parser: argparse.ArgumentParser, profiles: str) -> None:
    add = parser.add_argument
    add("--profile", metavar="NAME", help=profiles)
    add("--data", metavar="NAME|PATH", help=f"{DATA_HELP} (default: sample)")
    add("--model", metavar="NAME|PATH", help="a Hugging Face causal model")
    add("--seed", type=int, metavar="N", help="for SID rows, batches and samples (default: 0)")
    add("--device", metavar="NAME", help="auto (default), cpu or cuda")
    add("--config", type=Path, metavar="FILE.toml", help="settings that override the profile")
    add("--set", action="append", default=[], metavar="key=value", help="one setting; may repeat")


def _add_run_options(parser: argparse.ArgumentParser, methods: str) -> None:
    add = parser.add_argument
    add(
        "--methods",
        metavar="a,b",
        help=f"default: {methods}; also variants (sft@lr=1e-3) and your own (my_loss.py:MyLoss)",
    )
    add("--out", type=Path, metavar="DIR", help="the run folder (default: runs/DATA-PROFILE)")


def _overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    """The file, then the options that name a setting, then `--set`."""
    overrides = read_toml(arguments.config) if arguments.config else {}
    overrides |= named_settings(arguments.data, arguments.model, arguments.seed)
    overrides |= {} if arguments.device is None else {"device": arguments.device}
    return overrides | parse_assignments(arguments.set)


def _notebooks(arguments: argparse.Namespace) -> None:
    from speakgr import runner

    paths = runner.find(arguments.notebooks)
    if arguments.copy:
        scripts = [] if arguments.notebooks else list(notebooks_folder().glob("*.py"))
        runner.copy(paths + scripts, arguments.copy)
        print(f"Copied. Open them with: jupyter lab {arguments.copy}")
        return
    print(f"Open {runner.run(paths, _parameters(arguments))}")


def _parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    """Only those that were given, so that each notebook keeps its other defaults."""
    names = ("profile", "data", "model", "seed", "out", "methods")
    parameters = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    spelling = {"True": "true", "False": "false", "None": "none"}  # Python's, as papermill allows
    pairs = (f"{name}={spelling.get(value, value)}" for name, value in arguments.parameter)
    parameters |= parse_assignments(pairs)
    named = named_settings(arguments.data, arguments.model, arguments.seed).items()
    overrides = dict(pair for pair in _overrides(arguments).items() if pair not in named)
    overrides |= read_overrides(parameters.get("overrides"))
    return parameters | ({"overrides": overrides} if overrides else {})


def _run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.profile, _overrides(arguments))
    out, methods = arguments.out or default_folder(config), split_methods(arguments.methods)
    _quieten_transformers()
    if arguments.dry_run:
        from speakgr.dry_run import dry_run

        print(dry_run(config, methods))
        return

    from speakgr.experiment import run
    from speakgr.report import SMOKE_WARNING
    from speakgr.tables import DRIFT, RETRIEVAL, markdown, results_table

    rows = run(config, out, methods)
    if not _is_first_process():
        return
    for title, part in [("Validation, for choosing settings", "validation"), ("Test", None)]:
        print(f"\n{title}:\n{markdown(results_table(rows, RETRIEVAL | DRIFT, part))}")
    if config.model.name == "tiny":
        print(SMOKE_WARNING)
    print(f"Report: {out / 'report.html'}")


def _bench(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.profile, _overrides(arguments))
    _quieten_transformers()
    from speakgr.bench import scale, suite
    from speakgr.tables import markdown, records_table

    if arguments.scale:
        records = scale.measure_scale()
    else:
        findings = suite.bench(config, arguments.parts or suite.PARTS)
        records = [vars(finding) | {"ratio": finding.ratio} for finding in findings]
    print(json.dumps(records, indent=1) if arguments.json else markdown(records_table(records)))


def _quieten_transformers() -> None:
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()  # those for loading and saving weights would drown ours


def _is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"  # torchrun sets it


def _inspect(arguments: argparse.Namespace) -> None:
    corpus = load_corpus(arguments.data)
    first = islice(corpus.documents.items(), 3)
    summary = {
        "documents": len(corpus.documents),
        "queries": len(corpus.queries),
        "judgments": sum(map(len, corpus.judgments.values())),
        "first_documents": [{"id": id_, "text": text} for id_, text in first],
    }
    print(json.dumps(summary, indent=1))


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every console can show every character
        sys.stdout.reconfigure(errors="replace")
    log, handler = logging.getLogger("speakgr"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO if _is_first_process() else logging.ERROR)
    try:
        arguments.command(arguments)
    except UserError as error:
        print(f"speakgr: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("speakgr: stopped. The same command resumes the run.", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
    return 0
