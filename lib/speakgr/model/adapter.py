"""Our own LoRA adapter, through peft."""

import warnings
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import PreTrainedModel

from speakgr.errors import intact
from speakgr.utils.files import read_json, read_tensors, write_tensors

FOLDER = "adapter"
CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"


class Adapter:
    """A LoRA adapter on every linear layer of a model but its head."""

    def __init__(self, lm: PreTrainedModel, rank: int, alpha: int, *, gated: bool) -> None:
        """Add the adapter to `lm`, in place. A `gated` one is on only while it retrieves."""
        import peft  # slow to import, and most runs do without it

        config = peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules="all-linear")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it for GPT-2 itself
            self.wrapped: Any = peft.get_peft_model(lm, config).eval()
        self.layers: list[Any] = [
            part for part in lm.modules() if isinstance(part, peft.tuners.lora.LoraLayer)
        ]
        self.gated = gated
        self.is_on = True

    @property
    def weights(self) -> list[Tensor]:
        """Return the adapter's own matrices."""
        return [weight for name, weight in self.wrapped.named_parameters() if ".lora_" in name]

    def follow(self, mode: str) -> None:
        """Turn a gated adapter on for retrieving, and off for speaking."""
        should_be_on = mode == "retrieve"
        if self.gated and self.is_on != should_be_on:
            self.is_on = should_be_on
            for layer in self.layers:
                layer.enable_adapters(self.is_on)

    def merge(self) -> None:
        """Add the adapter to the weights, and leave a plain model."""
        self.wrapped.merge_and_unload()

    def save(self, folder: Path) -> None:
        """Save the adapter in peft's format, so that `PeftModel.from_pretrained` opens it too."""
        write_tensors(folder / WEIGHTS_FILE, self._stored())
        self.wrapped.peft_config["default"].save_pretrained(folder)

    def _stored(self) -> dict[str, Tensor]:
        """Return the adapter's weights, not copies, by their names in the file."""
        from peft import get_peft_model_state_dict

        return get_peft_model_state_dict(self.wrapped, save_embedding_layers=False)


def without_adapter(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return a model's state dict as it would be with no adapter."""
    kept = {name: weight for name, weight in weights.items() if ".lora_" not in name}
    return {name.replace(".base_layer.", "."): weight for name, weight in kept.items()}


def load_adapter(lm: PreTrainedModel, folder: Path, *, gated: bool) -> Adapter:
    """Add the adapter that `Adapter.save` wrote to `lm`, and return it."""
    # peft's own loader would also follow a pickle or a hub name in someone else's folder.
    saved = read_json(folder / CONFIG_FILE)
    with intact(folder / CONFIG_FILE):
        adapter = Adapter(lm, saved["r"], saved["lora_alpha"], gated=gated)
    tensors, _ = read_tensors(folder / WEIGHTS_FILE)
    with intact(folder / WEIGHTS_FILE):
        for name, weight in adapter._stored().items():
            weight.copy_(tensors[name].view_as(weight))
    return adapter
