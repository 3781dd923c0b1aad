"""A run's models, opened on the device and in the precision that `config` gives."""

import hashlib
import logging
from pathlib import Path

from speakgr import runs
from speakgr.config import Config
from speakgr.measure.machine import choose_device, in_bfloat16
from speakgr.model import Retriever, SidModel, load_original
from speakgr.model.saving import load_retriever
from speakgr.utils.files import checksum
from speakgr.utils.templates import Tokenizer

Speaker = tuple[SidModel, Tokenizer]
log = logging.getLogger(__name__)


def open_model(method: Path, config: Config) -> Retriever:
    device = choose_device(config.device)
    return load_retriever(method / runs.MODEL_FOLDER, device, bfloat16=in_bfloat16(config))


def open_original(config: Config) -> Speaker:
    device = choose_device(config.device)
    return load_original(config.model.name, device, bfloat16=in_bfloat16(config))


def open_base(folder: Path, config: Config) -> Speaker:
    """The original of a finished run. A name on the hub, or a folder, can come to mean another."""
    base, tokenizer = open_original(config)
    recorded = runs.read_manifest(folder)["checksums"]["model"]
    if model_checksums(base, tokenizer)["model"] != recorded:
        log.warning(
            "%s is not the model that %s began from, so base's scores mislead. Restore it, and "
            "delete those scores from the folder base.",
            config.model.name,
            folder,
        )
    return base, tokenizer


def model_checksums(model: SidModel, tokenizer: Tokenizer) -> dict[str, str]:
    weights = hashlib.sha256()
    for weight in model.parameters():
        weights.update(weight.cpu().contiguous().numpy().data)
    tokens = [sorted(tokenizer.get_vocab().items()), tokenizer.chat_template]
    return {"tokenizer": checksum(tokens), "model": weights.hexdigest()}
