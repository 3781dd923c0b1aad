"""Run a model one token at a time, with a key-value cache, for sampling and for beam search."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import DynamicCache

from speakgr.model.packing import Tokens, pack, pad_left
from speakgr.model.vocabulary import Mode, Rows


class Decodable(Protocol):
    """What a decoder needs of a `SidModel`."""

    lm: Any
    longest_shared: float

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Return logits, as `SidModel.forward` does."""


class KeyValueCache(DynamicCache):
    """A key-value cache that stores its keys in the dtype of its values."""

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        """Append to one layer's keys and values, and return all of them."""
        # Under autocast, rotated keys come in float32, and would all be cast again at every token.
        keys = key_states.to(value_states.dtype)
        return super().update(keys, value_states, layer_idx, *args, **kwargs)


class Decoder:
    """A decoder that reads the prompts in one pass, and then takes one token at a time.

    `rows` selects the token ids whose logits are computed, as in `SidModel.forward`.
    """

    def __init__(self, model: Decodable, mode: Mode) -> None:
        """Begin with an empty cache."""
        self.model = model
        self.mode = mode
        self.cache = KeyValueCache(config=model.lm.config)
        self.mask = torch.empty(0)  # (sequences, tokens so far)

    def start(self, prompts: Sequence[Sequence[int]], rows: Rows | None = None) -> Tensor:
        """Read the prompts, and return the logits that follow each: (prompts, rows)."""
        padded = pad_left(prompts)
        if padded.ids.shape[1] > self.model.longest_shared:
            return self._feed(padded, rows)
        # The model reads the prompts packed, and only their keys and values get a row each.
        packed = pack(prompts, last=[len(prompt) for prompt in prompts])
        packed_cache = KeyValueCache()
        assert padded.mask is not None
        self.mask = padded.mask
        # For each padded position, the index of the same token among the packed ones.
        places = torch.zeros_like(self.mask).masked_scatter(self.mask.bool(), packed.wanted)
        ends = replace(packed, wanted=places[:, -1])
        logits = self.model(ends, self.mode, rows=rows, cache=packed_cache)
        layers: list[Any] = packed_cache.layers
        for number, layer in enumerate(layers):
            self.cache.update(_unpack(layer.keys, places), _unpack(layer.values, places), number)
        return logits

    def extend(self, parents: Tensor, ids: Tensor, rows: Rows | None = None) -> Tensor:
        """Continue sequence `parents[i]` with `ids[i]`; a parent may fork or be left out.

        parents, ids: (sequences,). Returns logits (sequences, rows).
        """
        parents = parents.cpu()
        if not torch.equal(parents, torch.arange(len(self.mask))):  # reordering copies the cache
            self.cache.reorder_cache(parents.to(self.model.lm.device))  # type: ignore[arg-type]
        mask = self.mask[parents]
        positions = mask.sum(1, keepdim=True)
        longer_mask = F.pad(mask, (0, 1), value=1)
        tokens = Tokens(ids[:, None], positions, torch.arange(len(ids)), longer_mask)
        return self._feed(tokens, rows)

    def _feed(self, tokens: Tokens, rows: Rows | None) -> Tensor:
        """Add tokens to the cache, and return the logits that follow them."""
        assert tokens.mask is not None
        self.mask = tokens.mask
        return self.model(tokens, self.mode, rows=rows, cache=self.cache)


def _unpack(cached: Tensor, places: Tensor) -> Tensor:
    """Return packed keys or values (rows, heads, width, head size) with a row for each prompt."""
    by_token = cached.transpose(1, 2).flatten(0, 1)
    return by_token[places].transpose(1, 2)


class BeamDecoder(Decoder):
    """A decoder that keeps a prompt's beams in one row, as a tree, so no fork copies the cache.

    Every prompt must have equally many beams, in the order of the prompts.
    """

    def start(self, prompts: Sequence[Sequence[int]], rows: Rows | None = None) -> Tensor:
        """Read the prompts, with one beam each, and return the next logits: (prompts, rows)."""
        self.cache = KeyValueCache()  # without windows, which would count the other beams' tokens
        logits = super().start(prompts, rows)
        self.mask = self.mask[:, None].bool()  # (prompts, beams, tokens so far)
        return logits

    def extend(self, parents: Tensor, ids: Tensor, rows: Rows | None = None) -> Tensor:
        """Continue beam `parents[i]` with `ids[i]`, which sees only that beam's tokens."""
        ids = ids.view(len(self.mask), -1)
        ancestors = self.mask.flatten(0, 1)[parents.cpu().view_as(ids)]
        itself = torch.eye(ids.shape[1]).bool().expand(len(ids), -1, -1)
        mask = torch.cat([ancestors, itself], dim=2)
        return self._feed(Tokens(ids, ancestors.sum(2), torch.arange(ids.numel()), mask), rows)
