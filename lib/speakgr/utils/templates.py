"""Wrap a user's text in markup, and encode it so that it stays text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

SLOT = "{query}"
HISTORY_TEMPLATE = f"Items:{SLOT}"  # nothing follows, so that each step begins the next one
DATE = datetime(2024, 7, 26)  # stands for today in every chat template; it is Llama 3.1's default
Tokenizer = Any  # a transformers tokenizer; their common base class has no usable annotations
TokenIds = list[int]


@dataclass(frozen=True)
class Template:
    """Markup around one `{query}` slot.

    The markup's outer special tokens are encoded once. Everything between them is encoded
    together with the user's text, with special tokens split. So an ordinary query gets the
    ids of the whole string, and a query that spells `<a_3>` or a chat marker gets plain text.
    """

    text: str
    tokenizer: Tokenizer
    opening: TokenIds  # up to the last special token before the slot
    inner: str  # the slot and the plain text around it
    closing: TokenIds  # from the first special token after the slot

    def encode(self, query: str) -> TokenIds:
        """Return the token ids of the markup with `query` in its slot."""
        inner = encode_text(self.tokenizer, self.inner.replace(SLOT, query))
        return [*self.opening, *inner, *self.closing]


def encode_text(tokenizer: Tokenizer, text: str) -> TokenIds:
    """Return the token ids of plain text, in which nothing becomes a special token."""
    return tokenizer.encode(
        text, add_special_tokens=False, split_special_tokens=True, verbose=False
    )


def undated_markup(tokenizer: Tokenizer) -> str:
    """Return the model's chat template, with `DATE` wherever it asks for today's date."""
    today = r"""strftime_now\((["'])(.*?)\1\)"""
    return re.sub(today, lambda call: repr(DATE.strftime(call[2])), tokenizer.get_chat_template())


def render_chat(tokenizer: Tokenizer, turns: Sequence[str]) -> str:
    """Return the user's and the assistant's alternating turns in the model's chat format."""
    roles = ("user", "assistant")
    return tokenizer.apply_chat_template(
        [{"role": roles[index % 2], "content": turn} for index, turn in enumerate(turns)],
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
        after = render_chat(tokenizer, turns).partition(answer)[2].lstrip()
        if after:
            found = [marker for marker in markers if after.startswith(marker)]
            return markers[max(found, key=len)] if found else None
    return None


def parse_template(tokenizer: Tokenizer, text: str) -> Template:
    """Return the `Template` of a markup text that has one slot."""
    before, after = text.split(SLOT)
    markers = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    start = max((before.rfind(mark) + len(mark) for mark in markers if mark in before), default=0)
    end = min((after.find(mark) for mark in markers if mark in after), default=len(after))
    opening = tokenizer.encode(before[:start], add_special_tokens=False)
    closing = tokenizer.encode(after[end:], add_special_tokens=False)
    return Template(text, tokenizer, opening, before[start:] + SLOT + after[:end], closing)


def make_template(tokenizer: Tokenizer, content: str = SLOT, *, chat: bool = False) -> Template:
    """Return a template for `content`, as a user's turn if `chat` is set and the model chats."""
    if chat and tokenizer.chat_template:
        return parse_template(tokenizer, _user_turn(tokenizer).replace(SLOT, content))
    adds_bos = tokenizer.encode("a")[0] == tokenizer.bos_token_id
    return parse_template(tokenizer, (tokenizer.bos_token if adds_bos else "") + content)


def _user_turn(tokenizer: Tokenizer) -> str:
    """Return a user turn's markup without any default system prompt, which dwarfs a query."""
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
