"""The module that applies backbone and head, computing only the logits that are wanted."""

import inspect
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import DynamicCache, PreTrainedModel

from speakgr.correction import Correction
from speakgr.errors import UserError
from speakgr.losses import Head
from speakgr.model.adapter import Adapter
from speakgr.model.packing import Tokens, pack, pad_left
from speakgr.model.vocabulary import Vocabulary
from speakgr.utils.layers import decoder_layers

Mode = Literal["retrieve", "speak"]
Rows = slice | Tensor
ONEDNN_WEIGHTS = 2**20  # in a head; for a smaller one, converting costs more than it saves


class Wrapper:
    """Holds a causal language model of transformers."""

    lm: Any

    @property
    def device(self) -> torch.device:
        return self.lm.device

    @property
    def context_tokens(self) -> int:
        """The most that it reads at once. A model that states no limit is taken to have none."""
        config = self.lm.config.get_text_config()
        return getattr(config, "max_position_embeddings", None) or sys.maxsize


class SidModel(nn.Module, Wrapper):
    """A causal language model that retrieves with its SID rows and speaks with its text rows.

    Dropout stays off, so that the KL to an unchanged teacher is zero and a gradient does
    not depend on how its batch was cut. `bfloat16` runs the backbone under autocast; the
    weights and the head keep their own dtype.
    """

    def __init__(
        self, lm: PreTrainedModel, vocabulary: Vocabulary, *, bfloat16: bool = False
    ) -> None:
        super().__init__()
        self.lm = lm.eval()
        self.vocabulary = vocabulary
        self.adapter: Adapter | None = None
        self.correction: Correction | None = None
        self.text_config = lm.config.get_text_config()
        arguments = inspect.signature(lm.base_model.forward).parameters
        self._cache_argument = "cache" if "cache" in arguments else "past_key_values"
        self.autocast = False  # the check compares in the weights' own precision
        self.recomputes_layers = False
        self.longest_shared = 0.0  # tokens, in a sequence that shares a row with others
        with torch.autocast(self.device.type, enabled=False):
            self._check_fast_paths()
        self.autocast = bfloat16

    @property
    def hidden_size(self) -> int:
        return self.lm.get_output_embeddings().weight.shape[1]

    @property
    def layers(self) -> list[nn.Module]:
        return decoder_layers(self.lm)

    def recompute_layers(self) -> None:
        """Turn on gradient checkpointing. transformers' own needs training mode, and so dropout."""
        self.recomputes_layers = True
        for layer in self.layers:
            recomputed = partial(checkpoint, layer.forward, use_reentrant=False)
            layer.forward = partial(_in_training, recomputed, layer.forward)

    def compile_layers(self) -> None:
        """For training passes only: decoding's growing cache would be compiled again and again."""
        for layer in self.layers:
            layer.forward = partial(
                _in_training, torch.compile(layer.forward, dynamic=True), layer.forward
            )

    def pack(
        self, sequences: Sequence[Sequence[int]], last: Sequence[int], rows: Sequence[int] = ()
    ) -> Tokens:
        share_rows = max(map(len, sequences)) <= self.longest_shared
        return pack(sequences, last, share_rows=share_rows, rows=rows)

    def forward(
        self,
        tokens: Tokens,
        mode: Mode,
        *,
        rows: Rows | None = None,
        cache: DynamicCache | None = None,
        reduce: Callable[[Head, Tensor], Tensor] | None = None,
    ) -> Tensor:
        """Logits at `tokens.wanted`, over the head's `rows`.

        By default `speak` gives (positions, text vocabulary), and `retrieve` wants
        (batch, levels) positions and gives (batch, levels, codes). With `reduce`, returns
        `reduce(head, states)` instead, so that a loss can apply the head in chunks.
        """
        if rows is None:
            rows = self.vocabulary.level_rows if mode == "retrieve" else self.vocabulary.text_rows
        states = self.states(tokens, cache, mode)
        head = partial(self.head, rows=rows)
        return head(states) if reduce is None else reduce(head, states)

    def backbone(self, mode: Mode) -> nn.Module:
        if self.adapter:
            self.adapter.follow(mode)
        return self.lm.base_model

    def states(
        self, tokens: Tokens, cache: DynamicCache | None = None, mode: Mode = "speak"
    ) -> Tensor:
        """The last states, and any others that a correction reads: (*wanted.shape, hidden)."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocast):
            output = self.backbone(mode)(
                input_ids=tokens.ids.to(self.device),
                position_ids=tokens.positions.to(self.device),
                attention_mask=None if tokens.mask is None else self._attention_mask(tokens.mask),
                use_cache=cache is not None,
                **{self._cache_argument: cache},
            )
        last = output.last_hidden_state
        last = self.correction.with_layers(last) if self.correction else last
        # Unlike indexing, this adds up the gradients of a repeated position in a fixed order.
        return F.embedding(tokens.wanted.to(self.device), last.flatten(0, 1))

    def _attention_mask(self, mask: Tensor) -> Tensor:
        """transformers adds a mask of four dimensions to the attention scores as it is."""
        mask = mask.to(self.device)
        dtype = self.lm.dtype
        return mask if mask.dim() == 2 else mask[:, None].to(dtype).log()

    def head(self, states: Tensor, rows: Rows) -> Tensor:
        """states (..., hidden) -> float32 logits (..., rows).

        Rows of shape (levels, codes) pair off with states of shape (batch, levels, hidden).
        """
        layer = self.lm.get_output_embeddings()
        if is_plain := isinstance(layer, nn.Linear):
            logits = _project(states[..., : self.hidden_size], layer.weight[rows])
        else:  # peft has wrapped it, in someone else's Trainer
            logits = layer(states.to(layer.weight.dtype))[..., rows]
        if self.correction and (up := self.correction.rows_of_up(rows)) is not None:
            logits = logits + _project(self.correction.features(states), up)
        if is_plain and layer.bias is not None:
            logits = logits + layer.bias[rows]
        if scale := getattr(self.text_config, "logit_scale", None):  # Cohere
            logits = logits * scale
        if divisor := getattr(self.text_config, "logits_scaling", None):  # Granite
            logits = logits / divisor
        if cap := getattr(self.text_config, "final_logit_softcapping", None):  # Gemma
            logits = cap * torch.tanh(logits / cap)
        return logits.float()

    @torch.no_grad()
    def _check_fast_paths(self) -> None:
        """Compare our head, cache and packing with the model's own pass, which may do anything."""
        sequence = [1, 2, 3]
        neighbour = [1, 4, 3, 2]
        forward = getattr(self.lm, "_original_forward", self.lm)  # without accelerate's autocast
        own = forward(input_ids=torch.tensor([sequence], device=self.device)).logits
        own = own[0, -1, self.vocabulary.text_rows].float()
        tolerance = max(1e-3, 16 * _rounding(self.lm.dtype)) * own.abs().max()

        def agrees(logits: Tensor) -> bool:
            return not bool((logits - own).abs().max() > tolerance)

        def decodes(kind: type[Decoder]) -> bool:
            decoder = kind(self, "speak")
            decoder.start([neighbour, sequence[:-1]])
            return agrees(decoder.extend(torch.tensor([0, 1]), torch.tensor([1, sequence[-1]]))[1])

        if not decodes(Decoder):
            raise UserError(
                f"model.name: {type(self.lm).__name__} does not give its own logits when run "
                "as a backbone with a key-value cache and a linear head. Choose a transformer "
                "such as Llama, Qwen3, Gemma 3 or GPT-2."
            )
        if hasattr(self.text_config, "window_size"):  # GPT-Neo's counts columns, not positions
            return
        # Our mask replaces the model's own, so a sequence must lie within any window of that.
        names = ("sliding_window", "attention_chunk_size")
        self.longest_shared = min(getattr(self.text_config, n, None) or math.inf for n in names)
        try:
            takes_trees = decodes(BeamDecoder)
        except (ValueError, RuntimeError, AttributeError, IndexError):  # ALiBi, recurrent layers
            takes_trees = False
        if not takes_trees:
            self.longest_shared = 0


