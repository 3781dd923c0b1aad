"""Erase removed passages from a run's saved models and checkpoints."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from speakgr import correction
from speakgr.config import Config
from speakgr.errors import UserError
from speakgr.model import adapter, load_original
from speakgr.model.vocabulary import Vocabulary, token_tables
from speakgr.runs.erasing_words import Passages, erase_passages, reset_unused_codes
from speakgr.runs.folder import CHECKPOINT_FILE, DESCRIPTION_FILE, MODEL_FOLDER, RunFolder
from speakgr.runs.saving import load_retriever, record_checksums
from speakgr.utils.files import read_json, read_tensors, write_json, write_tensors

LEAST_LIKENESS = 0.5  # the cosine from which a method's tensor counts as a copy of the embeddings


def erase_from_weights(run: RunFolder, kept: Passages, removed: Passages) -> None:
    """Rewrite each model and checkpoint of the run, one whole file at a time."""
    for path in sorted(run.folder.glob(f"*/{MODEL_FOLDER}")):
        with _leaving_unfinished(path):
            _erase_from_model(path, kept, removed)
    for path in sorted(run.folder.glob(f"*/{CHECKPOINT_FILE}")):
        with _leaving_unfinished(path):
            _erase_from_checkpoint(path, run.config, kept, removed)


@contextmanager
def _leaving_unfinished(path: Path) -> Iterator[None]:
    """Add to a refusal that the removal has stopped at `path`, and how to finish it."""
    try:
        yield
    except UserError as error:
        raise UserError(
            f"{error}\nSearches no longer find the removed documents, but their text is still in "
            f"the run's files. Fix this or delete {path}, and give the same command again."
        ) from error


def _erase_from_model(folder: Path, kept: Passages, removed: Passages) -> None:
    """Rewrite the SID embeddings and any correction. An adapter has no weights for each code."""
    retriever = load_retriever(folder)
    tokenizer = retriever.template.tokenizer
    vocabulary = retriever.model.vocabulary
    loaded = [table.detach().clone() for table in token_tables(retriever.model.lm)]
    has_correction = retriever.model.correction is not None
    del retriever  # so that its files can be replaced, and memory holds the weights only once
    # Loading has checked the files. Their checksums would refuse them after an interruption.
    description = read_json(folder / DESCRIPTION_FILE)
    description.pop("checksums", None)
    write_json(folder / DESCRIPTION_FILE, description)
    for path in sorted(folder.glob("model*.safetensors")):
        tensors, header = read_tensors(path)
        # transformers may rename a weight when it saves it, so the tables are known by content.
        tables = [one for one in tensors.values() if any(map(one.equal, loaded))]
        erase_passages(tables, tokenizer, vocabulary, kept, removed)
        write_tensors(path, tensors, header)
    if has_correction:
        path = folder / adapter.FOLDER / correction.FILE
        tensors, header = read_tensors(path)
        _reset_correction(tensors["up"], vocabulary, kept)
        write_tensors(path, tensors, header)
    record_checksums(folder)


def _erase_from_checkpoint(path: Path, config: Config, kept: Passages, removed: Passages) -> None:
    """Rewrite the SID embeddings and their copies, and drop the other state that saw the text.

    The optimiser's moments are sums of gradients, which show the tokens that they came from, and
    samples that wait for their step may quote a passage. A resumed method makes both anew.
    """
    base, tokenizer = load_original(config.model.name)
    vocabulary = Vocabulary(
        base.vocabulary.text_size, base.vocabulary.first_sid, config.sids.levels, config.sids.codes
    )
    base_tables = set(token_tables(base.lm))
    names = [name for name, weight in base.named_parameters() if weight in base_tables]
    del base

    tensors, header = read_tensors(path, "Delete it to train afresh.")
    tensors = {key: one for key, one in tensors.items() if not key.startswith("optimiser/")}
    tables = [tensors[f"model/{name}"] for name in names]
    copies = []
    for key, tensor in tensors.items():
        if key.startswith("method/") and (found := _as_copy(tensor, tables, vocabulary)):
            copies.append(found)
    erase_passages(tables + [whole for _, whole in copies], tokenizer, vocabulary, kept, removed)
    for rows, whole in copies:
        rows.copy_(whole[vocabulary.sid_rows])
    if "model/correction.up" in tensors:
        _reset_correction(tensors["model/correction.up"], vocabulary, kept)

    state = json.loads(header["method"])
    state |= {name: [] for name in state if name.rpartition("/")[2] == "pending"}
    write_tensors(path, tensors, header | {"method": json.dumps(state), "groups": "[]"})


def _as_copy(
    tensor: Tensor, tables: list[Tensor], vocabulary: Vocabulary
) -> tuple[Tensor, Tensor] | None:
    """Return a view of the SID embeddings that `tensor` copies, and a whole table that has them.

    A method may keep an average or an earlier value of a table, or of its SID embeddings alone. Any
    other tensor gives None.
    """
    count = vocabulary.levels * vocabulary.codes
    for table in tables:
        if tensor.dim() != 2 or tensor.shape[1:] != table.shape[1:] or len(tensor) < count:
            continue
        rows = tensor[vocabulary.sid_rows] if len(tensor) == len(table) else tensor[:count]
        likeness = F.cosine_similarity(rows.float(), table[vocabulary.sid_rows]).mean()
        if likeness > LEAST_LIKENESS:
            return rows, torch.cat([table[: vocabulary.first_sid], rows])
    return None


def _reset_correction(up: Tensor, vocabulary: Vocabulary, kept: Passages) -> None:
    """Reset the unused codes' rows of a correction's last projection: (SID tokens, rank)."""
    shape = vocabulary.level_rows.shape
    reset_unused_codes(up[: shape.numel()].unflatten(0, shape), kept.sids)
