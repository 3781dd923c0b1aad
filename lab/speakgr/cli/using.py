"""Carry out the commands that use a trained run: `search`, `recommend`, `ask` and `chat`."""

import argparse
import io
import json
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from speakgr import tables
from speakgr.cli.printing import print_json
from speakgr.config import DataSettings, checking_settings
from speakgr.data.readers.places import find_file
from speakgr.errors import UserError
from speakgr.runs.folder import RunFolder
from speakgr.runs.paths import named_encoding

GREETING = "Type a message. An empty line starts a new conversation, and Ctrl-D ends."
log = logging.getLogger(__name__)


def _load(arguments: argparse.Namespace) -> Any:
    """Load the run and the method that the arguments name."""
    from speakgr.serving import load_run

    return load_run(arguments.run, arguments.method, arguments.device, guided=arguments.guided)


def search(arguments: argparse.Namespace) -> None:
    """Print the documents found for one query, or a ranking and scores for a file of queries."""
    if (arguments.query is None) == (arguments.queries is None):
        raise UserError("Give a query, or --queries FILE, and not both.")
    if arguments.queries is None:
        if arguments.judgments:
            raise UserError("--judgments needs the queries that it judges. Give --queries FILE.")
        found = _load(arguments).search(arguments.query, arguments.k, arguments.reread)
        _print_ranking(found, arguments.json)
        return
    with checking_settings("data."):
        files = DataSettings(
            queries=arguments.queries, judgments=arguments.judgments, query_ids=arguments.query_ids
        )
    find_file(arguments.queries, "--queries")
    from speakgr.serving.judging import search_file

    run = _load(arguments)
    results, scores = search_file(run, files, arguments.k, arguments.reread)
    name = f"{run.method}-guided" if run.weight else run.method
    _print_rankings(results, name, arguments.json, scores=scores)
    if scores and not arguments.json:
        columns = tables.RETRIEVAL | {"ndcg@10": "NDCG@10"}
        table = tables.results_table([scores | {"method": name}], columns, intervals=True)
        heading = f"On {scores['queries']} judged queries that the run did not train on:"
        print(f"{heading}\n{tables.markdown(table)}", file=sys.stderr)


def recommend(arguments: argparse.Namespace) -> None:
    """Print the items recommended for one history, or a ranking for a file of histories."""
    if bool(arguments.items) == bool(arguments.histories):
        raise UserError("Give a history's items, or --histories FILE, and not both.")
    if arguments.histories and arguments.user:
        raise UserError("--histories names its own users. Leave out --user.")
    histories = {arguments.user: arguments.items}
    if arguments.histories:
        from speakgr.data.readers.interactions import read_histories

        path = find_file(arguments.histories, "--histories")
        encoding = named_encoding(RunFolder(arguments.run).manifest)
        histories = read_histories(path, encoding).histories
    from speakgr.recommending import recommend_many

    method = RunFolder(arguments.run).choose_method(arguments.method)
    log.info("Using %s.", arguments.run / method)
    results = recommend_many(
        arguments.run, histories, arguments.k, method, arguments.device, unseen=arguments.unseen
    )
    if arguments.histories:
        _print_rankings(results, method, arguments.json)
    else:
        _print_ranking(results[arguments.user], arguments.json)


def _print_ranking(results: list[Any], as_json: bool) -> None:
    """Print one ranking, as a numbered list or as JSON."""
    if as_json:
        print_json(results)
        return
    for rank, found in enumerate(results, start=1):
        print(f"{rank}. {_printable(found.id)} ({found.score:.2f})\n   {_printable(found.snippet)}")


def _print_rankings(results: dict[str, list[Any]], name: str, as_json: bool, **more: Any) -> None:
    """Print many rankings, as a TREC run called `name` or as JSON. Only the JSON holds `more`."""
    from speakgr.measure.retrieval import trec_run

    if as_json:
        print_json({"results": results} | more)
        return
    rankings = {id_: [one.id for one in found] for id_, found in results.items()}
    print(trec_run(rankings, list(rankings), name), end="")


def ask(arguments: argparse.Namespace) -> None:
    """Print the answer to a question, and the passage that it was read from."""
    answer = _load(arguments).ask(arguments.question)
    if arguments.json:
        print_json(answer)
        return
    print(_printable(answer.text) or "(The model wrote nothing.)")
    print(f"\n{_citation(answer.source)}")
    print(_printable(" ".join(answer.source.passage.split())))


def chat(arguments: argparse.Namespace) -> None:
    """Reply to each line of input.

    A refused turn does not end the conversation. If the input is not a terminal, the command then
    fails at its end.
    """
    from speakgr.serving import load_chat

    conversation = load_chat(
        arguments.run, arguments.method, arguments.device, guided=arguments.guided
    )
    reply_to = _reply_in_json if arguments.json else _reply_in_words
    refused = []
    for number, line in enumerate(_typed_lines(), start=1):
        if not line.strip():
            conversation.reset()
            continue
        try:
            reply_to(conversation, line.strip())
        except UserError as error:
            refused.append(f"Line {number}: {error}")
            record = {"text": "", "searched": False, "sources": [], "error": str(error)}
            print(json.dumps(record) if arguments.json else error, flush=True)
    if refused and not sys.stdin.isatty():
        raise UserError("\n".join(refused))


def _typed_lines() -> Iterator[str]:
    """Yield the lines of standard input, with a greeting and a prompt on a terminal."""
    if isinstance(sys.stdin, io.TextIOWrapper):  # so that only the line with bad bytes is refused
        sys.stdin.reconfigure(errors="surrogateescape")
    if not sys.stdin.isatty():
        yield from sys.stdin
        return
    print(GREETING, file=sys.stderr)
    with suppress(ImportError):
        import readline  # noqa: F401  (it gives `input` its editing keys)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            yield input("> " if sys.stdout.isatty() else "")


def _reply_in_json(conversation: Any, turn: str) -> None:
    """Print the reply to one turn as a line of JSON, with its sources' ids."""
    reply = conversation.say(turn)
    sources = [source.id for source in reply.sources]
    print(json.dumps(vars(reply) | {"sources": sources}), flush=True)


def _reply_in_words(conversation: Any, turn: str) -> None:
    """Print the reply to one turn as it is written, and then its sources."""

    def show(piece: str) -> None:
        lines = [_printable(line) for line in piece.split("\n")]
        print("\n".join(lines), end="", flush=True)

    reply = conversation.say(turn, show)
    print()  # ends the reply's last line
    for source in reply.sources:
        print(_citation(source))
    print(flush=True)


def _citation(source: Any) -> str:
    """Name a source's document, and the place of its passage in it."""
    return f"Source: {_printable(source.id)}, characters {source.start}–{source.end}"


def _printable(text: str) -> str:
    """Escape the control characters in a text, since a terminal would obey them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)
