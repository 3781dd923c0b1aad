"""Adapters through peft: our own LoRA, and anyone's saved checkpoint."""

import warnings
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from speakgr.errors import UserError, intact, loading
from speakgr.model.pretrained import has_adapter, has_weights, load_pretrained, load_weights
from speakgr.utils.files import read_json, read_tensors, write_tensors

FOLDER = "adapter"
CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"
# These starts change the base's weights, by chance or by data, in a way that peft does not save.
UNREPEATABLE_STARTS = ("pissa_niter", "corda", "astra", "lora_ga")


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


def base_of(name: str) -> str:
    """The model that a saved adapter was trained on."""
    import peft

    with loading(f"the adapter {name}"):
        if not (base := peft.PeftConfig.from_pretrained(name).base_model_name_or_path):
            raise ValueError(f"its {CONFIG_FILE} has no base_model_name_or_path. Fill it in.")
        if Path(base).resolve() == Path(name).resolve():
            raise ValueError(f"its {CONFIG_FILE} names the adapter itself as its base model.")
    return base


def load_base(name: str) -> PreTrainedModel:
    """The model that a saved adapter names. No other can stand in for it."""
    base = base_of(name)
    try:
        is_plain = base != "tiny" and not has_adapter(base)
        return load_weights(base) if is_plain else load_pretrained(base)[0]
    except UserError as error:
        raise UserError(
            f"{error}\nThe adapter in {name} was trained on it. If it has moved, correct "
            f"base_model_name_or_path in {CONFIG_FILE}."
        ) from error


def is_unmerged(name: str) -> bool:
    """Whether `name` holds an adapter, and no whole weights into which that has been merged."""
    if not (has_adapter(name) and has_weights(name)):
        return has_adapter(name)
    beside = _probe(load_weights(name))
    base = load_base(name)
    if torch.equal(beside, _probe(base)):
        return True
    if _agree(beside, _probe(apply_checkpoint(base, name))):
        return False
    raise UserError(
        f"{name} holds an adapter, and whole weights that may or may not include it. Move the "
        "adapter_* files to a folder of their own, and give the folder that you mean."
    )


def apply_checkpoint(lm: Any, name: str) -> Any:
    """`lm` under any saved adapter, resized to its tokens, which peft would not do.

    A new row of the head that the adapter did not save is NaN, and not a random guess.
    """
    import peft

    with loading(f"the adapter {name}"):
        config = peft.PeftConfig.from_pretrained(name)
        if (start := str(getattr(config, "init_lora_weights", ""))).startswith(UNREPEATABLE_STARTS):
            raise UserError(
                f"{name} began from init_lora_weights={start!r}. Fast PiSSA and its like change "
                "the base's weights, and peft cannot repeat the change. Save the trained model "
                "merged, or converted by path_initial_model_for_weight_conversion."
            )
        saved = peft.load_peft_weights(name, "cpu")
        layers = lm.get_input_embeddings(), lm.get_output_embeddings()
        paths = tuple(f"base_model.model.{path}." for path, m in lm.named_modules() if m in layers)
        tables = [
            weight
            for key, weight in saved.items()
            if key.startswith(paths) and key.endswith(".weight") and ".lora_" not in key
        ]
        trained: Any = getattr(config, "trainable_token_indices", None)  # beside a LoRA
        trained = trained or getattr(config, "token_indices", [])  # or alone
        trained = [*chain(*trained.values())] if isinstance(trained, dict) else trained
        had = len(layers[0].weight)
        rows = max(map(len, tables), default=max(had, max(trained, default=0) + 1))
        if rows != had:
            lm.resize_token_embeddings(rows, mean_resizing=False)
            lm.get_output_embeddings().weight.data[had:] = torch.nan
        options: dict[str, Any] = {"torch_device": "cpu", "strict_adapter_check": "ignore"}
        adapted = peft.PeftModel.from_pretrained(lm, name, config=config, **options)
        found = adapted.load_adapter(name, "default", **options)
    # peft's own check refuses its own files, which hold some tensors twice: those of saved
    # modules, and the trained tokens of a head that is tied to the embedding.
    tied = {
        f"{path}.trainable_tokens_delta"
        for path, part in adapted.named_modules()
        if getattr(part, "tied_adapter", None)
    }
    unused = [
        key for key in found.unexpected_keys if ".modules_to_save." not in key and key not in tied
    ]
    if misfits := unused + found.missing_keys:
        raise UserError(
            f"The tensors of {name} do not fit its model's layers, as at {misfits[0]}. Save it "
            "again from the model itself, outside any wrapper such as torch.compile's."
        )
    return adapted.eval()


@torch.no_grad()
def _probe(lm: Any) -> Tensor:
    """A few of a model's logits, by which to tell it from another."""
    return lm(input_ids=torch.tensor([[1, 2, 3]])).logits[0, -3:]


def _agree(ours: Tensor, other: Tensor) -> bool:
    """Whether two probes are equal but for the rounding of a merge."""
    return ours.shape == other.shape and torch.allclose(ours, other, atol=1e-2)


def merge_checkpoint(lm: PreTrainedModel, name: str) -> PreTrainedModel:
    """A plain model that gives the logits of `lm` under a saved adapter."""
    adapted = apply_checkpoint(lm, name)
    with loading(f"the adapter {name} as plain weights"):
        logits = _probe(adapted)
        if logits.isnan().any():
            raise ValueError("it diverged, or did not save the head's rows for its new tokens.")
        merged = adapted.merge_and_unload()
        if not _agree(_probe(merged), logits):
            raise ValueError("merging changes its logits, as it does if it adapts a tied head.")
    return merged
