"""Encode a text that must fit a model's context, and find the token that ends a line."""

from collections.abc import Callable

from speakgr.errors import UserError
from speakgr.utils.templates import TokenIds, Tokenizer, encode_text

FIRST_CHARACTERS = 2**16  # of a text that may be far too long


def encode_within(
    room: int, encode: Callable[[str], TokenIds], text: str, name: str, remedy: str = "Cut it."
) -> TokenIds:
    """Return `encode(text)`, or raise a `UserError` if that has more than `room` tokens.

    Ever longer prefixes are encoded, since a huge text can make a tokenizer exhaust the memory.
    """
    size = FIRST_CHARACTERS
    ids = encode(text[:size])
    while len(ids) <= room and size < len(text):
        size *= 2
        ids = encode(text[:size])
    if len(ids) > room:
        length = f"more than {len(ids)}" if size < len(text) else len(ids)
        raise UserError(f"{name} takes {length} tokens; the model has room for {room}. {remedy}")
    return ids


def line_end(tokenizer: Tokenizer) -> TokenIds:
    """Return the token that ends a line, in a list that is empty if there is no such token."""
    return encode_text(tokenizer, "\n")[-1:]
