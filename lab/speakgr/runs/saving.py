"""Save a retriever as a plain Hugging Face folder, with any adapter inside it, and load it."""

import os
import zlib
from copy import copy, deepcopy
from pathlib import Path

import torch
from torch import Tensor
from transformers import GenerationConfig
from transformers.utils import GENERATION_CONFIG_NAME

from speakgr.correction import load_correction
from speakgr.errors import UserError, cause_of, intact
from speakgr.model import adapter
from speakgr.model.attention import choose_attention
from speakgr.model.network import SidModel
from speakgr.model.pretrained import load_pretrained
from speakgr.model.retriever import Retriever
from speakgr.model.rollouts import stop_ids
from speakgr.model.vocabulary import DESCRIPTION_FILE, saved_vocabulary
from speakgr.runs.checkpoints import on_first_whole
from speakgr.runs.conversing import ChatTemplate
from speakgr.sids import sid_token
from speakgr.utils import processes
from speakgr.utils.files import read_json, replacing, write_json
from speakgr.utils.templates import parse_template

SID_BIAS = -30.0
RESTORE = "Restore the model from a copy."


def save_retriever(retriever: Retriever, folder: Path) -> None:
    """Write a plain Hugging Face folder, plus `retrieval.json`."""
    tensors = adapter.without_adapter(retriever.model.lm.state_dict(keep_vars=True))
    distinct = dict.fromkeys(tensors.values())  # so that tied weights stay tied
    wholes = {tensor: on_first_whole(tensor) for tensor in distinct}
    weights = {name: wholes[tensor] for name, tensor in tensors.items()}
    processes.on_first(_write_folder, retriever, weights, folder)


def _write_folder(retriever: Retriever, weights: dict[str, Tensor], folder: Path) -> None:
    """Write the model's folder, whole or not at all, with `weights` as its unsharded state."""
    model = retriever.model
    vocabulary = model.vocabulary
    with replacing(folder) as draft:
        # transformers refuses to save settings that it loads and ignores, such as a temperature
        # without do_sample. So it saves blank ones, and the model's own then replace them.
        lm = copy(model.lm)
        lm.generation_config = GenerationConfig()
        lm.save_pretrained(draft, state_dict=weights)
        _generation_config(retriever).to_json_file(draft / GENERATION_CONFIG_NAME)
        retriever.template.tokenizer.save_pretrained(draft)
        description = {
            "query_template": retriever.template.text,
            "text_vocab_size": vocabulary.text_size,
            "first_sid_id": vocabulary.first_sid,
            "levels": vocabulary.levels,
            "codes": vocabulary.codes,
        }
        if vocabulary.users:
            description["user_tokens"] = vocabulary.users
        if vocabulary.switch:
            description["search_id"] = vocabulary.search_id
            description["search_shift"] = vocabulary.search_shift
        if model.adapter:
            model.adapter.save(draft / adapter.FOLDER)
            description["adapter"] = "gated_lora"
        if model.correction:
            model.correction.save(draft / adapter.FOLDER)
            description["adapter"] = "crn"
        write_json(draft / DESCRIPTION_FILE, description)
        record_checksums(draft)


def _generation_config(retriever: Retriever) -> GenerationConfig:
    """Return the model's generation settings, changed so that `generate` stops and says no SID."""
    model = retriever.model
    tokenizer = retriever.template.tokenizer
    generation = deepcopy(model.lm.generation_config)
    # `generate` pads with the first of several, so the tokenizer's own leads.
    ends = sorted(stop_ids(model, tokenizer), key=lambda id_: (id_ != tokenizer.eos_token_id, id_))
    if ends:
        generation.eos_token_id = ends if len(ends) > 1 else ends[0]
    # Unless they were shifted, SID tokens score in prose too. A bias common to all codes keeps them
    # out of what `generate` says, and cancels in a search, where codes compete with each other.
    codes = range(model.vocabulary.first_sid, model.vocabulary.search_id)
    generation.sequence_bias = [[[code], SID_BIAS] for code in codes]
    return generation


def record_checksums(folder: Path) -> None:
    """Write the CRC-32 of each weights file of a model folder into its `retrieval.json`.

    Whatever rewrites the weights calls `check_weights` before, and this afterwards.
    """
    path = folder / DESCRIPTION_FILE
    checksums = {name: _crc32(file) for name, file in _weights_files(folder).items()}
    write_json(path, read_json(path) | {"checksums": checksums})


def check_weights(folder: Path, remedy: str = RESTORE) -> None:
    """Refuse a model folder in which a weights file is unreadable, missing or changed."""
    files = _weights_files(folder)
    for file in files.values():
        if not os.access(file, os.R_OK):  # which safetensors would call missing
            raise UserError(f"You may not read {file}. Ask its owner to run `chmod a+r` on it.")
    with intact(folder / DESCRIPTION_FILE, remedy):
        checksums = read_json(folder / DESCRIPTION_FILE).get("checksums", {}).items()
    for name, recorded in checksums:
        if name not in files:
            raise UserError(f"{folder / name} is missing. {remedy}")
        if _crc32(files[name]) != recorded:
            raise UserError(f"{folder / name} is damaged (it fails its checksum). {remedy}")


def _weights_files(folder: Path) -> dict[str, Path]:
    """Return the model's shards and any adapter or correction, by their names in the folder."""
    files = sorted(folder.rglob("*.safetensors"))
    return {file.relative_to(folder).as_posix(): file for file in files}


def _crc32(path: Path) -> str:
    """Return the checksum of a file. Every search waits for it, and SHA-256 is slower."""
    value = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            value = zlib.crc32(block, value)
    return f"{value:08x}"


def load_retriever(
    folder: str | Path,
    device: str | torch.device = "cpu",
    *,
    bfloat16: bool = False,
    remedy: str = RESTORE,
) -> Retriever:
    """Open a method's `model/` folder. `remedy` tells the user what to do if it is damaged."""
    folder = Path(folder)
    path = folder / DESCRIPTION_FILE
    saved = read_json(path)
    check_weights(folder, remedy)
    try:
        lm, tokenizer = load_pretrained(str(folder.absolute()), only_safetensors=True)
    except UserError as error:  # whose own remedy is for a model that the user named
        raise UserError(f"{cause_of(error)}\nIts files may be damaged. {remedy}") from error
    with intact(path, remedy):
        vocabulary = saved_vocabulary(saved)
        template = parse_template(tokenizer, saved["query_template"])
        template = ChatTemplate(**vars(template)) if vocabulary.switch else template
        if tokenizer.convert_tokens_to_ids(sid_token(0, 0)) != vocabulary.first_sid:
            raise ValueError("the tokenizer beside it does not have its SID tokens")
        if saved.get("adapter") not in (None, "gated_lora", "crn"):
            raise ValueError(f"its adapter, {saved['adapter']!r}, is of an unknown kind")
    choose_attention(lm, device, bfloat16)
    model = SidModel(lm, vocabulary, bfloat16=bfloat16)
    if saved.get("adapter") == "gated_lora":
        model.adapter = adapter.load_adapter(lm, folder / adapter.FOLDER, gated=True)
    if saved.get("adapter") == "crn":
        model.correction = load_correction(lm, folder / adapter.FOLDER)
    return Retriever(model.to(device), template)