def _rounding(dtype: torch.dtype) -> float:
    """Of a matrix product, which torch may have been told to round. TF32 has float16's digits."""
    coarse = {"tf32": torch.float16, "bf16": torch.bfloat16}
    backends: Any = torch.backends.cuda, torch.backends.mkldnn
    dtypes = [dtype, *(coarse.get(backend.matmul.fp32_precision, dtype) for backend in backends)]
    return max(torch.finfo(one).eps for one in dtypes)


def _project(states: Tensor, weight: Tensor) -> Tensor:
    states = states.to(weight.dtype)
    if weight.dim() == 3:
        return torch.einsum("blh,lch->blc", states, weight).clone()  # FSDP warns of a view
    if _suits_onednn(states, weight):
        return F.linear(states.to_mkldnn(), weight).to_dense()
    return F.linear(states, weight)


def _suits_onednn(states: Tensor, weight: Tensor) -> bool:
    """Return whether this is a large float32 product on a CPU, which needs no gradient.

    torch gives those to MKL, which on AMD's processors has less than half of oneDNN's speed.
    oneDNN's tensors have no second derivative and do not work under `torch.func`.
    """
    return (
        states.is_cpu
        and states.dtype == torch.float32
        and not torch.is_grad_enabled()
        and states.dim() > 1
        and states.numel() > 0
        and weight.numel() >= ONEDNN_WEIGHTS
        and torch.backends.mkldnn.is_available()
        and not torch.is_autocast_enabled("cpu")
    )


