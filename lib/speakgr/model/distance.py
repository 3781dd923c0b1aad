"""ORBIT's two measures of how far weights have moved from their initial values."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

# Eight bytes of 0 or 1, read as one integer and multiplied by this, meet in its top byte.
GATHER_BITS = 0x0102040810204080
BITS_SET = torch.tensor([byte.bit_count() for byte in range(256)])


def pack_bits(bits: Tensor) -> Tensor:
    """Pack booleans of any shape into bytes: (⌈elements / 8⌉,)."""
    bits = bits.flatten()
    if spare := -len(bits) % 8:
        bits = F.pad(bits, (0, spare))
    return (bits.view(torch.int64) * GATHER_BITS).bitwise_right_shift_(56).to(torch.uint8)


class InitialSigns:
    """The initial signs of some weights, in two bits each: negative or not, and zero or not."""

    def __init__(self, originals: Iterable[Tensor]) -> None:
        """Record the signs, and count the weights that are not zero."""
        self.packed = [
            (pack_bits(weight.signbit()), pack_bits(weight != 0)) for weight in originals
        ]
        self.signed = _count_bits(has_sign for _, has_sign in self.packed)

    def dissimilarity(self, weights: Iterable[Tensor]) -> float:
        """Return the fraction of flipped signs, among the weights that began non-zero."""
        flipped = _count_bits(
            (pack_bits(weight.signbit()) ^ signs) & has_sign
            for weight, (signs, has_sign) in zip(weights, self.packed, strict=True)
        )
        return float(flipped / self.signed)


def _count_bits(packed: Iterable[Tensor]) -> Tensor | int:
    """Return the number of bits that are set in some tensors of bytes.

    They are counted together, since each count makes the host wait for a GPU.
    """
    pieces = list(packed)
    if not pieces:
        return 0
    byte_counts = torch.cat(pieces).bincount(minlength=256).cpu()
    return (byte_counts * BITS_SET).sum()


def l2_distance(weights: Iterable[Tensor], originals: Iterable[Tensor]) -> float:
    """Return ‖θ − θ_init‖, taking all the weights as one vector."""
    pairs = zip(weights, originals, strict=True)
    squares = [F.mse_loss(now, first, reduction="sum") for now, first in pairs]
    return math.sqrt(sum(torch.stack(squares).tolist()))  # as Python's floats: MPS has no float64
