"""Apply anyone's saved peft adapter to its base model, or merge it into the weights."""

from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from speakgr.errors import UserError, loading
from speakgr.model.adapter import CONFIG_FILE

# These initialisations change the base weights, at random or by data, and peft does not save how.
UNREPEATABLE = ("pissa_niter", "corda", "astra", "lora_ga")


def base_of(name: str) -> str:
    """Return the name of the model that a saved adapter was trained on."""
    import peft

    with loading(f"the adapter {name}"):
        base = peft.PeftConfig.from_pretrained(name).base_model_name_or_path
        if not base:
            raise ValueError(f"its {CONFIG_FILE} has no base_model_name_or_path. Fill it in.")
        if Path(base).resolve() == Path(name).resolve():
            raise ValueError(f"its {CONFIG_FILE} names the adapter itself as its base model.")
    return base


def apply_checkpoint(lm: Any, name: str) -> Any:
    """Return `lm` with a saved adapter, resized to its tokens, which peft would not do.

    A new row of the head that the adapter did not save is NaN, and not a random guess.
    """
    import peft

    with loading(f"the adapter {name}"):
        config = peft.PeftConfig.from_pretrained(name)
        initialisation = str(getattr(config, "init_lora_weights", ""))
        if initialisation.startswith(UNREPEATABLE):
            raise UserError(
                f"{name} began from init_lora_weights={initialisation!r}. Fast PiSSA and its like "
                "change the base's weights, and peft cannot repeat the change. Save the trained "
                "model merged, or converted by path_initial_model_for_weight_conversion."
            )
        _resize_for(lm, config, peft.load_peft_weights(name, "cpu"))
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
    misfits = unused + found.missing_keys
    if misfits:
        raise UserError(
            f"The tensors of {name} do not fit its model's layers, as at {misfits[0]}. Save it "
            "again from the model itself, outside any wrapper such as torch.compile's."
        )
    return adapted.eval()


def _resize_for(lm: Any, config: Any, saved: dict[str, Tensor]) -> None:
    """Give `lm` as many tokens as an adapter's saved embeddings have, or as its config names."""
    layers = lm.get_input_embeddings(), lm.get_output_embeddings()
    paths = [path for path, module in lm.named_modules() if module in layers]
    prefixes = tuple(f"base_model.model.{path}." for path in paths)
    saved_sizes = [
        len(weight)
        for key, weight in saved.items()
        if key.startswith(prefixes) and key.endswith(".weight") and ".lora_" not in key
    ]
    trained: Any = getattr(config, "trainable_token_indices", None)  # beside a LoRA
    trained = trained or getattr(config, "token_indices", [])  # or alone
    if isinstance(trained, dict):  # by layer
        trained = list(chain.from_iterable(trained.values()))
    old_size = len(layers[0].weight)
    new_size = max(saved_sizes) if saved_sizes else max(old_size, max(trained, default=0) + 1)
    if new_size != old_size:
        lm.resize_token_embeddings(new_size, mean_resizing=False)
        lm.get_output_embeddings().weight.data[old_size:] = torch.nan


def merge_checkpoint(lm: PreTrainedModel, name: str) -> PreTrainedModel:
    """Return a plain model that gives the logits of `lm` under a saved adapter."""
    adapted = apply_checkpoint(lm, name)
    with loading(f"the adapter {name} as plain weights"):
        logits = probe(adapted)
        if logits.isnan().any():
            raise ValueError("it diverged, or did not save the head's rows for its new tokens.")
        merged = adapted.merge_and_unload()
        if not agree(probe(merged), logits):
            raise ValueError("merging changes its logits, as it does if it adapts a tied head.")
    return merged


@torch.no_grad()
def probe(lm: Any) -> Tensor:
    """Return a few of a model's logits, by which to tell it from another."""
    return lm(input_ids=torch.tensor([[1, 2, 3]])).logits[0, -3:]


def agree(ours: Tensor, other: Tensor) -> bool:
    """Return whether two probes are equal but for the rounding of a merge."""
    return ours.shape == other.shape and torch.allclose(ours, other, atol=1e-2)
