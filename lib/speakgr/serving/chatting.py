"""One model in one conversation: it decides to search, reads what it finds, and cites it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from speakgr import runs
from speakgr.data.prompts import reading_turn
from speakgr.errors import UserError, intact
from speakgr.model.conversing import Turn, chat_template, stream, would_search
from speakgr.serving.searching import Found, LoadedRun, check_text
from speakgr.utils.files import read_json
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
    """`turns` holds what the user and the model have said, in turn."""

    def __init__(self, folder: Path, method: str | None, device: str) -> None:
        super().__init__(folder, runs.choose_chat_method(folder, method), device)
        self._template = chat_template(self._retriever.template.tokenizer)
        path = folder / self.method / runs.MODEL_FOLDER / runs.DESCRIPTION_FILE
        with intact(path, "Give `speakgr run` again, to finish measuring the model."):
            saved = read_json(path)
            self.threshold, self._depth = float(saved["not_found_below"]), int(saved["reread"])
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
        room = model.context_tokens - max(max_tokens, self._sids.shape[1] + 1)
        query = self._fitted(text, self._topic, room)
        searched = would_search(model, [self._template.prompt(query)])[0]
        source, follows = self._look_up(query) if searched else (None, False)
        pieces, said = iter([NOT_FOUND]), ""
        if source or not searched:
            turn = self._with_passage(text, source.passage, room) if source else text
            prompt = self._template.prompt(self._fitted(turn, self.turns, room))
            pieces = stream(model, self._template.tokenizer, prompt, max_tokens)
        for piece in pieces:
            on_text(piece)
            said += piece
        self.turns += [text, said]
        if searched and not follows:
            self._topic, self._cited = [opening(t, RECALLED_WORDS) for t in (text, said)], source
        return Reply(said, searched, [source] if source else [])

    def _look_up(self, query: Turn) -> tuple[Found | None, bool]:
        """The passage to answer from, if any, and whether the turn follows up on the last.

        A follow-up says too little for rereading to judge. It is known by the model's being sure
        of the passage that it has just cited.
        """
        [hits] = self._hits([query], 1)
        found = [self._found(row, score) for rows, score in hits for row in rows]
        if not found:
            return None, False
        best, last = found[0], self._cited
        if last and (best.id, best.start) == (last.id, last.start) and best.score > SURE:
            return best, True
        best, gain = next(iter(self._gains([query], [found], self._depth)[0].items()))
        return (best if gain >= self.threshold else None), False

    def _fitted(self, text: str, earlier: Sequence[str], room: float) -> Turn:
        """With as many of the latest exchanges as the context holds."""
        if (length := len(self._template.prompt(text))) > room:
            raise UserError(
                f"The turn takes {length} tokens; the model has room for {room}. Cut it."
            )
        kept = (Turn(text, earlier[start:]) for start in range(len(earlier), -1, -2))
        fitting = next(kept)
        for turn in kept:
            if len(self._template.prompt(turn)) > room:
                break
            fitting = turn
        return fitting

    def _with_passage(self, text: str, passage: str, room: float) -> str:
        words = PARAGRAPH_WORDS
        while (
            words and len(self._template.prompt(reading_turn(text, opening(passage, words)))) > room
        ):
            words //= 2
        return reading_turn(text, opening(passage, words))


def load_chat(run: str | Path, method: str | None = None, device: str = "auto") -> Conversation:
    """`method` is by default the run's first that has the switch."""
    return Conversation(Path(run), method, device)
