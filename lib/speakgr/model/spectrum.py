"""The directions that ordinary text uses at the input of each MLP's output layer."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from speakgr.errors import UserError
from speakgr.model.network import SidModel
from speakgr.utils.templates import TokenIds

PASS_TOKENS = 1024  # every layer's inputs are held for this many tokens at once


class Spectrum(NamedTuple):
    """The eigendecomposition of a layer input's second moment, C ∝ basis·diag(energy)·basisᵀ."""

    basis: Tensor  # (inputs, directions), orthonormal, lowest variance first
    energy: Tensor  # (directions,); each eigenvalue over their median


def mlp_outputs(model: SidModel) -> list[nn.Linear]:
    """Return the last linear layer of each block's MLP."""
    found = [dict(layer.named_modules()).get("mlp.down_proj") for layer in model.layers]
    layers = [layer for layer in found if isinstance(layer, nn.Linear)]
    if not layers or len(layers) < len(found):
        raise UserError(
            f"model.name: nullspace trains each block's mlp.down_proj, and "
            f"{type(model.lm).__name__} has blocks without one. Choose a dense Llama, Qwen or "
            "Gemma, or another method."
        )
    return layers


@torch.no_grad()
def second_moments(
    model: SidModel, sequences: Iterable[TokenIds], tokens: int, layers: Sequence[nn.Linear] = ()
) -> list[Tensor]:
    """Return Σ x·xᵀ of each layer's input x, over at least `tokens` tokens: (inputs, inputs).

    By default the layers are all the `mlp_outputs`. A prefix that several sequences of one pass
    share counts once.
    """
    layers = layers or mlp_outputs(model)
    inputs = {}
    moments = [layer.weight.new_zeros(layer.in_features, layer.in_features) for layer in layers]

    def keep(at: int, _: nn.Module, arguments: tuple[Tensor]) -> None:
        inputs[at] = arguments[0].flatten(0, -2)

    hooks = [layer.register_forward_pre_hook(partial(keep, at)) for at, layer in enumerate(layers)]
    batch: list[TokenIds] = []
    try:
        for sequence in sequences:
            batch.append(sequence)
            if sum(map(len, batch)) < min(tokens, PASS_TOKENS):
                continue
            packed = model.pack(batch, last=[len(ids) for ids in batch])
            model.states(packed)
            real = packed.wanted.unique().to(model.device)  # rows are padded
            batch = []
            for at, moment in enumerate(moments):
                seen = inputs[at][real].to(moment)
                moment.addmm_(seen.T, seen)
            tokens -= len(real)
            if tokens <= 0:
                break
    finally:
        for hook in hooks:
            hook.remove()
    return moments


def decompose(moment: Tensor) -> Spectrum:
    """Return the spectrum of a second moment (inputs, inputs), on the CPU.

    It is computed in float64, since the eigenvalues span more digits than float32 has.
    """
    moment = moment if moment.is_cuda else moment.cpu()  # MPS has no float64
    values, vectors = (part.cpu() for part in torch.linalg.eigh(moment.double()))
    values = values.clamp(min=values[-1] * 1e-15)  # an unused direction may come out below zero
    return Spectrum(vectors.float().contiguous(), (values / values.median()).float())
