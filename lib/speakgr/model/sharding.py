"""FSDP: each process keeps a slice of the student's weights, gradients and Adam moments.

This is torch's `fully_shard`, since accelerate's plugin does nothing on a CPU and so could
not be tested there. For a model that is not sharded, the other functions change nothing.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor

from speakgr.model.network import SidModel
from speakgr.utils import processes


def shard(model: SidModel) -> dict[nn.Parameter, nn.Parameter]:
    """Shard in place, and return the parameter that has replaced each old one."""
    before = dict(model.named_parameters())
    mesh = init_device_mesh(model.device.type, (processes.count(),))
    parts: list[Any] = [*model.layers, model]
    for part in parts:
        fully_shard(part, mesh=mesh)
    # By default FSDP prefetches in the order of the latest forward passes, which differ from
    # process to process after sampling, and so would leave them waiting for each other.
    for index, part in enumerate(parts):
        part.set_modules_to_backward_prefetch([parts[index - 1]])
    return {before[name]: weight for name, weight in model.named_parameters()}


@contextmanager
def gathered(model: nn.Module) -> Iterator[None]:
    """Hold whole weights within the block, so each process can run the model at its own pace."""
    parts = [module for module in model.modules() if isinstance(module, FSDPModule)]
    for part in parts:
        part.set_reshard_after_forward(False, recurse=False)
        part.unshard()
    yield
    for part in parts:
        # The embedding and head belong to the root, and the backward pass needs them first.
        part.set_reshard_after_forward(part is not model, recurse=False)
        part.reshard()


def whole(tensor: Tensor) -> Tensor:
    """Return a whole tensor, on the CPU if it was sharded. Every process must call this."""
    tensor = tensor.detach()
    return tensor.full_tensor().cpu() if isinstance(tensor, DTensor) else tensor


@torch.no_grad()
def own_rows(table: Tensor, rows: slice) -> Tensor:
    """Return a view of those of `rows` that this process keeps."""
    if not isinstance(table, DTensor):
        return table[rows]
    first = processes.rank() * math.ceil(len(table) / processes.count())
    return table.to_local()[max(rows.start - first, 0) : max(rows.stop - first, 0)]
