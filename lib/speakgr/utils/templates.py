"""Wrap a user's text in markup, and encode it so that it stays text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

SLOT = "{query}"
HISTORY_TEMPLATE = f"Items:{SLOT}"  # nothing follows, so that each step begins the next one
DATE = datetime(2024, 7, 26)  # what a chat template is told of today, as Llama 3.1's has it
Tokenizer = Any  # a transformers tokenizer; their common base class has no usable annotations
TokenIds = list[int]


@dataclass(frozen=True)
class Template:
    """Markup around one `{query}` slot.

    The markup's outer special tokens are encoded once. Everything between them is encoded
    together with the user's text, with special tokens split. An ordinary query so gets the
    ids of the whole string, and a query that spells `<a_3>` or a chat marker gets plain text.
    """

    text: str
    tokenizer: Tokenizer
    opening: TokenIds
    inner: str
    closing: TokenIds

    def encode(self, query: str) -> TokenIds:
        inner = encode_text(self.tokenizer, self.inner.replace(SLOT, query))
        return [*self.opening, *inner, *self.closing]


def encode_text(tokenizer: Tokenizer, text: str) -> TokenIds:
    """The ids of plain text: nothing is added, and nothing in it becomes a special token."""
    return tokenizer.encode(
        text, add_special_tokens=False, split_special_tokens=True, verbose=False
    )


def undated_markup(tokenizer: Tokenizer) -> str:
    """The model's chat template, with `DATE` wherever it asks for today's."""
    asks = r"""strftime_now\((["'])(.*?)\1\)"""
    return re.sub(asks, lambda call: repr(DATE.strftime(call[2])), tokenizer.get_chat_template())


def render_chat(tokenizer: Tokenizer, turns: Sequence[str]) -> str:
    """The user's and the assistant's turns in the model's markup, the same on every day."""
    roles = ("user", "assistant")
    return tokenizer.apply_chat_template(
        [{"role": roles[at % 2], "content": turn} for at, turn in enumerate(turns)],
        tokenize=False,
        add_generation_prompt=len(turns) % 2 == 1,
        enable_thinking=False,
        chat_template=undated_markup(tokenizer),
    )


def turn_end(tokenizer: Tokenizer) -> int | None:
    """Return the marker that the chat template puts right after the model's words, if any.

    Some templates close no turn, and there it is the marker that opens the user's next one.
    """
    if not tokenizer.chat_template:
        return None
    answer = "{answer}"
    markers = tokenizer.get_added_vocab()
    for turns in (["a", answer], ["a", answer, "b"]):
        if after := render_chat(tokenizer, turns).partition(answer)[2].lstrip():
            found = [marker for marker in markers if after.startswith(marker)]
            return markers[max(found, key=len)] if found else None
    return None


def parse_template(tokenizer: Tokenizer, text: str) -> Template:
    before, after = text.split(SLOT)
    markers = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    start = max((before.rfind(mark) + len(mark) for mark in markers if mark in before), default=0)
    end = min((after.find(mark) for mark in markers if mark in after), default=len(after))
    opening = tokenizer.encode(before[:start], add_special_tokens=False)
    closing = tokenizer.encode(after[end:], add_special_tokens=False)
    return Template(text, tokenizer, opening, before[start:] + SLOT + after[:end], closing)


def make_template(tokenizer: Tokenizer, content: str = SLOT, *, chat: bool = False) -> Template:
    """`content` as a user's turn if `chat` is set and the model has turns, or else bare."""
    if chat and tokenizer.chat_template:
        return parse_template(tokenizer, _user_turn(tokenizer).replace(SLOT, content))
    adds_bos = tokenizer.encode("a")[0] == tokenizer.bos_token_id
    return parse_template(tokenizer, (tokenizer.bos_token if adds_bos else "") + content)


def _user_turn(tokenizer: Tokenizer) -> str:
    """The markup of one user turn, less any default system prompt, which outweighs a query."""
    # A second user turn never carries the system prompt, so it shows the bare markup.
    answer = "{answer}"
    answer_closing = render_chat(tokenizer, ["a", answer]).partition(answer)[2]
    after_answer = render_chat(tokenizer, ["a", answer, SLOT]).partition(answer)[2]
    second = after_answer.removeprefix(answer_closing)
    first = render_chat(tokenizer, [SLOT])
    if SLOT not in second or not first.endswith(second):
        return first
    bos = tokenizer.bos_token or ""
    return bos + second if first.startswith(bos) and not second.startswith(bos) else second
