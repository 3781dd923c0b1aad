"""Open a Hugging Face model by its name or folder, or make the smoke profile's tiny one."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from tokenizers import Tokenizer as Backend
from tokenizers import decoders, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerFast,
)
from transformers.utils import cached_file

from speakgr.errors import UserError, loading, refuse_missing_folder
from speakgr.model.adapter import CONFIG_FILE
from speakgr.model.attention import choose_attention
from speakgr.model.foreign_adapter import agree, apply_checkpoint, base_of, merge_checkpoint, probe
from speakgr.model.network import SidModel
from speakgr.model.vocabulary import base_vocabulary
from speakgr.utils.templates import Tokenizer

CHAT_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
TOKENIZER_FILES = (
    "tokenizer_config.json", "tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt",
    "spiece.model", "tekken.json",
)  # fmt: skip


def load_pretrained(
    name: str, *, only_safetensors: bool = False
) -> tuple[PreTrainedModel, Tokenizer]:
    """Return the model and tokenizer of a name on the Hub, a local folder or `tiny`.

    The weights are float32, since in bfloat16 small updates round away. A peft adapter is merged
    into the model that it names.
    """
    if name == "tiny":
        tokenizer = tiny_tokenizer()
        return tiny_model(len(tokenizer)), tokenizer
    if not only_safetensors and is_unmerged(name):
        lm, tokenizer = load_pretrained(base_of(name))
        return merge_checkpoint(lm, name), load_tokenizer(name) or tokenizer
    tokenizer = load_tokenizer(name)
    if tokenizer is None and _holds(name, "config.json"):
        raise UserError(
            f"{name} has no tokenizer. Put the one that it was trained with beside it, by "
            "tokenizer.save_pretrained."
        )
    return load_weights(name, only_safetensors=only_safetensors), tokenizer


def _holds(name: str, *files: str) -> bool:
    """Return whether a folder, or a repository on the Hub, has any of these files."""
    refuse_missing_folder(name)
    with loading(f"the model {name}"):
        return any(cached_file(name, f, _raise_exceptions_for_missing_entries=False) for f in files)


def has_adapter(name: str) -> bool:
    """Return whether a folder, or a repository on the Hub, holds a peft adapter."""
    return _holds(name, CONFIG_FILE)


def has_weights(name: str) -> bool:
    """Return whether this is a local folder with a whole model's weights."""
    patterns = "model*.safetensors", "pytorch_model*.bin"
    return any(path for pattern in patterns for path in Path(name).glob(pattern))


def load_tokenizer(name: str) -> Tokenizer | None:
    """Return a model's tokenizer, or None if it has none."""
    if not _holds(name, *TOKENIZER_FILES):
        return None
    with loading(f"the tokenizer of {name}"):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # Where the vocabulary is missing, transformers makes a tokenizer of special tokens alone.
    text_tokens = tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()
    return tokenizer if text_tokens else None


def load_weights(name: str, *, only_safetensors: bool = False) -> PreTrainedModel:
    """Return a model with its own weights, and without any adapter that is saved beside them."""
    with loading(f"the model {name}"), TemporaryDirectory() as links:
        has_both = has_weights(name) and has_adapter(name)
        if has_both:  # hide the adapter, or transformers would add it, perhaps a second time
            for path in Path(name).absolute().iterdir():
                if not path.name.startswith("adapter_"):
                    Path(links, path.name).symlink_to(path)
        elif only_safetensors and has_adapter(name):
            raise ValueError("it holds an adapter in place of its weights.")
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            links if has_both else name,
            dtype=torch.float32,
            trust_remote_code=False,
            use_safetensors=only_safetensors or None,
            output_loading_info=True,
        )
        lm, found = loaded
        if found["missing_keys"]:  # which transformers would fill with random numbers
            raise ValueError(f"its files lack weights such as {min(found['missing_keys'])}.")
    return lm


def load_base(name: str) -> PreTrainedModel:
    """Return the model that a saved adapter names as its base."""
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
    """Return whether `name` holds an adapter that is not merged into whole weights beside it."""
    if not has_adapter(name):
        return False
    if not has_weights(name):
        return True
    beside = probe(load_weights(name))
    base = load_base(name)
    if torch.equal(beside, probe(base)):
        return True
    if agree(beside, probe(apply_checkpoint(base, name))):
        return False
    raise UserError(
        f"{name} holds an adapter, and whole weights that may or may not include it. Move the "
        "adapter_* files to a folder of their own, and give the folder that you mean."
    )


def load_original(
    name: str, device: str | torch.device = "cpu", *, bfloat16: bool = False
) -> tuple[SidModel, Tokenizer]:
    """Return the frozen teacher, π0, and its tokenizer."""
    lm, tokenizer = load_pretrained(name)
    choose_attention(lm, device, bfloat16)
    teacher = SidModel(lm, base_vocabulary(lm, tokenizer), bfloat16=bfloat16)
    return teacher.requires_grad_(False).to(device), tokenizer


def tiny_tokenizer() -> Tokenizer:
    """Return a tokenizer with one token for each byte, and three for its chat template."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Backend(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|end|>", "<|user|>", "<|assistant|>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|end|>", chat_template=CHAT_TEMPLATE
    )


def tiny_model(vocab_size: int, architecture: str = "llama", **changes: object) -> PreTrainedModel:
    """Return a model of two narrow layers, with the same random weights every time."""
    settings = {
        "vocab_size": vocab_size,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "initializer_range": 0.1,
        "tie_word_embeddings": True,
        "bos_token_id": None,
        "eos_token_id": None,
        "pad_token_id": None,
    }
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        config = AutoConfig.for_model(architecture, **settings | changes)
        return AutoModelForCausalLM.from_config(config)
