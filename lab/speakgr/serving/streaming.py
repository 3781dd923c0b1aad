"""Write a chat reply piece by piece, so that it can be shown as it comes."""

from collections.abc import Iterator

import torch

from speakgr.model.decoders import Decoder
from speakgr.model.network import SidModel
from speakgr.model.rollouts import stop_ids
from speakgr.utils.templates import (
    TokenIds,
    Tokenizer,
)

LOOP_CHARACTERS = 60  # the reply is looping if a sentence's last characters occurred before


@torch.no_grad()
def stream(
    model: SidModel, tokenizer: Tokenizer, prompt: TokenIds, max_tokens: int
) -> Iterator[str]:
    """Yield the greedy reply piece by piece, until the model ends it or begins to repeat itself."""
    decoder = Decoder(model, "speak")
    stop = stop_ids(model, tokenizer)
    ids: TokenIds = []
    text = ""
    shown = 0
    logits = decoder.start([prompt])
    while len(ids) < max_tokens:
        token = int(logits.argmax())
        if token in stop:
            break
        ids.append(token)
        text = tokenizer.decode(ids, skip_special_tokens=True).strip()
        is_mid_character = text.endswith("\ufffd")  # a character may take several tokens
        if len(text) > shown and not is_mid_character:
            yield text[shown:]
            shown = len(text)
        if text.endswith((".", "!", "?", "。")) and text.count(text[-LOOP_CHARACTERS:]) > 1:
            break
        logits = decoder.extend(torch.tensor([0]), torch.tensor([token]))
    if len(text) > shown:
        yield text[shown:]