def _in_training(
    special: Callable[..., Any], plain: Callable[..., Any], *arguments: Any, **options: Any
) -> Any:
    return (special if torch.is_grad_enabled() else plain)(*arguments, **options)


class _Cache(DynamicCache):
    """Under autocast, rotated keys come in float32, and would all be rounded at every token."""

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        keys = key_states.to(value_states.dtype)
        return super().update(keys, value_states, layer_idx, *args, **kwargs)


class Decoder:
    """Feeds a model one token at a time, after a single pass over the prompts."""

    def __init__(self, model: SidModel, mode: Mode) -> None:
        self.model = model
        self.mode = mode
        self.cache = _Cache(config=model.lm.config)
        self.mask = torch.empty(0)  # (sequences, tokens so far)

    def start(self, prompts: Sequence[Sequence[int]], rows: Rows | None = None) -> Tensor:
        """The logits that follow each prompt: (prompts, rows)."""
        padded = pad_left(prompts)
        if padded.ids.shape[1] > self.model.longest_shared:
            return self._feed(padded, rows)
        # The model reads the prompts packed, and only their keys and values get a row each.
        packed = pack(prompts, last=list(map(len, prompts)))
        cache = _Cache()
        assert padded.mask is not None
        self.mask = padded.mask
        places = torch.zeros_like(self.mask).masked_scatter(self.mask.bool(), packed.wanted)
        logits = self._logits(replace(packed, wanted=places[:, -1]), rows, cache)
        layers: list[Any] = cache.layers
        for number, layer in enumerate(layers):  # each (rows, heads, width, head size)
            by_token = (part.transpose(1, 2).flatten(0, 1) for part in (layer.keys, layer.values))
            keys, values = (part[places].transpose(1, 2) for part in by_token)
            self.cache.update(keys, values, number)
        return logits

    def extend(self, parents: Tensor, ids: Tensor, rows: Rows | None = None) -> Tensor:
        """Continue sequence `parents[i]` with `ids[i]`; a parent may fork or be left out.

        parents, ids: (sequences,). Returns logits (sequences, rows).
        """
        parents = parents.cpu()
        if not torch.equal(parents, torch.arange(len(self.mask))):  # reordering copies the cache
            self.cache.reorder_cache(parents.to(self.model.device))  # type: ignore[arg-type]
        mask = self.mask[parents]
        positions = mask.sum(1, keepdim=True)
        wanted = torch.arange(len(ids))
        return self._feed(
            Tokens(ids[:, None], positions, wanted, F.pad(mask, (0, 1), value=1)), rows
        )

    def _feed(self, tokens: Tokens, rows: Rows | None) -> Tensor:
        assert tokens.mask is not None
        self.mask = tokens.mask
        return self._logits(tokens, rows, self.cache)

    def _logits(self, tokens: Tokens, rows: Rows | None, cache: DynamicCache) -> Tensor:
        """Not by the eager attention of `load_original`, which copies the cache for each head."""
        lm = self.model.lm
        run = partial(self.model, tokens, self.mode, rows=rows, cache=cache)
        if not self.model.autocast or lm.config._attn_implementation != "eager":
            return run()
        # `set_attn_implementation` would walk through every module, twice for each token.
        lm.config._attn_implementation = lm.get_correct_attn_implementation(None)
        try:
            return run()
        finally:
            lm.config._attn_implementation = "eager"


class BeamDecoder(Decoder):
    """Keeps all the beams of a prompt in one row, as a tree, so that no fork copies the cache.

    Every prompt must have equally many beams, in the order of the prompts.
    """

    def start(self, prompts: Sequence[Sequence[int]], rows: Rows | None = None) -> Tensor:
        self.cache = _Cache()  # without windows, which would count the other beams' tokens
        logits = super().start(prompts, rows)
        self.mask = self.mask[:, None].bool()  # (prompts, beams, tokens so far)
        return logits

    def extend(self, parents: Tensor, ids: Tensor, rows: Rows | None = None) -> Tensor:
        ids = ids.view(len(self.mask), -1)
        ancestors = self.mask.flatten(0, 1)[parents.cpu().view_as(ids)]
        itself = torch.eye(ids.shape[1]).bool().expand(len(ids), -1, -1)
        mask = torch.cat([ancestors, itself], dim=2)
        return self._feed(Tokens(ids, ancestors.sum(2), torch.arange(ids.numel()), mask), rows)
