"""Encode a text that must fit a model's context, and find the token that ends a line."""

from collections.abc import Callable

from speakgr.errors import UserError
from speakgr.utils.templates import TokenIds, Tokenizer, encode_text

FIRST_CHARACTERS = 2**16  # of a text that may be far too long


def encode_within(
    room: int, encode: Callable[[str], TokenIds], text: str, name: str, remedy: str = "Cut it."
) -> TokenIds:
    """`encode(text)`, which is refused if it has more than `room` tokens.

    A huge text is refused by its beginning, since a tokenizer can exhaust the memory on it.
    """
    size = FIRST_CHARACTERS
    while len(ids := encode(text[:size])) <= room and size < len(text):
        size *= 2
    if len(ids) > room:
        length = f"more than {len(ids)}" if size < len(text) else len(ids)
        raise UserError(f"{name} takes {length} tokens; the model has room for {room}. {remedy}")
    return ids


def line_end(tokenizer: Tokenizer) -> TokenIds:
    """The token that ends a line, if there is one."""
    return encode_text(tokenizer, "\n")[-1:]
