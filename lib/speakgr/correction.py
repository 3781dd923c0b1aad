"""CRN v2's module: gate · Up(GELU(Down(h))), added to a frozen model's logits or to one layer."""

import json
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel

from speakgr.errors import UserError, intact
from speakgr.utils.files import read_tensors, write_tensors
from speakgr.utils.layers import decoder_layers

FILE = "correction.safetensors"
UP_DEVIATION = 1e-3  # of the up-projection's initial weights


@dataclass(frozen=True)
class Placement:
    """Where a correction reads and writes. Layers count from 1."""

    first_row: int = 0  # of the head; the logits before it are left alone
    inject_at: int | None = None  # correct this layer's output, and no logit directly
    also_reads: tuple[int, ...] = ()  # layers whose outputs it reads beside the last state


class Correction(nn.Module):
    """A small network whose output is added to `outputs` of the logits, or to a layer's states."""

    def __init__(self, hidden: int, rank: int, outputs: int, gate: float, at: Placement) -> None:
        """Make a correction that starts near zero. `gate` is the gate's initial value."""
        super().__init__()
        self.at = at
        self.hidden = hidden
        self.down = nn.Linear(hidden * (1 + len(at.also_reads)), rank, bias=False)
        self.up = nn.Parameter(UP_DEVIATION * torch.randn(outputs, rank))
        self.gate = nn.Parameter(torch.tensor(gate))
        self._read: dict[int, Tensor] = {}  # the latest pass's outputs of `also_reads`

    def features(self, states: Tensor) -> Tensor:
        """Return gate · GELU(Down(h)), as (..., rank), for states (..., inputs)."""
        return self.gate * F.gelu(self.down(states.float()))

    def forward(self, states: Tensor) -> Tensor:
        """Return the correction (..., outputs) for states (..., inputs)."""
        return F.linear(self.features(states), self.up)

    def rows_of_up(self, rows: slice | Tensor) -> Tensor | None:
        """Return the rows of Up that add to these rows of the head, or None if none do.

        The head's rows must either all be corrected, or all come before `first_row`.
        """
        first = self.at.first_row
        if self.at.inject_at:
            return None
        if isinstance(rows, slice):
            return self.up[rows.start - first : rows.stop - first] if rows.start >= first else None
        return self.up[rows - first]

    def with_layers(self, last: Tensor) -> Tensor:
        """Append the states of the layers in `also_reads` to the last layer's.

        last: (batch, tokens, hidden), of only the last tokens in `generate`. Returns
        (batch, tokens, inputs).
        """
        inner = (self._read[layer][:, -last.shape[1] :] for layer in self.at.also_reads)
        return torch.cat([last, *inner], dim=-1)

    def attach(self, lm: PreTrainedModel) -> "Correction":
        """Hook into `lm`, so that all its passes are corrected, those of `generate` included."""
        if getattr(lm, "is_corrected", False):
            raise UserError("This model has a correction already. Load the model again.")
        vars(lm)["is_corrected"] = True
        layers = decoder_layers(lm)
        for layer in self.at.also_reads:
            layers[layer - 1].register_forward_hook(partial(self._remember, layer))
        if self.at.inject_at:
            layers[self.at.inject_at - 1].register_forward_hook(self._inject)
        else:
            lm.get_output_embeddings().register_forward_hook(self._add_to_logits)
        return self.to(lm.device)

    def _remember(self, layer: int, _module: nn.Module, _inputs: Any, output: Any) -> None:
        """Keep a layer's output, for `with_layers`."""
        self._read[layer] = _normalised(output[0] if isinstance(output, tuple) else output)

    def _inject(self, _module: nn.Module, _inputs: Any, output: Any) -> Any:
        """Return a layer's output with the correction added."""
        states = output[0] if isinstance(output, tuple) else output
        states = states + self(_normalised(states)).to(states.dtype)
        return (states, *output[1:]) if isinstance(output, tuple) else states

    def _add_to_logits(self, _module: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
        """Return the head's output with the correction added, from `first_row` on."""
        before = self.at.first_row
        after = logits.shape[-1] - before - len(self.up)
        correction = self(self.with_layers(inputs[0]))
        return logits + F.pad(correction, (before, after)).to(logits.dtype)

    def save(self, folder: Path) -> None:
        """Write the weights and the placement into `folder`, for `load_correction`."""
        write_tensors(folder / FILE, self.state_dict(), {"placement": json.dumps(asdict(self.at))})


def _normalised(states: Tensor) -> Tensor:
    """Return an inner layer's states with a root mean square of 1.

    They have not been through the final norm, and a few are hundreds of times too long.
    """
    return F.rms_norm(states, states.shape[-1:])


def load_correction(lm: PreTrainedModel, folder: str | Path) -> Correction:
    """Load a saved correction, and attach it to the model that it was trained for."""
    path = Path(folder) / FILE
    tensors, header = read_tensors(path)
    with intact(path):
        saved = json.loads(header["placement"])
        at = Placement(saved["first_row"], saved["inject_at"], tuple(saved["also_reads"]))
        rank, inputs = tensors["down.weight"].shape
        outputs = len(tensors["up"])
        correction = Correction(inputs // (1 + len(at.also_reads)), rank, outputs, 1.0, at)
        correction.load_state_dict(tensors)
        rows, hidden = lm.get_output_embeddings().weight.shape
        deepest = max([at.inject_at or 0, *at.also_reads])
        fits = correction.hidden == hidden and deepest <= len(decoder_layers(lm))
        overruns_head = not at.inject_at and at.first_row + outputs > rows
        if not fits or overruns_head:
            raise UserError(f"{path} was trained for a model of another shape. Load that model.")
    return correction.requires_grad_(False).attach(lm)
