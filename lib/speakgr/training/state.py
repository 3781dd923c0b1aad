"""The state that a training run carries from one step to the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from speakgr.methods import Method
from speakgr.model import SidModel

Record = dict[str, Any]  # one step's metrics, which become a line of history.jsonl


@dataclass
class TrainingState:
    """The model, optimiser and method of a run. Its next step has the index `len(history)`."""

    model: SidModel
    optimiser: torch.optim.Optimizer
    method: Method
    history: list[Record] = field(default_factory=list)
    # A hook may change weights that have no gradient, so by default a checkpoint holds them too.
    moves_frozen: bool = True
    is_sharded: bool = False  # by FSDP
    micro_batch_size: int | None = None  # None for the whole batch, until that does not fit

    @property
    def weights(self) -> list[Tensor]:
        """Return the weights that train, in the optimiser's order."""
        return [weight for group in self.optimiser.param_groups for weight in group["params"]]


def random_state(device: torch.device) -> dict[str, Tensor]:
    """Return the states of torch's global generators, by their names in a checkpoint."""
    states = {"random/cpu": torch.get_rng_state()}
    if device.type == "cuda":
        states["random/cuda"] = torch.cuda.get_rng_state(device)
    return states


def set_random_state(device: torch.device, states: Mapping[str, Tensor]) -> None:
    """Restore what `random_state` returned, perhaps on another kind of device."""
    torch.set_rng_state(states["random/cpu"])
    if device.type == "cuda" and "random/cuda" in states:
        torch.cuda.set_rng_state(states["random/cuda"], device)
