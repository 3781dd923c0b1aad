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
    """On every linear layer of `lm` but the head. A `gated` one is on only while it retrieves."""

    def __init__(self, lm: PreTrainedModel, rank: int, alpha: int, *, gated: bool) -> None:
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
        return [weight for name, weight in self.wrapped.named_parameters() if ".lora_" in name]

    def follow(self, mode: str) -> None:
        if self.gated and self.is_on != (mode == "retrieve"):
            self.is_on = not self.is_on
            for layer in self.layers:
                layer.enable_adapters(self.is_on)

    def merge(self) -> None:
        """Add it to the weights, and leave a plain model."""
        self.wrapped.merge_and_unload()

    def save(self, folder: Path) -> None:
        """As peft lays an adapter out, so that `PeftModel.from_pretrained` opens it too."""
        write_tensors(folder / WEIGHTS_FILE, self._stored())
        self.wrapped.peft_config["default"].save_pretrained(folder)

    def _stored(self) -> dict[str, Tensor]:
        """The weights themselves, by their names in the file."""
        from peft import get_peft_model_state_dict

        return get_peft_model_state_dict(self.wrapped, save_embedding_layers=False)


def without_adapter(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """A model's state as it would be with no adapter."""
    kept = {name: weight for name, weight in weights.items() if ".lora_" not in name}
    return {name.replace(".base_layer.", "."): weight for name, weight in kept.items()}


def load_adapter(lm: PreTrainedModel, folder: Path, *, gated: bool) -> Adapter:
    """peft's own loader would also follow a pickle or a hub name in someone else's folder."""
    saved = read_json(folder / CONFIG_FILE)
    with intact(folder / CONFIG_FILE):
        adapter = Adapter(lm, saved["r"], saved["lora_alpha"], gated=gated)
    tensors, _ = read_tensors(folder / WEIGHTS_FILE)
    with intact(folder / WEIGHTS_FILE):
        for name, weight in adapter._stored().items():
            weight.copy_(tensors[name].view_as(weight))
    return adapter
