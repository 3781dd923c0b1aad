"""The `speakgr` command's arguments."""

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from speakgr.cli import commands, using
from speakgr.data.readers.sources import FORMATS, NAMES
from speakgr.errors import UserError
from speakgr.headless.parameters import split_methods
from speakgr.runs.folder import RunFolder
from speakgr.runs.signals import handling
from speakgr.runs.version import VERSION

DATA_HELP = f"{FORMATS}, histories, or one of {', '.join(NAMES)}"
PROFILES_HELP = "laptop (default), gpu, paper, replication, orbit, course or smoke"
BENCHMARKS_HELP = "files or folders (default: benchmarks, if it exists, or else the sample's)"
LISTED = {"type": split_methods, "metavar": "a,b"}
OPTIONS: dict[str, dict[str, Any]] = {
    "run": {"type": Path, "metavar": "RUN", "help": "a run folder"},
    "--data": {"metavar": "NAME|PATH", "help": f"{DATA_HELP} (default: sample)"},
    "--model": {"metavar": "NAME|PATH", "help": "a Hugging Face causal model"},
    "--method": {
        "metavar": "NAME",
        "help": "which trained model; search also takes bm25 and dense",
    },
    "--seed": {"type": int, "metavar": "N", "help": "of SID rows, batches and samples (0)"},
    "--device": {"metavar": "NAME", "help": "auto (default), cpu or cuda"},
    "--out": {"type": Path, "metavar": "DIR", "help": "the run folder (runs/DATA-PROFILE)"},
    "--config": {"type": Path, "metavar": "FILE.toml", "help": "settings over the profile's"},
    "--set": {"action": "append", "default": [], "metavar": "key=value", "help": "may repeat"},
    "--items": {"type": int, "default": 200, "metavar": "N", "help": "of each benchmark (200)"},
    "--all": {"action": "store_true", "help": "also benchmarks on which base is near chance"},
    "-k": {"type": int, "default": 10, "metavar": "N", "help": "how many (default: 10)"},
    "--profile": {"metavar": "NAME", "default": "laptop", "help": PROFILES_HELP},
    "--methods": {**LISTED, "default": [], "help": "default: all that are trained"},
    "--json": {"action": "store_true", "help": "print JSON"},
}
SETTINGS = ("--data", "--model", "--seed", "--device", "--config", "--set")
RUNNING = (*SETTINGS, "--out", "--profile")
ITEMS = ("--items", "--all")


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    # argparse lets no option precede an optional positional, so one is optional only with a file.
    has_file = any(word.startswith(("--queries", "--histories")) for word in argv)
    parser = argparse.ArgumentParser(
        prog="speakgr", description="Train a generative retriever that can still speak."
    )
    parser.add_argument("--version", action="version", version=VERSION)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Callable[..., None], summary: str, *options: str) -> Callable[..., Any]:
        """Return the function that adds an argument of its own."""
        own = subparsers.add_parser(
            function.__name__, allow_abbrev=False, help=summary, description=summary
        )
        own.set_defaults(command=function)
        for option in options:
            own.add_argument(option, **OPTIONS[option])
        if "--set" not in options:  # or else the settings choose, unless --device is given
            own.set_defaults(device="auto")
        return own.add_argument

    variants = "also sft@lr=1e-3, lora+speakgr, and your own (my_loss.py:MyLoss)"
    add = command(commands.run, "SIDs, training, evaluation, report", *RUNNING)
    add("--methods", **LISTED, default="sft,speakgr,adaptive", help=f"%(default)s; {variants}")
    add("--dry-run", action="store_true", help="only estimate what it would take")

    add = command(commands.notebooks, "execute the course", *SETTINGS, "--out")
    add(
        "notebooks",
        nargs="*",
        metavar="NN|PATH",
        help="numbers or files (default: 01 to 06, and all for reference)",
    )
    add("--profile", metavar="NAME", help="course (default), reference, smoke or laptop")
    add("--methods", metavar="a,b", help=f"default: each notebook's own; {variants}")
    pair = ("NAME", "VALUE")
    add("-p", "--parameter", action="append", nargs=2, default=[], metavar=pair, help="may repeat")
    add("--copy", type=Path, metavar="DIR", help="only copy the notebooks there; takes --profile")

    add = command(commands.inspect, "read a dataset and print one JSON object", "--config", "--set")
    add("data", metavar="DATA", help=DATA_HELP)

    trained = ("run", "--method", "--device")
    add = command(using.search, "find documents, by their own ids", *trained, "-k", "--json")
    add("query", nargs="?" if has_file else None)
    add("--queries", metavar="FILE", help="many, in place of one: prints a TREC ranking")
    add("--judgments", metavar="FILE", help="for those queries, if their own file has none")
    add("--query-ids", default="checked", metavar="HOW", help="as the setting data.query_ids")
    add("--reread", type=int, default=0, metavar="K", help="reorder the best K by reading them")

    add = command(using.recommend, "the next items for a history", *trained, "-k", "--json")
    add("items", nargs="*" if has_file else "+", metavar="ITEM", help="ids, oldest first")
    add("--histories", metavar="FILE", help="many, in place of one: prints a TREC ranking")
    add("--unseen", action="store_true", help="leave out the items of the history")
    add("--user", default="", metavar="ID", help="for a run with recommend.user_tokens")

    add = command(using.ask, "retrieve, then answer, with one model", *trained, "--json")
    add("question")

    add = command(using.chat, "a conversation, in which the model decides to search", *trained)
    add("--json", action="store_true", help="a turn from each line, and a line of JSON for each")

    scoring = ("run", "--device", "--methods")
    command(commands.answers, "score each model's answers to the test questions", *scoring)

    add = command(commands.benchmarks, "score each model on benchmarks", *scoring, *ITEMS)
    add("files", nargs="*", metavar="FILE", help=BENCHMARKS_HELP)

    add = command(commands.add, "index new or changed documents", *trained, "--config", "--set")
    add("documents", metavar="DOCUMENTS", help="in any form that --data takes")
    add("--out", type=Path, metavar="DIR", help="the new run folder (default: RUN-added)")

    add = command(commands.remove, "erase documents from a run, without training", "run")
    add("ids", nargs="+", metavar="ID")

    add = command(commands.correct, "teach a frozen model right answers", *RUNNING[1:], *ITEMS)
    add("data", metavar="PAIRS", help="a table of question and answer, or sample")
    add("--methods", **LISTED, default="crn", help="crn (default), lora, or crn@inject_at=7")
    add("--benchmarks", nargs="+", default=[], metavar="FILE", help=BENCHMARKS_HELP)

    add = command(commands.export, "tables and figures for a paper, from a run, seeds or a grid")
    add("runs", nargs="+", type=Path, metavar="RUN", help="they may differ in seeds and settings")
    add("--out", type=Path, required=True, metavar="DIR", help="where to write them")
    add("--against", metavar="METHOD", help="the row to pair the others with (default: their SFT)")
    add("--columns", **LISTED, default=[], help="those of results.tex")
    add(
        "--name",
        nargs=2,
        action="append",
        default=[],
        metavar=("METHOD", "TEXT"),
        help="what tables and figures call a method; may repeat",
    )

    add = command(commands.drift, "drift between any two checkpoints", "--device", "--json")
    add("base", metavar="BASE", help="the original: a Hugging Face name or folder")
    add("tuned", metavar="MODEL", help="the fine-tuned one")
    add("--text", metavar="FILE", help="prose to measure on (default: the sample's)")

    add = command(commands.bench, "our speed beside stock code", *SETTINGS, "--profile", "--json")
    add("parts", nargs="*", metavar="PART", help="steps, search, kl, trie, orbit, cache, trl (all)")
    add("--random-weights", action="store_true", help="the model's shape, without its download")
    add("--scale", action="store_true", help="instead, time and memory at two sizes of corpus")
    return parser


