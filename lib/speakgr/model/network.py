"""The module that applies the backbone and the head, and computes only the logits asked for."""

import inspect
import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import DynamicCache, PreTrainedModel

from speakgr.correction import Correction
from speakgr.errors import UserError
from speakgr.losses import Head
from speakgr.model.adapter import Adapter
from speakgr.model.decoders import BeamDecoder, Decoder
from speakgr.model.packing import Tokens, pack
from speakgr.model.vocabulary import Mode, Rows, Vocabulary
from speakgr.utils.layers import decoder_layers

ONEDNN_WEIGHTS = 2**20  # in a head; for a smaller one, converting costs more than it saves


class Wrapper:
    """The base class of whatever holds a causal language model of transformers as `lm`."""

    lm: Any

    @property
    def device(self) -> torch.device:
        """Return the device of the weights."""
        return self.lm.device

    @property
    def context_tokens(self) -> int:
        """Return the context length in tokens, which is unlimited unless the model states one."""
        config = self.lm.config.get_text_config()
        return getattr(config, "max_position_embeddings", None) or sys.maxsize


class SidModel(nn.Module, Wrapper):
    """A causal language model that retrieves with SID tokens and speaks with text tokens.

    Dropout stays off, so that the KL to an unchanged teacher is zero and a gradient does
    not depend on how its batch was split. `bfloat16` runs the backbone under autocast; the
    weights and the head keep their own dtype.
    """

    def __init__(
        self, lm: PreTrainedModel, vocabulary: Vocabulary, *, bfloat16: bool = False
    ) -> None:
        """Wrap `lm`, and refuse it if our fast paths do not reproduce its own logits."""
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
        # Off unless our loop trains the model. Another may be quantised, or shared by threads.
        self.allows_graphs = False
        self.longest_shared = 0.0  # the most tokens in a sequence that is packed with others
        with torch.autocast(self.device.type, enabled=False):
            self._check_fast_paths()
        self.autocast = bfloat16

    @property
    def hidden_size(self) -> int:
        """Return the width of the states that the head reads."""
        return self.lm.get_output_embeddings().weight.shape[1]

    @property
    def logit_scale(self) -> float:
        """Return the factor by which the model multiplies its logits, as Cohere and Granite do."""
        factor = getattr(self.text_config, "logit_scale", None) or 1
        divisor = getattr(self.text_config, "logits_scaling", None) or 1
        return factor / divisor

    @property
    def logit_cap(self) -> float | None:
        """Return the soft cap on the size of the logits, if the model has one as Gemma 2 does."""
        return getattr(self.text_config, "final_logit_softcapping", None)

    @property
    def layers(self) -> list[nn.Module]:
        """Return the transformer blocks."""
        return decoder_layers(self.lm)

    def recompute_layers(self) -> None:
        """Turn on gradient checkpointing. transformers' own needs training mode, and so dropout."""
        self.recomputes_layers = True
        for layer in self.layers:
            recomputed = partial(checkpoint, layer.forward, use_reentrant=False)
            layer.forward = partial(_in_training, recomputed, layer.forward)

    def compile_layers(self) -> None:
        """Compile the layers for training only, as a growing cache would keep recompiling them."""
        for layer in self.layers:
            compiled = torch.compile(layer.forward, dynamic=True)
            layer.forward = partial(_in_training, compiled, layer.forward)

    def keeping_casts(self) -> torch.autocast:
        """Return a context within which the weights are cast to bfloat16 once, not in every pass.

        Autocast keeps its copies until its outermost block ends, even if that block is disabled.
        """
        return torch.autocast(self.device.type, enabled=False)

    def pack(
        self, sequences: Sequence[Sequence[int]], last: Sequence[int], rows: Sequence[int] = ()
    ) -> Tokens:
        """Return `packing.pack` of the sequences, sharing rows only if this model allows it."""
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
        """Return the logits at the output positions `tokens.wanted`, over the head's `rows`.

        By default `speak` gives (positions, text vocabulary), and `retrieve` takes
        (batch, levels) positions and gives (batch, levels, codes). With `reduce`, returns
        `reduce(head, states)` instead, so that a loss can apply the head in chunks.
        """
        if rows is None:
            rows = self.vocabulary.level_rows if mode == "retrieve" else self.vocabulary.text_rows
        states = self.states(tokens, cache, mode)
        head = partial(self.head, rows=rows)
        return head(states) if reduce is None else reduce(head, states)

    def backbone(self, mode: Mode) -> nn.Module:
        """Return the model without its head, with a gated adapter on or off as `mode` needs."""
        if self.adapter:
            self.adapter.follow(mode)
        return self.lm.base_model

    def states(
        self, tokens: Tokens, cache: DynamicCache | None = None, mode: Mode = "speak"
    ) -> Tensor:
        """Return the last hidden states at the output positions: (*wanted.shape, hidden).

        The states of any other layers that a correction reads are appended to them.
        """
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocast):
            output = self.backbone(mode)(
                input_ids=tokens.ids.to(self.device),
                position_ids=tokens.positions.to(self.device),
                attention_mask=None if tokens.mask is None else self._attention_mask(tokens.mask),
                use_cache=cache is not None,
                **{self._cache_argument: cache},
            )
        last = output.last_hidden_state
        if self.correction:
            last = self.correction.with_layers(last)
        # Unlike indexing, this adds up the gradients of a repeated position in a fixed order.
        return F.embedding(tokens.wanted.to(self.device), last.flatten(0, 1))

    def _attention_mask(self, mask: Tensor) -> Tensor:
        """Return a `Tokens.mask` in the form that transformers takes.

        A padding mask stays as it is. A full one becomes 0 or −inf, to add to the attention scores.
        """
        mask = mask.to(self.device)
        return mask if mask.dim() == 2 else mask[:, None].to(self.lm.dtype).log()

    def head(self, states: Tensor, rows: Rows) -> Tensor:
        """Return the float32 logits (..., rows) of states (..., hidden), for some of the tokens.

        Rows of shape (levels, codes) pair off with states of shape (batch, levels, hidden).
        """
        layer = self.lm.get_output_embeddings()
        is_plain = isinstance(layer, nn.Linear)
        if is_plain:
            logits = _project(states[..., : self.hidden_size], layer.weight[rows])
        else:  # peft has wrapped it, in someone else's Trainer
            logits = layer(states.to(layer.weight.dtype))[..., rows]
        if self.correction and (up := self.correction.rows_of_up(rows)) is not None:
            logits = logits + _project(self.correction.features(states), up)
        if is_plain and layer.bias is not None:
            logits = logits + layer.bias[rows]
        if self.logit_scale != 1:
            logits = logits * self.logit_scale
        if cap := self.logit_cap:
            logits = cap * torch.tanh(logits / cap)
        return logits.float()

    @torch.no_grad()
    def _check_fast_paths(self) -> None:
        """Compare our head, cache and packing with the model's own forward pass.

        Refuse a model whose logits differ. Set `longest_shared` to 0 if only packing differs.
        """
        sequence = [1, 2, 3]
        neighbour = [1, 4, 3, 2]
        forward = getattr(self.lm, "_original_forward", self.lm)  # without accelerate's autocast
        own = forward(input_ids=torch.tensor([sequence], device=self.device)).logits
        own = own[0, -1, self.vocabulary.text_rows].float()
        tolerance = max(1e-3, 16 * _rounding(self.lm.dtype)) * own.abs().max()

        def decodes(kind: type[Decoder]) -> bool:
            """Return whether it gives the model's own logits, with another sequence beside."""
            decoder = kind(self, "speak")
            decoder.start([neighbour, sequence[:-1]])
            logits = decoder.extend(torch.tensor([0, 1]), torch.tensor([1, sequence[-1]]))[1]
            return not bool((logits - own).abs().max() > tolerance)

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
        windows = [getattr(self.text_config, name, None) or math.inf for name in names]
        self.longest_shared = min(windows)
        try:
            takes_trees = decodes(BeamDecoder)
        except (ValueError, RuntimeError, AttributeError, IndexError):  # ALiBi, recurrent layers
            takes_trees = False
        if not takes_trees:
            self.longest_shared = 0


def _rounding(dtype: torch.dtype) -> float:
    """Return the machine epsilon of a matrix product, which torch may have been told to round."""
    coarse = {"tf32": torch.float16, "bf16": torch.bfloat16}  # TF32 has float16's digits
    backends: Any = torch.backends.cuda, torch.backends.mkldnn
    dtypes = [dtype, *(coarse.get(backend.matmul.fp32_precision, dtype) for backend in backends)]
    return max(torch.finfo(one).eps for one in dtypes)


def _project(states: Tensor, weight: Tensor) -> Tensor:
    """Return states · weightᵀ. A weight (levels, codes, hidden) is applied level by level."""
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
    """Call `special` if gradients are being taken, and otherwise `plain`."""
    forward = special if torch.is_grad_enabled() else plain
    return forward(*arguments, **options)
