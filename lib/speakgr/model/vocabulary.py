"""Grow a causal model's vocabulary from V_text to V_text ∪ V_SID."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from transformers import AddedToken, PreTrainedModel

from speakgr.errors import UserError
from speakgr.sids import sid_token
from speakgr.utils.files import JsonObject
from speakgr.utils.templates import TokenIds, Tokenizer

DESCRIPTION_FILE = "retrieval.json"  # in a saved model's folder
Mode = Literal["retrieve", "speak"]  # whether the model predicts SID tokens or text tokens
Rows = slice | Tensor  # some token ids, which are rows of the embedding and of the head


@dataclass(frozen=True)
class Vocabulary:
    """The token ids of a model: first the text's, and then the SIDs', level by level.

    A recommender's user tokens, or a chat model's search token, come last and count as SID
    tokens. Any other rows of the embedding are spare, and no loss or metric reads them.
    """

    text_size: int
    first_sid: int
    levels: int = 0
    codes: int = 0  # at each level
    users: int = 0  # the number of user tokens
    switch: bool = False  # whether there is a search token
    search_shift: float = 0.0  # how far its logit has been lowered; add this to decide on a search

    @property
    def text_rows(self) -> slice:
        """Return the ids of V_text."""
        return slice(0, self.text_size)

    @property
    def sid_rows(self) -> slice:
        """Return the ids of V_SID, with any user tokens or search token."""
        return slice(self.first_sid, self.search_id + int(self.switch))

    @property
    def search_id(self) -> int:
        """Return the id of the search token, or the id that it would get."""
        return self.user_rows.stop

    @property
    def user_rows(self) -> range:
        """Return the ids of the user tokens."""
        first = self.first_sid + self.levels * self.codes
        return range(first, first + self.users)

    @property
    def level_rows(self) -> Tensor:
        """Return the id of each code: (levels, codes)."""
        return torch.arange(self.first_sid, self.user_rows.start).view(self.levels, self.codes)

    def sid_ids(self, sid: Sequence[int]) -> TokenIds:
        """Return the token ids of a SID's codes, or of its first few."""
        return [self.first_sid + level * self.codes + code for level, code in enumerate(sid)]


def base_vocabulary(lm: PreTrainedModel, tokenizer: Tokenizer) -> Vocabulary:
    """Return a base model's vocabulary: the ids that both its tokenizer and embedding have."""
    return Vocabulary(min(len(tokenizer), len(token_tables(lm)[0])), first_sid=len(tokenizer))


def saved_vocabulary(saved: JsonObject) -> Vocabulary:
    """Return the vocabulary that a saved model's `retrieval.json` describes."""
    return Vocabulary(
        saved["text_vocab_size"],
        saved["first_sid_id"],
        saved["levels"],
        saved["codes"],
        users=saved.get("user_tokens", 0),
        switch="search_id" in saved,
        search_shift=saved.get("search_shift", 0.0),
    )


def token_tables(lm: PreTrainedModel) -> list[Tensor]:
    """Return each parameter that has a row for every token.

    The embedding comes first, and then the head, unless it is tied, and any bias of the head.
    """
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

    A SID embedding is initialised to the mean text embedding plus `noise` standard deviations of
    noise, even where it takes over a spare row. transformers' own new embeddings are nearly
    identical, and the model could not tell them apart.
    """
    base = base_vocabulary(lm, tokenizer)
    vocabulary = Vocabulary(base.text_size, base.first_sid, levels, codes, users)
    names = [sid_token(level, code) for level in range(levels) for code in range(codes)]
    names += [f"<user_{number}>" for number in range(users)]
    taken = tokenizer.get_vocab().keys() & names
    if taken:
        raise UserError(
            f"model.name: the tokenizer already has SID tokens such as {min(taken)}. "
            "Start from the base model, not from a trained retriever."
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
