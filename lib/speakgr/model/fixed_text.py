"""Stretches of prose that stand in for the student's samples, off-policy."""

import random
import re
from collections.abc import Sequence
from functools import lru_cache

from speakgr.model.rollouts import Rollout
from speakgr.utils.templates import TokenIds, Tokenizer, encode_text, make_template

MOST_TOKEN_CHARACTERS = 16  # on average, over a stretch of prose


def cut_rollouts(
    prose: str, tokenizer: Tokenizer, prompts: Sequence[TokenIds], max_tokens: int, seed: int
) -> list[Rollout]:
    """Return a rollout for each prompt that is cut from a random place in `prose`.

    Its prompt has as many tokens as the given one, and its sample is the next `max_tokens`.
    """
    rng = random.Random(seed)
    opening = make_template(tokenizer).opening
    rollouts = []
    for prompt in prompts:
        length = max(len(prompt) - len(opening), 1)
        characters = MOST_TOKEN_CHARACTERS * (length + max_tokens)
        start = rng.choice(_word_starts(prose))
        text = prose[start : start + characters]
        while len(text) < characters:  # the end wraps round
            text += prose[:characters]
        ids = encode_text(tokenizer, text)
        rollouts.append(Rollout(opening + ids[:length], ids[length : length + max_tokens]))
    return rollouts


@lru_cache(maxsize=1)  # every step of a run asks about the same prose
def _word_starts(prose: str) -> Sequence[int]:
    """Return the index of the space before each word, or every index if there are no spaces."""
    return [space.start() for space in re.finditer(r"\s\S", prose)] or range(len(prose))
