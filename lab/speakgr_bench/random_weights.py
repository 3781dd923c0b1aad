"""Build a real model's architecture with random weights, to time it without downloading them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from speakgr.config import Config, with_overrides
from speakgr.experiment.dry_run import read_architecture
from speakgr.model.pretrained import tiny_tokenizer
from speakgr.utils.files import SAMPLE_FOLDER, read_text


@contextmanager
def with_random_weights(config: Config) -> Iterator[Config]:
    """Yield settings that name a temporary, randomly initialised copy of their model."""
    architecture = read_architecture(config.model.name)
    torch.manual_seed(config.seed)
    with TemporaryDirectory() as folder:
        AutoModelForCausalLM.from_config(architecture).save_pretrained(folder)
        _tokenizer(architecture.get_text_config().vocab_size).save_pretrained(folder)
        yield with_overrides(config, {"model.name": folder})


def _tokenizer(size: int) -> PreTrainedTokenizerFast:
    """Train a tokenizer on the sample, and pad its vocabulary to `size` tokens.

    A word of the sample is then about one token.
    """
    texts = [read_text(SAMPLE_FOLDER / name) for name in ("corpus.json", "valid.txt")]
    learnt = tiny_tokenizer().train_new_from_iterator(texts, size, show_progress=False)
    description = json.loads(learnt.backend_tokenizer.to_str())
    description["model"]["vocab"] |= {f"[unused{id_}]": id_ for id_ in range(len(learnt), size)}
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(description)),
        eos_token=learnt.eos_token,
        chat_template=learnt.chat_template,
    )
