"""A checkpoint is one safetensors file: tensors, with the rest as JSON in its header.

It holds whole tensors, so any number of processes can resume from it.
"""

import json
from collections import defaultdict
from pathlib import Path

import torch
from torch import Tensor

from speakgr.errors import intact
from speakgr.model.sharding import on_first_whole, shard_like
from speakgr.training.state import TrainingState, random_state, set_random_state
from speakgr.utils import processes
from speakgr.utils.files import read_tensors, write_tensors


def _changing(state: TrainingState) -> dict[str, Tensor]:
    named = state.model.named_parameters()
    return {name: weight for name, weight in named if weight.requires_grad or state.moves_frozen}


def save_checkpoint(state: TrainingState, path: Path) -> None:
    tensors = {f"model/{name}": on_first_whole(weight) for name, weight in _changing(state).items()}
    for index, moments in state.optimiser.state_dict()["state"].items():
        for name, value in moments.items():  # Adafactor counts its steps in a plain number
            tensors[f"optimiser/{index}/{name}"] = on_first_whole(torch.as_tensor(value))
    numbers = [  # some optimisers count their steps, or adapt their rate, in the groups
        {name: value for name, value in group.items() if isinstance(value, int | float)}
        for group in state.optimiser.param_groups
    ]
    tensors |= random_state(state.model.device)
    plain = {}
    for name, value in state.method.state_dict().items():
        if isinstance(value, Tensor):
            tensors[f"method/{name}"] = value.detach().contiguous()
        else:
            plain[name] = value
    header = {"history": json.dumps(state.history), "method": json.dumps(plain)}
    processes.on_first(write_tensors, path, tensors, header | {"groups": json.dumps(numbers)})


@torch.no_grad()
def load_checkpoint(state: TrainingState, path: Path) -> None:
    """Bring a freshly started `state` to where the checkpoint was taken."""
    remedy = "Delete it to train afresh."
    tensors, header = read_tensors(path, remedy, copies=False)  # each copies its own slices
    with intact(path, remedy):
        for name, weight in _changing(state).items():
            weight.copy_(shard_like(tensors[f"model/{name}"], weight))

        weights = state.weights
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        method = json.loads(header["method"])
        for key, tensor in tensors.items():
            if key.startswith("optimiser/"):
                _, index, name = key.split("/", 2)
                moments[int(index)][name] = shard_like(tensor, weights[int(index)]).clone()
            elif key.startswith("method/"):
                method[key.removeprefix("method/")] = tensor.clone()
        state.optimiser.load_state_dict(state.optimiser.state_dict() | {"state": dict(moments)})
        for at, numbers in enumerate(json.loads(header.get("groups", "[]"))):
            state.optimiser.param_groups[at].update(numbers)

        set_random_state(state.model.device, tensors)
        state.method.load_state_dict(method)
        state.history = json.loads(header["history"])
