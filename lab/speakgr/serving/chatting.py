"""Chat with one model, which decides when to search, reads what it finds, and cites it."""

import math
import shlex
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from speakgr.data.spans import PARAGRAPH_WORDS
from speakgr.data.tokens import encode_within
from speakgr.errors import UserError, intact
from speakgr.runs.conversing import Turn, chat_template, would_search
from speakgr.runs.folder import ADDED_FILE, DESCRIPTION_FILE, MODEL_FOLDER, RunFolder
from speakgr.serving.searching import Found, LoadedRun, check_text
from speakgr.serving.streaming import stream
from speakgr.utils.files import read_json
from speakgr.utils.prompts import reading_turn
from speakgr.utils.spans import opening

NOT_FOUND = "I could not find that in the documents."
REPLY_TOKENS = 512
RECALLED_WORDS = 30  # a search sees this many words of each turn of an earlier exchange
SURE = math.log(0.5)  # the log-probability above which the last passage is cited again


@dataclass(frozen=True)
class Reply:
    """Hold the model's reply to one turn, and whether it searched for it."""

    text: str
    searched: bool
    sources: list[Found]  # the passage that it answered from, if any


class Conversation(LoadedRun):
    """Hold a conversation with a run's chat model.

    `turns` holds what the user and the model have said, in turn. A passage whose reranker score
    is below `threshold` counts as not found. `method` is by default the run's first that has a
    search token.
    """

    def __init__(
        self,
        run: str | Path,
        method: str | None = None,
        device: str = "auto",
        *,
        guided: bool | None = None,
    ) -> None:
        super().__init__(run, _choose_method(RunFolder(run), method), device, guided=guided)
        self._template = chat_template(self._retriever.template.tokenizer)
        path = self.folder / self.method / MODEL_FOLDER / DESCRIPTION_FILE
        with intact(path, "Give `speakgr run` again, to finish measuring the model."):
            saved = read_json(path)
            self.threshold = float(saved["not_found_below"])
            self._rerank_depth = int(saved["reread"])
        self.reset()

    def reset(self) -> None:
        """Forget all earlier turns."""
        self.turns: list[str] = []
        self._topic: Sequence[str] = ()  # the last exchange that began a new search
        self._cited: Found | None = None  # the passage that was cited in it

    def say(
        self,
        text: str,
        on_text: Callable[[str], object] = lambda piece: None,
        max_tokens: int = REPLY_TOKENS,
    ) -> Reply:
        """Return the model's reply to a turn. `on_text` gets each piece of it as it is written."""
        check_text(text, "The turn")
        if max_tokens < 1:
            raise UserError(f"max_tokens is {max_tokens}. Give 1 or more.")
        model = self._retriever.model
        max_tokens = int(min(max_tokens, model.context_tokens / 4))
        room = model.context_tokens - max(max_tokens, model.vocabulary.levels + 1)
        query = self._fitted(text, self._topic, room)
        [searched] = would_search(model, [self._template.prompt(query)])
        source: Found | None = None
        is_follow_up = False
        if searched:
            source, is_follow_up = self._look_up(query)
        if searched and not source:
            pieces = iter([NOT_FOUND])
        else:
            turn = self._with_passage(text, source.passage, room) if source else text
            prompt = self._template.prompt(self._fitted(turn, self.turns, room))
            pieces = stream(model, self._template.tokenizer, prompt, max_tokens)
        said = ""
        for piece in pieces:
            on_text(piece)
            said += piece
        self.turns += [text, said]
        if searched and not is_follow_up:
            self._topic = [opening(text, RECALLED_WORDS), opening(said, RECALLED_WORDS)]
            self._cited = source
        return Reply(said, searched, [source] if source else [])

    def _look_up(self, query: Turn) -> tuple[Found | None, bool]:
        """Return the passage to answer from, if any, and whether the turn is a follow-up.

        A follow-up says too little for the reranker to judge. A turn counts as one if the model
        alone gives over half of its probability to the passage that it has just cited.
        """
        self._follow_removals()
        if self.weight:
            [candidates] = self._search.candidates(self._retriever, [query], depth=1)
            own = candidates.beams
            matches = candidates.guided(self.weight)
        else:
            [own] = [matches] = self._search.passages(self._retriever, [query], depth=1)
        if not matches:
            return None, False
        first = self._found(next(match for match in matches if match.row == own[0].row))
        last = self._cited
        if last and (first.id, first.start) == (last.id, last.start) and own[0].score > SURE:
            return first, True
        [scores] = self._search.reread(self._retriever, [query], [matches], self._rerank_depth)
        best = next(iter(scores))
        if scores[best] >= self.threshold:
            return self._found(best), False
        return None, False

    def _fitted(self, text: str, earlier: Sequence[str], room: int) -> Turn:
        """Return the turn with as many of the latest exchanges as fit in `room` tokens.

        A turn that does not fit even alone is refused.
        """
        encode_within(room, self._template.prompt, text, "The turn")

        def fits_from(start: int) -> bool:
            return len(self._template.prompt(Turn(text, earlier[start:]))) <= room

        start = 0
        if not fits_from(start):
            starts = range(0, len(earlier) + 1, 2)  # an exchange is two turns
            start = starts[bisect_left(starts, True, key=fits_from)]  # the first that fits
        return Turn(text, earlier[start:])

    def _with_passage(self, text: str, passage: str, room: int) -> str:
        """Put the passage before the turn, halving it until both fit in `room` tokens."""
        words = PARAGRAPH_WORDS
        while True:
            turn = reading_turn(text, opening(passage, words))
            if not words or len(self._template.prompt(turn)) <= room:
                return turn
            words //= 2


def _choose_method(run: RunFolder, method: str | None) -> str:
    """Return a method that has a search token, or refuse and say how to train one."""
    run.require_task("retrieval")
    candidates = [run.choose_method(method)] if method else run.preferred
    for name in candidates:
        if "search_id" in run.read(f"{name}/{MODEL_FOLDER}/{DESCRIPTION_FILE}"):
            return name
    config = run.config
    options = ["--data", config.data.source, "--methods", "chat", "--profile", config.profile]
    command = shlex.join(["speakgr", "run", *options, "--out", str(run.folder)])
    remedy = f"`{command}`, and any other settings that made the run"
    if run.has(ADDED_FILE):  # its data.source holds only the documents that were added
        remedy = "`speakgr run --methods chat`, on all the documents and into a new folder"
    where = f"{method} of {run.folder}" if method else run.folder
    raise UserError(f"{where} has no model that decides when to search. Train one with {remedy}.")


load_chat = Conversation
