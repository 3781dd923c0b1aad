"""Sample through a CUDA graph.

For one token, a GPU spends most of its time waiting for Python to launch small kernels. A graph
records the kernels of one pass, and launches them all at once for each later token.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import DynamicCache

from speakgr.model.attention import PLAIN_MODELS
from speakgr.model.decoders import Decoder, KeyValueCache
from speakgr.model.network import SidModel
from speakgr.model.packing import Tokens
from speakgr.model.vocabulary import Rows

GROWING_ROPE = ("dynamic", "longrope")  # these choose their frequencies by the positions' values
KNOWN_PACKAGES = ("torch", "transformers", "peft")


def can_record(model: SidModel, length: int) -> bool:
    """Return whether a graph can stand for the model's pass, in sequences of up to `length` tokens.

    A graph repeats the kernels and none of the Python, so the pass may have no branch that depends
    on a tensor's values.
    """
    rope = str(getattr(model.text_config, "rope_parameters", ""))
    return (
        model.text_config.model_type in PLAIN_MODELS
        and length <= model.longest_shared
        and not any(kind in rope for kind in GROWING_ROPE)
        and not any(map(_runs_other_code, model.lm.modules()))
    )


def _runs_other_code(part: nn.Module) -> bool:
    """Return whether a module has a hook, or is of a class that a method may have brought."""
    package = type(part).__module__.partition(".")[0]
    return bool(part._forward_hooks or part._forward_pre_hooks) or package not in KNOWN_PACKAGES


@dataclass
class Workspace:
    """What a device's graphs share, so that recording one allocates nothing anew."""

    stream: torch.cuda.Stream  # the default stream cannot record
    latest: torch.cuda.CUDAGraph | None = None  # it is kept for its memory, which the next takes


@cache
def _workspace(device: torch.device) -> Workspace:
    return Workspace(torch.cuda.Stream(device))


def record(work: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """Record `work` without running it, and return a function that runs it.

    That function returns the same tensor each time, and is valid until the next recording.
    """
    workspace = _workspace(device)
    pool = workspace.latest.pool() if workspace.latest else None
    graph = torch.cuda.CUDAGraph()
    # `torch.cuda.graph` would also empty the allocator's cache, which each training step reuses.
    with torch.cuda.stream(workspace.stream):
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            result = work()
        finally:
            graph.capture_end()
    workspace.latest = graph

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


class FixedCache(KeyValueCache):
    """A key-value cache of a fixed size, in which a new token overwrites one column."""

    def __init__(self, prompts: DynamicCache, room: int, column: Tensor) -> None:
        """Copy the cache of some prompts, and add `room` columns. column: (1,), on the device."""
        super().__init__()
        self.column = column
        padding = (0, 0, 0, room)
        layers: list[Any] = prompts.layers
        for number, layer in enumerate(layers):
            super().update(F.pad(layer.keys, padding), F.pad(layer.values, padding), number)

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        """Write one token's keys and values into a layer, and return all of the layer's."""
        layer: Any = self.layers[layer_idx]
        layer.keys.index_copy_(2, self.column, key_states.to(layer.keys.dtype))
        layer.values.index_copy_(2, self.column, value_states)
        return layer.keys, layer.values


class GraphDecoder(Decoder):
    """A decoder for up to `room` tokens of text, whose tensors keep their shapes and addresses.

    So no sequence may fork, and one that is left out is still computed.
    """

    def __init__(self, model: SidModel, room: int) -> None:
        """Begin with an empty cache."""
        super().__init__(model, "speak")
        self.cache = KeyValueCache()  # without windows, since the mask says what a token sees
        self.room = room

    def start(self, prompts: Sequence[Sequence[int]], rows: Rows | None = None) -> Tensor:
        """Read the prompts, and return the logits that follow each: (prompts, rows)."""
        logits = super().start(prompts, rows)
        device = logits.device
        self.remaining = torch.arange(len(prompts))
        self.ids = torch.zeros(len(prompts), 1, dtype=torch.long, device=device)
        self.column = torch.tensor([self.mask.shape[1]], device=device)
        self.mask = F.pad(self.mask, (0, self.room)).bool().to(device)
        self.cache = FixedCache(self.cache, self.room, self.column)
        self.replay = record(partial(self._next_logits, rows), device)
        return logits

    def _next_logits(self, rows: Rows | None) -> Tensor:
        """Add `self.ids` to the cache, and return the logits that follow them: (prompts, rows)."""
        positions = self.mask.sum(1, keepdim=True)
        self.mask.index_fill_(1, self.column, True)
        wanted = torch.arange(len(self.ids), device=self.ids.device)
        tokens = Tokens(self.ids, positions, wanted, self.mask[:, None])
        logits = self.model(tokens, self.mode, rows=rows, cache=self.cache)
        self.column += 1
        return logits

    def extend(self, parents: Tensor, ids: Tensor, rows: Rows | None = None) -> Tensor:
        """Continue sequence `parents[i]` with `ids[i]`, and return logits for the rows of `start`.

        parents, ids: (sequences,). Returns (sequences, rows).
        """
        self.remaining = self.remaining[parents]
        self.ids[self.remaining, 0] = ids.to(self.ids.device)
        return self.replay()[self.remaining]
