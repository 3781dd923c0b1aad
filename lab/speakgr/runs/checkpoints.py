"""Save and load checkpoints.

A checkpoint is one safetensors file, with everything that is not a tensor as JSON in its header.
Its tensors are never sharded, so any number of processes can resume from it.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor

from speakgr.errors import intact
from speakgr.model.sharding import whole
from speakgr.training.state import TrainingState, random_state, set_random_state
from speakgr.utils import processes
from speakgr.utils.files import read_tensors, write_tensors


def save_checkpoint(state: TrainingState, path: Path) -> None:
    """Write the weights, the history, and the state of the optimiser, method and generators."""
    tensors = {}
    for name, weight in _saved_weights(state).items():
        tensors[f"model/{name}"] = on_first_whole(weight)
    for index, weight_state in state.optimiser.state_dict()["state"].items():
        for name, value in weight_state.items():  # Adafactor counts its steps in a plain number
            tensors[f"optimiser/{index}/{name}"] = on_first_whole(torch.as_tensor(value))
    tensors |= random_state(state.model.device)

    method_values = {}
    for name, value in state.method.state_dict().items():
        if isinstance(value, Tensor):
            tensors[f"method/{name}"] = value.detach().contiguous()
        else:
            method_values[name] = value
    # Some optimisers count their steps, or adapt their learning rate, in the parameter groups.
    group_numbers = [
        {name: value for name, value in group.items() if isinstance(value, int | float)}
        for group in state.optimiser.param_groups
    ]
    header = {
        "history": json.dumps(state.history),
        "method": json.dumps(method_values),
        "groups": json.dumps(group_numbers),
    }
    processes.on_first(write_tensors, path, tensors, header)


@torch.no_grad()
def load_checkpoint(state: TrainingState, path: Path) -> None:
    """Bring a freshly started `state` to where the checkpoint was taken."""
    remedy = "Delete it to train afresh."
    # The tensors are views of the file, so that each process copies only its own shards.
    tensors, header = read_tensors(path, remedy, copies=False)
    with intact(path, remedy):
        for name, weight in _saved_weights(state).items():
            weight.copy_(shard_like(tensors[f"model/{name}"], weight))

        _load_optimiser(state, tensors)
        for index, numbers in enumerate(json.loads(header.get("groups", "[]"))):
            state.optimiser.param_groups[index].update(numbers)

        method_state = json.loads(header["method"])
        for key, tensor in tensors.items():
            if key.startswith("method/"):
                method_state[key.removeprefix("method/")] = tensor.clone()
        set_random_state(state.model.device, tensors)
        state.method.load_state_dict(method_state)
        state.history = json.loads(header["history"])


def _saved_weights(state: TrainingState) -> dict[str, Tensor]:
    """Return the weights that training can change, by name."""
    named = state.model.named_parameters()
    return {name: weight for name, weight in named if weight.requires_grad or state.moves_frozen}


def _load_optimiser(state: TrainingState, tensors: Mapping[str, Tensor]) -> None:
    """Give the optimiser its saved state for each weight, such as Adam's moments."""
    weights = state.weights
    by_weight: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        if key.startswith("optimiser/"):
            _, index, name = key.split("/", 2)
            by_weight[int(index)][name] = shard_like(tensor, weights[int(index)]).clone()
    state.optimiser.load_state_dict(state.optimiser.state_dict() | {"state": dict(by_weight)})


def on_first_whole(tensor: Tensor) -> Tensor:
    """Return the whole tensor in the process that writes, and an empty one in the others."""
    tensor = whole(tensor)
    return tensor.contiguous() if processes.rank() == 0 else torch.empty(0)


def shard_like(tensor: Tensor, weight: Tensor) -> Tensor:
    """Return a tensor sharded as `weight` is, if it has that shape. This reverses `whole`."""
    if not isinstance(weight, DTensor) or tensor.shape != weight.shape:
        return tensor
    return distribute_tensor(tensor, weight.device_mesh, weight.placements, src_data_rank=None)
