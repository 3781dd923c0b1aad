"""One model in one conversation: it decides to search, reads what it finds, and cites it."""

import math
import shlex
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from speakgr.data.tokens import encode_within
from speakgr.errors import UserError, intact
from speakgr.model.conversing import Turn, chat_template, would_search
from speakgr.runs.folder import ADDED_FILE, DESCRIPTION_FILE, MODEL_FOLDER, RunFolder
from speakgr.serving.searching import Found, LoadedRun, check_text
from speakgr.serving.streaming import stream
from speakgr.utils.files import read_json
from speakgr.utils.prompts import reading_turn
from speakgr.utils.spans import PARAGRAPH_WORDS, opening

NOT_FOUND = "I could not find that in the documents."
REPLY_TOKENS = 512
RECALLED_WORDS = 30  # of each turn of the exchange that a search sees
SURE = math.log(0.5)


@dataclass(frozen=True)
class Reply:
    text: str
    searched: bool
    sources: list[Found]  # the passage that it answered from, if any


class Conversation(LoadedRun):
    """`turns` holds what the user and the model have said, in turn.

    `method` is by default the run's first that has the switch.
    """

    def __init__(self, run: str | Path, method: str | None = None, device: str = "auto") -> None:
        super().__init__(run, _choose_method(RunFolder(run), method), device)
        self._template = chat_template(self._retriever.template.tokenizer)
        path = self.folder / self.method / MODEL_FOLDER / DESCRIPTION_FILE
        with intact(path, "Give `speakgr run` again, to finish measuring the model."):
            saved = read_json(path)
            self.threshold = float(saved["not_found_below"])
            self._depth = int(saved["reread"])
        self.reset()

    def reset(self) -> None:
        self.turns: list[str] = []
        self._topic: Sequence[str] = ()  # the exchange that a follow-up would follow
        self._cited: Found | None = None  # in that exchange

    def say(
        self,
        text: str,
        on_text: Callable[[str], object] = lambda piece: None,
        max_tokens: int = REPLY_TOKENS,
    ) -> Reply:
        """The model's reply to one more turn. `on_text` gets each piece of it as it is written."""
        check_text(text, "The turn")
        if max_tokens < 1:
            raise UserError(f"max_tokens is {max_tokens}. Give 1 or more.")
        model = self._retriever.model
        max_tokens = int(min(max_tokens, model.context_tokens / 4))
        room = model.context_tokens - max(max_tokens, model.vocabulary.levels + 1)
        query = self._fitted(text, self._topic, room)
        [searched] = would_search(model, [self._template.prompt(query)])
        source, follows = self._look_up(query) if searched else (None, False)
        pieces = iter([NOT_FOUND])
        if source or not searched:
            turn = self._with_passage(text, source.passage, room) if source else text
            prompt = self._template.prompt(self._fitted(turn, self.turns, room))
            pieces = stream(model, self._template.tokenizer, prompt, max_tokens)
        said = ""
        for piece in pieces:
            on_text(piece)
            said += piece
        self.turns += [text, said]
        if searched and not follows:
            self._topic = [opening(text, RECALLED_WORDS), opening(said, RECALLED_WORDS)]
            self._cited = source
        return Reply(said, searched, [source] if source else [])

    def _look_up(self, query: Turn) -> tuple[Found | None, bool]:
        """The passage to answer from, if any, and whether the turn follows up on the last.

        A follow-up says too little for rereading to judge. It is known by the model's being sure
        of the passage that it has just cited.
        """
        self._follow_removals()
        [matches] = self._search.passages(self._retriever, [query], depth=1)
        if not matches:
            return None, False
        first = self._found(matches[0])
        last = self._cited
        if last and (first.id, first.start) == (last.id, last.start) and first.score > SURE:
            return first, True
        [gains] = self._search.reread(self._retriever, [query], [matches], self._depth)
        best = next(iter(gains))
        return (self._found(best) if gains[best] >= self.threshold else None), False

    def _fitted(self, text: str, earlier: Sequence[str], room: int) -> Turn:
        """The turn, with as many of the latest exchanges as the context holds."""
        encode_within(room, self._template.prompt, text, "The turn")

        def fits_from(start: int) -> bool:
            return len(self._template.prompt(Turn(text, earlier[start:]))) <= room

        starts = range(0, len(earlier) + 1, 2)
        start = 0 if fits_from(0) else starts[bisect_left(starts, True, key=fits_from)]
        return Turn(text, earlier[start:])

    def _with_passage(self, text: str, passage: str, room: int) -> str:
        """The turn, after as much of the passage as the context holds."""
        words = PARAGRAPH_WORDS
        while True:
            turn = reading_turn(text, opening(passage, words))
            if not words or len(self._template.prompt(turn)) <= room:
                return turn
            words //= 2


def _choose_method(run: RunFolder, method: str | None) -> str:
    run.require_task("retrieval")
    for name in [run.choose_method(method)] if method else run.preferred:
        if "search_id" in run.read(f"{name}/{MODEL_FOLDER}/{DESCRIPTION_FILE}"):
            return name
    config = run.config
    options = ["--data", config.data.source, "--methods", "chat", "--profile", config.profile]
    command = shlex.join(["speakgr", "run", *options, "--out", str(run.folder)])
    remedy = f"`{command}`, and any other settings that made the run"
    if run.has(ADDED_FILE):  # whose source is only the documents that were added
        remedy = "`speakgr run --methods chat`, on all the documents and into a new folder"
    where = f"{method} of {run.folder}" if method else run.folder
    raise UserError(f"{where} has no model that decides when to search. Train one with {remedy}.")


load_chat = Conversation
