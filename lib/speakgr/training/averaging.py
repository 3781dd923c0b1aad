"""Average several processes' gradients while the last backward pass is still going."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


class _Holder(nn.Module):
    def __init__(self, weights: Iterable[Any]) -> None:
        super().__init__()
        self._parameters.update({str(place): weight for place, weight in enumerate(weights)})

    def forward(self, loss: Tensor) -> Tensor:
        return loss


def averager(weights: Iterable[Tensor]) -> DistributedDataParallel:
    """Pass a step's last loss through this, and its backward pass averages all the gradients.

    DDP wraps the weights and not the model, since a method's loss need not call the model.
    """
    return DistributedDataParallel(
        _Holder(weights), init_sync=False, find_unused_parameters=True, gradient_as_bucket_view=True
    )
