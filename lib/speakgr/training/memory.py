"""Backpropagate a step's losses, and start the step again with less memory if it runs out."""

import logging
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from speakgr.errors import UserError
from speakgr.methods.base import Method, State
from speakgr.methods.combined import parts_of
from speakgr.training.state import TrainingState, random_state, set_random_state
from speakgr.utils import processes

Terms = Tensor | Iterable[Tensor]  # a loss, or scalars that add up to it
log = logging.getLogger(__name__)


def backward_losses(
    state: TrainingState,
    examples: int,
    retrieval: Callable[[int], Terms],
    added: Callable[[], Terms],
) -> tuple[float, float]:
    """Backpropagate the retrieval loss and the method's added loss, and return their values.

    `retrieval` is given the size of a micro-batch, out of a batch of `examples`. A backward pass
    that fails leaves part of its gradient behind, so after running out of memory in either loss
    both are computed again.
    """
    random = random_state(state.model.device)
    saved = [SavedState(part) for part in parts_of(state.method)]
    exchanged: list[Any] = []
    while True:
        size = min(state.micro_batch_size or examples, examples)
        is_in_retrieval = True
        try:
            with processes.repeatable(exchanged):
                retrieval_loss = _backward(retrieval(size))
                is_in_retrieval = False
                return retrieval_loss, _backward(added())
        except torch.OutOfMemoryError as error:
            # Under FSDP the processes wait for each other at every layer, so none can start again.
            if state.is_sharded or not _use_less_memory(state, size, is_in_retrieval):
                raise UserError(_advice(state, size, is_in_retrieval)) from error
        state.optimiser.zero_grad(set_to_none=False)
        set_random_state(state.model.device, random)
        if not is_in_retrieval:
            for part in saved:
                part.restore()


def _backward(terms: Terms) -> float:
    """Backpropagate each term as it is computed, so that only one graph is held at a time."""
    total = 0.0
    for term in [terms] if isinstance(terms, Tensor) else terms:
        term.backward()
        total += term.item()
    return processes.mean(total)


def _use_less_memory(state: TrainingState, size: int, is_in_retrieval: bool) -> bool:
    """Shrink the micro-batch, or else turn on gradient checkpointing. Return whether it could."""
    if is_in_retrieval and size > 1:
        state.micro_batch_size = math.ceil(size / 2)
        log.info("Out of memory: going on in micro-batches of %d.", state.micro_batch_size)
        return True
    if not is_in_retrieval and state.method.use_less_memory():
        log.info("Out of memory: going on with the method's loss in smaller micro-batches.")
        return True
    if not state.model.recomputes_layers:
        state.model.recompute_layers()
        log.info("Out of memory: going on with gradient checkpointing.")
        return True
    return False


def _advice(state: TrainingState, size: int, is_in_retrieval: bool) -> str:
    """Return the message for a step that cannot be made to fit."""
    what = f"A micro-batch of {size}" if is_in_retrieval else "The method's loss"
    if state.is_sharded:
        section = "train" if is_in_retrieval else "speak"
        remedy = f"Lower {section}.micro_batch_size, or set train.gradient_checkpointing."
    else:
        remedy = "Free some, choose a smaller model, or set train.fsdp and use several cards."
    return f"{what} does not fit in the device's memory. {remedy}"


class SavedState:
    """A method's state at the start of a step, since its `loss` may change it."""

    def __init__(self, method: Method) -> None:
        self.method = method
        self.saved: State | None = None
        with suppress(AttributeError):  # state that the method's first step has yet to create
            self.saved = _copied(method.state_dict())
        self.versions = self._tensor_versions()

    def _tensor_versions(self) -> dict[str, int]:
        """Return how often each saved tensor has been changed in place, as torch counts it."""
        return {
            name: value._version
            for name, value in (self.saved or {}).items()
            if isinstance(value, Tensor) and not value.is_inference()
        }

    def restore(self) -> None:
        """Give the method its saved state back."""
        for name, version in self._tensor_versions().items():
            if version != self.versions[name]:
                raise UserError(
                    "The device ran out of memory, and the step cannot start again, because the "
                    f"method's `loss` has changed its {name!r} in place. Change it in after_update."
                )
        if self.saved is not None:
            self.method.load_state_dict(_copied(self.saved))


def _copied(saved: State) -> State:
    """Return a copy of a method's state that shares its tensors, which may be a model's size."""
    return {
        name: value if isinstance(value, Tensor) else deepcopy(value)
        for name, value in saved.items()
    }
