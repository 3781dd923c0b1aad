"""Parse the `speakgr` command's arguments, run it, and turn errors into messages."""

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
BENCHMARKS_HELP = (
    "benchmark files or folders (default: the folder benchmarks if it exists, or else the sample's)"
)
VARIANTS_HELP = "you can also give sft@lr=1e-3, lora+speakgr, or your own as my_loss.py:MyLoss"
COMMA_SEPARATED = {"type": split_methods, "metavar": "a,b"}
# The arguments that several commands take.
OPTIONS: dict[str, dict[str, Any]] = {
    "run": {"type": Path, "metavar": "RUN", "help": "a run folder"},
    "--data": {"metavar": "NAME|PATH", "help": f"{DATA_HELP} (default: sample)"},
    "--model": {"metavar": "NAME|PATH", "help": "a Hugging Face causal language model"},
    "--method": {
        "metavar": "NAME",
        "help": "the trained method to use; search also takes bm25 and dense",
    },
    "--seed": {
        "type": int,
        "metavar": "N",
        "help": "the seed of the SID embeddings, batches and samples (default: 0)",
    },
    "--device": {"metavar": "NAME", "help": "auto (default), cpu or cuda"},
    "--out": {
        "type": Path,
        "metavar": "DIR",
        "help": "the run folder (default: runs/DATA-PROFILE)",
    },
    "--config": {
        "type": Path,
        "metavar": "FILE.toml",
        "help": "a file of settings that override the profile's",
    },
    "--set": {
        "action": "append",
        "default": [],
        "metavar": "key=value",
        "help": "override one setting, as in train.lr=1e-4; may be repeated",
    },
    "--items": {
        "type": int,
        "default": 200,
        "metavar": "N",
        "help": "how many items of each benchmark to score (default: 200)",
    },
    "--all": {
        "action": "store_true",
        "help": "also score the benchmarks on which the base model is near chance",
    },
    "-k": {
        "type": int,
        "default": 10,
        "metavar": "N",
        "help": "how many results to return (default: 10)",
    },
    "--profile": {"metavar": "NAME", "default": "laptop", "help": PROFILES_HELP},
    "--methods": {
        **COMMA_SEPARATED,
        "default": [],
        "help": "the methods to score (default: all that are trained)",
    },
    "--guided": {
        "action": argparse.BooleanOptionalAction,
        "help": "let BM25 guide the search, or use the model's own ranking (default: as the run's "
        "search.guided says)",
    },
    "--json": {"action": "store_true", "help": "print JSON"},
}
SETTINGS = ("--model", "--seed", "--device", "--config", "--set")
TRAINING = (*SETTINGS, "--out", "--profile")
TRAINED_MODEL = ("run", "--method", "--device")
SEARCHING = (*TRAINED_MODEL, "--guided")
SCORING = ("run", "--device", "--methods")
ITEMS = ("--items", "--all")


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    """Build the parser of every command, for the words in `argv`."""
    # argparse lets no option precede an optional positional argument. So a query or a history is
    # optional only when a file of them is given.
    has_file = any(word.startswith(("--queries", "--histories")) for word in argv)
    parser = argparse.ArgumentParser(
        prog="speakgr", description="Train a generative retriever that can still speak."
    )
    parser.add_argument("--version", action="version", version=VERSION)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Callable[..., None], summary: str, *options: str) -> Callable[..., Any]:
        """Add a command with these shared `OPTIONS`, and return its `add_argument` for others."""
        subparser = subparsers.add_parser(
            function.__name__, allow_abbrev=False, help=summary, description=summary
        )
        subparser.set_defaults(command=function)
        for option in options:
            subparser.add_argument(option, **OPTIONS[option])
        if "--set" not in options:  # a command that takes settings finds its default in them
            subparser.set_defaults(device="auto")
        return subparser.add_argument

    add = command(
        commands.run, "assign SIDs, train, evaluate, and write a report", "--data", *TRAINING
    )
    add(
        "--methods",
        **COMMA_SEPARATED,
        default="sft,speakgr,adaptive",
        help=f"the methods to train (default: %(default)s); {VARIANTS_HELP}",
    )
    add("--dry-run", action="store_true", help="only estimate what the run would take")

    add = command(
        commands.notebooks, "execute the course's notebooks", "--data", *SETTINGS, "--out"
    )
    add(
        "notebooks",
        nargs="*",
        metavar="NN|PATH",
        help="notebook numbers or files (default: 01 to 06, or all with --profile reference)",
    )
    add("--profile", metavar="NAME", help="course (default), reference, smoke or laptop")
    add(
        "--methods",
        metavar="a,b",
        help=f"the methods to train (default: each notebook's own); {VARIANTS_HELP}",
    )
    add(
        "-p",
        "--parameter",
        action="append",
        nargs=2,
        default=[],
        metavar=("NAME", "VALUE"),
        help="set a parameter of the notebooks; may be repeated",
    )
    add(
        "--copy",
        type=Path,
        metavar="DIR",
        help="copy the notebooks to DIR without executing them; --profile applies to the copies",
    )

    add = command(
        commands.inspect, "read a dataset, and print a summary as JSON", "--config", "--set"
    )
    add("data", metavar="DATA", help=DATA_HELP)

    add = command(using.search, "find the documents for a query", *SEARCHING, "-k", "--json")
    add("query", nargs="?" if has_file else None, help="the text to search for")
    add("--queries", metavar="FILE", help="search for each query in FILE, and print a TREC ranking")
    add("--judgments", metavar="FILE", help="relevance judgments, if the queries' file has none")
    add(
        "--query-ids",
        default="checked",
        metavar="HOW",
        help="how the judgments name queries: checked (default), as_written or by_position",
    )
    add(
        "--reread",
        type=int,
        default=0,
        metavar="K",
        help="rerank the best K documents by query likelihood",
    )

    add = command(
        using.recommend, "recommend the next items for a history", *TRAINED_MODEL, "-k", "--json"
    )
    add(
        "items",
        nargs="*" if has_file else "+",
        metavar="ITEM",
        help="the ids of the history's items, oldest first",
    )
    add(
        "--histories",
        metavar="FILE",
        help="recommend for each history in FILE, and print a TREC ranking",
    )
    add("--unseen", action="store_true", help="leave out the items of the history")
    add("--user", default="", metavar="ID", help="the user, for a run with recommend.user_tokens")

    add = command(
        using.ask, "retrieve a passage and answer from it, with one model", *SEARCHING, "--json"
    )
    add("question", help="the question to answer")

    add = command(using.chat, "chat with a model that decides when to search", *SEARCHING)
    add("--json", action="store_true", help="print a line of JSON for each line of input")

    command(commands.answers, "score each model's answers to the test questions", *SCORING)

    add = command(commands.benchmarks, "score each model on benchmarks", *SCORING, *ITEMS)
    add("files", nargs="*", metavar="FILE", help=BENCHMARKS_HELP)

    add = command(
        commands.add, "index new or changed documents", *TRAINED_MODEL, "--config", "--set"
    )
    add("documents", metavar="DOCUMENTS", help="the documents, in any form that `run --data` takes")
    add("--out", type=Path, metavar="DIR", help="the new run folder (default: RUN-added)")

    add = command(commands.remove, "erase documents from a run, without training", "run")
    add("ids", nargs="+", metavar="ID", help="the ids of the documents to erase")

    add = command(commands.correct, "correct a frozen model's answers", *TRAINING, *ITEMS)
    add("data", metavar="PAIRS", help="a table with the columns question and answer, or sample")
    add(
        "--methods",
        **COMMA_SEPARATED,
        default="crn",
        help="crn (default), lora, or a variant such as crn@inject_at=7",
    )
    add("--benchmarks", nargs="+", default=[], metavar="FILE", help=BENCHMARKS_HELP)

    add = command(commands.export, "write tables and figures for a paper, from one run or several")
    add(
        "runs",
        nargs="+",
        type=Path,
        metavar="RUN",
        help="run folders, which may differ in their seeds and settings",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to write to")
    add(
        "--against",
        metavar="METHOD",
        help="the method to compare the others with (default: SFT with the same settings)",
    )
    add("--columns", **COMMA_SEPARATED, default=[], help="the columns of results.tex")
    add(
        "--name",
        nargs=2,
        action="append",
        default=[],
        metavar=("METHOD", "TEXT"),
        help="what the tables and figures call a method; may be repeated",
    )

    add = command(commands.drift, "measure the drift between two checkpoints", "--device", "--json")
    add("base", metavar="BASE", help="the base model, as a Hugging Face name or a folder")
    add("tuned", metavar="MODEL", help="the fine-tuned model")
    add("--text", metavar="FILE", help="the text to measure on (default: the sample's)")

    add = command(
        commands.bench,
        "compare our speed and memory with those of stock code",
        "--data",
        *SETTINGS,
        "--profile",
        "--json",
    )
    add(
        "parts",
        nargs="*",
        metavar="PART",
        help="any of steps, search, kl, trie, orbit, cache and trl (default: all)",
    )
    add(
        "--random-weights",
        action="store_true",
        help="use the model's architecture with random weights, to avoid downloading them",
    )
    add(
        "--scale",
        action="store_true",
        help="instead, measure time and memory at two sizes of corpus",
    )
    return parser


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM, so that it stops a command as Ctrl-C does."""


def _terminate(*_: Any) -> None:
    raise Terminated


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's own, and return its exit status."""
    arguments = _parser(sys.argv[1:] if argv is None else argv).parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every console can show every character
        sys.stdout.reconfigure(errors="replace")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # they would bury our own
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
        print(f"speakgr: {error}. Fix its permissions, or work on a copy.", file=sys.stderr)
        return 2
    except MemoryError:
        print("speakgr: out of memory. Free some memory, or use less data.", file=sys.stderr)
        return 2
    except BrokenPipeError:  # a reader such as `head` has seen enough
        # Python flushes stdout as it exits, which would fail again on the closed pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt as stop:
        log.warning("speakgr: stopped. The same command resumes the run.")
        return 143 if isinstance(stop, Terminated) else 130
    finally:
        log.removeHandler(handler)
    return 0
