"""Backpropagate a step's losses, and start the step again with less memory if it runs out."""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from speakgr.errors import UserError
from speakgr.methods.base import Method, State
from speakgr.methods.combined import parts_of
from speakgr.training.state import TrainingState, random_state, set_random_state
from speakgr.utils import processes

log = logging.getLogger(__name__)


@dataclass
class Attempt:
    """One try at a step's two losses, the retrieval loss and then the method's.

    As a context manager, it catches an out-of-memory error and notes that there was one.
    """

    micro_batch_size: int  # for the retrieval loss
    is_in_retrieval: bool = True  # until the first loss has been backpropagated
    ran_out: bool = False

    def __enter__(self) -> None:
        """Begin the attempt."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        """Catch an out-of-memory error. It is not kept, since it holds on to the activations."""
        self.ran_out = isinstance(error, torch.OutOfMemoryError)
        return self.ran_out

    def backward(self, loss: Tensor | Iterable[Tensor]) -> float:
        """Backpropagate a loss, and return its value, averaged over the processes.

        A loss that yields several terms is backpropagated term by term, so that only one graph
        is held at a time.
        """
        terms = [loss] if isinstance(loss, Tensor) else loss
        total = 0.0
        for term in terms:
            term.backward()
            total += term.item()
        self.is_in_retrieval = False
        return processes.mean(total)


def attempts(state: TrainingState, examples: int) -> Iterator[Attempt]:
    """Yield attempts at a step of so many examples, until one does not run out of memory.

    A backward pass that fails leaves part of its gradient behind. So each new attempt starts from
    zero gradients and the same random numbers, and computes both losses again.
    """
    random = random_state(state.model.device)
    saved = [SavedState(part) for part in parts_of(state.method)]
    exchanged: list[Any] = []
    while True:
        attempt = Attempt(micro_batch_size=min(state.micro_batch_size or examples, examples))
        with processes.repeatable(exchanged):
            yield attempt
        if not attempt.ran_out:
            return
        # Under FSDP the processes wait for each other at every layer, so none can start again.
        if state.is_sharded or not _use_less_memory(state, attempt):
            raise UserError(_advice(state, attempt))
        state.optimiser.zero_grad(set_to_none=False)
        set_random_state(state.model.device, random)
        if not attempt.is_in_retrieval:
            for part in saved:
                part.restore()


def _use_less_memory(state: TrainingState, failed: Attempt) -> bool:
    """Shrink the micro-batch, or else turn on gradient checkpointing. Return whether it could."""
    if failed.is_in_retrieval and failed.micro_batch_size > 1:
        state.micro_batch_size = math.ceil(failed.micro_batch_size / 2)
        log.info("Out of memory: going on in micro-batches of %d.", state.micro_batch_size)
        return True
    if not failed.is_in_retrieval and state.method.use_less_memory():
        log.info("Out of memory: going on with the method's loss in smaller micro-batches.")
        return True
    if not state.model.recomputes_layers:
        state.model.recompute_layers()
        log.info("Out of memory: going on with gradient checkpointing.")
        return True
    return False


def _advice(state: TrainingState, failed: Attempt) -> str:
    """Return the message for a step that cannot be made to fit."""
    if failed.is_in_retrieval:
        what = f"A micro-batch of {failed.micro_batch_size}"
        setting = "train.micro_batch_size"
    else:
        what = "The method's loss"
        setting = "speak.micro_batch_size"
    if state.is_sharded:
        remedy = f"Lower {setting}, or set train.gradient_checkpointing."
    else:
        remedy = "Free some, choose a smaller model, or set train.fsdp and use several GPUs."
    return f"{what} does not fit in the device's memory. {remedy}"


class SavedState:
    """A method's state at the start of a step, kept because its `loss` may change it."""

    def __init__(self, method: Method) -> None:
        """Copy the method's state, and note the version of each tensor in it."""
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
