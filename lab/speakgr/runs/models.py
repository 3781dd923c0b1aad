"""Open a run's models, on the device and in the precision that `config` gives."""

import hashlib
from pathlib import Path

from speakgr.config import Config
from speakgr.data.checksums import Checksums, checksum
from speakgr.errors import UserError, refuse_missing_folder
from speakgr.measure.machine import choose_device, in_bfloat16
from speakgr.model import Retriever, SidModel, load_original
from speakgr.model.embedding import Embedder, load_embedder
from speakgr.runs.folder import MODEL_FOLDER, RunFolder
from speakgr.runs.saving import load_retriever
from speakgr.utils.templates import Tokenizer, make_template

Speaker = tuple[SidModel, Tokenizer]


def open_model(method: Path, config: Config) -> Retriever:
    """Return the retriever that was saved in a method's folder."""
    return load_retriever(
        method / MODEL_FOLDER,
        choose_device(config.device),
        bfloat16=in_bfloat16(config),
        remedy=f"Restore it from a copy, or delete {method} and repeat the command that made it.",
    )


def open_original(config: Config) -> Speaker:
    """Return the base model and its tokenizer."""
    device = choose_device(config.device)
    return load_original(config.model.name, device, bfloat16=in_bfloat16(config))


def open_embedder(config: Config) -> Embedder:
    """Return the model that embeds passages and queries."""
    refuse_missing_folder(config.sids.embedder)
    device = str(choose_device(config.device))
    return load_embedder(
        config.sids.embedder,
        device,
        bfloat16=in_bfloat16(config),
        document_prompt=config.sids.document_prompt,
    )


def open_reader(method: Path, config: Config) -> Retriever:
    """Return a method's trained model, or for `base` the base model, which has no SIDs."""
    if method.name != "base":
        return open_model(method, config)
    folder = method.parent
    base, tokenizer = open_original(config)
    recorded = RunFolder(folder).manifest["checksums"]["model"]
    if model_checksums(base, tokenizer)["model"] != recorded:  # a name can come to mean another
        raise UserError(
            f"{config.model.name} is no longer the model that {folder} began from, so it cannot "
            "stand for base. Put that model back under this name, or train a new run."
        )
    return Retriever(base, make_template(tokenizer))


def model_checksums(model: SidModel, tokenizer: Tokenizer) -> Checksums:
    """Return one checksum of a tokenizer, and one of a model's weights."""
    weights = hashlib.sha256()
    for weight in model.parameters():
        weights.update(weight.cpu().contiguous().numpy().data)
    tokens = [sorted(tokenizer.get_vocab().items()), tokenizer.chat_template]
    return {"tokenizer": checksum(tokens), "model": weights.hexdigest()}
