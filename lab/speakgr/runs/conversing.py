"""A retriever in its own chat format, where a reply begins with words or with a search token."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor
from transformers import AddedToken

from speakgr.model.network import SidModel
from speakgr.model.retriever import Retriever
from speakgr.model.shift import lower_logits
from speakgr.model.vocabulary import token_tables
from speakgr.utils.sequences import batched
from speakgr.utils.templates import (
    SLOT,
    Template,
    TokenIds,
    Tokenizer,
    encode_text,
    parse_template,
    render_chat,
    undated_markup,
)

SEARCH_TOKEN = "<search>"
TURNS_IN_A_PASS = 32


class Turn(str):
    """A user's turn with the turns before it. To all but a `ChatTemplate` it is plain text."""

    earlier: Sequence[str]  # the user's and the assistant's turns, in turn

    def __new__(cls, text: str, earlier: Sequence[str] = ()) -> Self:
        turn = super().__new__(cls, text)
        turn.earlier = earlier
        return turn


@dataclass(frozen=True)
class ChatTemplate(Template):
    """A template in which a query is a user's turn, whose reply begins with the search token."""

    pieces: dict[int, list[str | int]] = field(default_factory=dict)  # by the number of turns

    def encode(self, query: str) -> TokenIds:
        """Return the token ids of the conversation, followed by the search token."""
        return [*self.prompt(query), self.tokenizer.convert_tokens_to_ids(SEARCH_TOKEN)]

    def prompt(self, turn: str) -> TokenIds:
        """Return the token ids up to the reply. A turn that spells a special token stays text."""
        texts = [*turn.earlier, turn] if isinstance(turn, Turn) else [turn]
        said = iter(texts)
        ids = []
        for piece in self._pieces(len(texts)):
            if isinstance(piece, int):
                ids.append(piece)
            else:
                filled = re.sub(re.escape(SLOT), lambda _: next(said), piece)
                ids += encode_text(self.tokenizer, filled)
        return ids

    def _pieces(self, turns: int) -> list[str | int]:
        """Return the markup of so many turns, as special token ids and the text between them."""
        if turns not in self.pieces:
            added = self.tokenizer.added_tokens_decoder.items()
            markup = render_chat(self.tokenizer, [SLOT] * turns)
            special = {token.content: id_ for id_, token in added if token.special}
            markers = {text: id_ for text, id_ in special.items() if text in markup}
            longest_first = sorted(markers, key=len, reverse=True)
            pattern = "|".join(map(re.escape, longest_first)) or "$^"  # which matches no markup
            parts: list[str] = re.split(f"({pattern})", markup)
            self.pieces[turns] = [markers.get(part, part) for part in parts if part]
        return self.pieces[turns]


def chat_template(tokenizer: Tokenizer) -> ChatTemplate:
    """Return the model's chat template. It keeps any system prompt, as transformers does."""
    text = render_chat(tokenizer, [SLOT]) + SEARCH_TOKEN
    return ChatTemplate(**vars(parse_template(tokenizer, text)))


@torch.no_grad()
def with_switch(
    retriever: Retriever, shift: float = 0.0, direction: Tensor | None = None
) -> Retriever:
    """Give the model its search token, in place, unless it has one.

    With a `direction` from `constant_direction`, the token's logit is lowered by `shift`. The model
    then writes text wherever it runs, and searches only where the shift is added back.
    """
    model = retriever.model
    tokenizer = retriever.template.tokenizer
    if not model.vocabulary.switch:
        model.vocabulary = vocabulary = replace(model.vocabulary, switch=True, search_shift=shift)
        tokenizer.chat_template = undated_markup(tokenizer)  # for stock code too, once it is saved
        token = AddedToken(SEARCH_TOKEN, special=True, normalized=False)
        tokenizer.add_tokens([token], special_tokens=True)
        if vocabulary.search_id >= len(token_tables(model.lm)[0]):
            model.lm.resize_token_embeddings(vocabulary.search_id + 1, mean_resizing=False)
        for table in token_tables(model.lm):
            table[vocabulary.search_id] = table[vocabulary.text_rows].mean(0)
        if direction is not None:
            lower_logits(model, torch.tensor(vocabulary.search_id), direction, shift)
    return Retriever(model, chat_template(tokenizer))


@torch.no_grad()
def reply_starts(model: SidModel, prompts: Sequence[TokenIds]) -> tuple[Tensor, Tensor]:
    """Return the state after each prompt, and the logsumexp of the text logits there.

    Their shapes are (prompts, hidden) and (prompts,).
    """
    states = []
    totals = []
    for some in batched(prompts, TURNS_IN_A_PASS):
        states.append(model.states(model.pack(some, last=[1] * len(some))).float())
        totals.append(model.head(states[-1], model.vocabulary.text_rows).logsumexp(1))
    return torch.cat(states), torch.cat(totals)


def search_odds(model: SidModel, states: Tensor, text_logit: Tensor) -> Tensor:
    """Return the log-odds of the search token against all text, from `reply_starts`: (prompts,)."""
    row = model.vocabulary.search_id
    logit = model.head(states, slice(row, row + 1))[:, 0]
    return logit + model.vocabulary.search_shift - text_logit


@torch.no_grad()
def would_search(model: SidModel, prompts: Sequence[TokenIds]) -> list[bool]:
    """Return for each prompt whether the search token is likelier than all text together."""
    return (search_odds(model, *reply_starts(model, prompts)) > 0).tolist()
