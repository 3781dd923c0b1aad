"""Grow a causal model's vocabulary from V_text to V_text ∪ V_SID."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import AddedToken, PreTrainedModel

from speakgr.errors import UserError
from speakgr.sids import sid_token
from speakgr.utils.files import JsonObject
from speakgr.utils.templates import TokenIds, Tokenizer

DESCRIPTION_FILE = "retrieval.json"


@dataclass(frozen=True)
class Vocabulary:
    """Text ids come first; the SID ids follow from `first_sid`, level by level.

    A recommender's `users` tokens, or a `switch`'s search token, come last and count as SID
    rows. Rows of the embedding that belong to neither are spare: no loss or measure reads them.
    """

    text_size: int
    first_sid: int
    levels: int = 0
    codes: int = 0
    users: int = 0
    switch: bool = False

    @property
    def text_rows(self) -> slice:
        return slice(0, self.text_size)

    @property
    def sid_rows(self) -> slice:
        return slice(self.first_sid, self.search_id + self.switch)

    @property
    def search_id(self) -> int:
        return self.user_rows.stop

    @property
    def user_rows(self) -> range:
        first = self.first_sid + self.levels * self.codes
        return range(first, first + self.users)

    @property
    def level_rows(self) -> Tensor:
        """The id of each code: (levels, codes)."""
        return torch.arange(self.first_sid, self.user_rows.start).view(self.levels, self.codes)

    def sid_ids(self, sid: Sequence[int]) -> TokenIds:
        return [self.first_sid + level * self.codes + code for level, code in enumerate(sid)]


def base_vocabulary(lm: PreTrainedModel, tokenizer: Tokenizer) -> Vocabulary:
    """V_text is the ids that both the tokenizer and the embedding have."""
    return Vocabulary(min(len(tokenizer), len(token_tables(lm)[0])), first_sid=len(tokenizer))


def saved_vocabulary(saved: JsonObject) -> Vocabulary:
    return Vocabulary(
        saved["text_vocab_size"],
        saved["first_sid_id"],
        saved["levels"],
        saved["codes"],
        users=saved.get("user_tokens", 0),
        switch="search_id" in saved,
    )


def token_tables(lm: PreTrainedModel) -> list[Tensor]:
    """Each parameter with a row for every token, the embedding first; a tied head counts once."""
    layers = (lm.get_input_embeddings(), lm.get_output_embeddings())
    return list(dict.fromkeys(table for layer in layers for table in layer.parameters()))


@torch.no_grad()
def grow_vocabulary(
    lm: PreTrainedModel,
    tokenizer: Tokenizer,
    levels: int,
    codes: int,
    *,
    users: int = 0,
    noise: float = 0.3,
    seed: int = 0,
) -> Vocabulary:
    """Add the SID tokens to `lm` and `tokenizer`, in place.

    A SID row starts at the mean text row plus `noise` standard deviations of noise, even
    where it takes over a spare row. transformers' own new rows are nearly identical, and
    the model could not tell them apart.
    """
    base = base_vocabulary(lm, tokenizer)
    vocabulary = Vocabulary(base.text_size, base.first_sid, levels, codes, users)
    names = [sid_token(level, code) for level in range(levels) for code in range(codes)]
    names += [f"<user_{number}>" for number in range(users)]
    if taken := tokenizer.get_vocab().keys() & names:
        raise UserError(
            f"model.name: the tokenizer already has SID tokens such as {min(taken)}. "
            "Start from the original model, not from a trained retriever."
        )
    tokens = [AddedToken(name, special=True, normalized=False) for name in names]
    tokenizer.add_tokens(tokens, special_tokens=True)

    old_rows = len(token_tables(lm)[0])
    if vocabulary.sid_rows.stop > old_rows:
        lm.resize_token_embeddings(vocabulary.sid_rows.stop, mean_resizing=False)
    generator = torch.Generator().manual_seed(seed)
    for table in token_tables(lm):
        text = table[vocabulary.text_rows]
        table[old_rows:] = text.mean(0)  # covers a token that had no row, as in Gemma
        jitter = torch.randn(table[vocabulary.sid_rows].shape, generator=generator).to(table)
        table[vocabulary.sid_rows] = text.mean(0) + noise * text.std(0) * jitter
    return vocabulary
