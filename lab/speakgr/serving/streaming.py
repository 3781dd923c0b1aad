"""Write a chat reply piece by piece, so that it can be shown as it comes."""

from collections.abc import Iterator

import torch

from speakgr.model.network import Decoder, SidModel
from speakgr.model.rollouts import stop_ids
from speakgr.utils.templates import (
    TokenIds,
    Tokenizer,
)

LOOP_CHARACTERS = 60  # a sentence that ends with so many again is the start of a loop


@torch.no_grad()
def stream(
    model: SidModel, tokenizer: Tokenizer, prompt: TokenIds, max_tokens: int
) -> Iterator[str]:
    """The greedy reply, piece by piece, until the model ends it or falls into a loop."""
    decoder = Decoder(model, "speak")
    stop = stop_ids(model, tokenizer)
    ids: TokenIds = []
    text = ""
    shown = 0
    logits = decoder.start([prompt])
    while len(ids) < max_tokens and (token := int(logits.argmax())) not in stop:
        ids.append(token)
        text = tokenizer.decode(ids, skip_special_tokens=True).strip()
        if len(text) > shown and not text.endswith("\ufffd"):  # the start of a longer character
            yield text[shown:]
            shown = len(text)
        if text.endswith((".", "!", "?", "。")) and text.count(text[-LOOP_CHARACTERS:]) > 1:
            break
        logits = decoder.extend(torch.tensor([0]), torch.tensor([token]))
    if len(text) > shown:
        yield text[shown:]