class Terminated(KeyboardInterrupt):
    """SIGTERM, which stops a command as Ctrl-C does."""


def _terminate(*_: Any) -> None:
    raise Terminated


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser(sys.argv[1:] if argv is None else argv).parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every console can show every character
        sys.stdout.reconfigure(errors="replace")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # transformers' would drown ours
    log = logging.getLogger("speakgr")
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO if commands.is_first_process() else logging.ERROR)
    try:
        if "run" in arguments and arguments.command is not commands.remove:
            RunFolder(arguments.run).choose_method()  # a wrong folder is refused before torch loads
        with handling(_terminate, [signal.SIGTERM]):
            arguments.command(arguments)
        sys.stdout.flush()
    except UserError as error:
        print(f"speakgr: {error}", file=sys.stderr)
        return 2
    except PermissionError as error:
        print(f"speakgr: {error}. Mend its permissions, or work on a copy.", file=sys.stderr)
        return 2
    except MemoryError:
        print("speakgr: out of memory. Free some, or give less data.", file=sys.stderr)
        return 2
    except BrokenPipeError:  # a reader such as `head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exiting would flush
        return 141
    except KeyboardInterrupt as stop:
        log.warning("speakgr: stopped. The same command resumes the run.")
        return 143 if isinstance(stop, Terminated) else 130
    finally:
        log.removeHandler(handler)
    return 0
