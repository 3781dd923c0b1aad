"""Measure the drift between two Hugging Face checkpoints, whoever trained them."""

import logging
import math
from pathlib import Path
from typing import Any

import torch

from speakgr.data.prose import read_prose
from speakgr.errors import UserError
from speakgr.measure.intervals import mean_interval
from speakgr.measure.machine import choose_device
from speakgr.measure.whole import WholeModel
from speakgr.model import pretrained
from speakgr.model.drift import Drift, DriftText, Measured, drift_text
from speakgr.model.foreign_adapter import apply_checkpoint
from speakgr.model.vocabulary import Vocabulary, base_vocabulary
from speakgr.utils.files import SAMPLE_FOLDER, JsonObject
from speakgr.utils.templates import Tokenizer

log = logging.getLogger(__name__)


def load_whole(name: str | Path) -> tuple[WholeModel, Tokenizer]:
    """Return any causal language model, ready to be measured, and its tokenizer."""
    lm, tokenizer = pretrained.load_pretrained(str(name))
    return WholeModel(lm.eval(), base_vocabulary(lm, tokenizer)), tokenizer


def grown_vocabulary(lm: Any, original: Measured, tokens: int | None) -> Vocabulary:
    """Return the vocabulary of a fine-tuned copy of `original`, whose new tokens count as SIDs.

    `tokens` is the length of its tokenizer. Without that, no new token is known.
    """
    base = original.vocabulary
    rows = len(lm.get_input_embeddings().weight)
    if rows < base.text_size:
        raise UserError(
            f"The model has {rows} tokens, and its base model has {base.text_size}. Give the model "
            "that it was fine-tuned from."
        )
    end = min(tokens or 0, rows)
    return Vocabulary(base.text_size, base.first_sid, 1, max(end - base.first_sid, 0))


def read_drift_text(text: str | Path | None) -> tuple[str, str]:
    """Return the text to measure drift on, and its name.

    The default is the sample's model-written `test.txt`.
    """
    name = str(text or SAMPLE_FOLDER / "test.txt")
    return read_prose(name, "--text"), name


def measure_drift(
    base: str | Path, model: str | Path, text: str | Path | None = None, device: str = "auto"
) -> JsonObject:
    """Return the drift of `model` from `base`, with the metrics that a run's row has.

    It is measured on up to 64 blocks of 256 tokens.
    """
    prose = read_drift_text(text)
    chosen = choose_device(device)
    teacher, tokenizer = load_whole(base)
    lm, own_tokenizer = _load_tuned(str(model))
    if own_tokenizer:
        _check_tokens(teacher.vocabulary.text_size, tokenizer, own_tokenizer, f"{base} and {model}")
    else:
        log.warning("%s has no tokenizer, so it is taken to have %s's text tokens.", model, base)
    grown = grown_vocabulary(lm, teacher, len(own_tokenizer) if own_tokenizer else None)
    is_known = bool(own_tokenizer) or not may_have_new_tokens(lm, teacher)
    if not is_known:
        log.warning("sid_mass is unknown. Save the model's tokenizer in %s.", model)
    teacher.lm.to(chosen)
    blocks = drift_text(teacher, tokenizer, *prose)
    before = _measure(blocks, teacher, base)
    drift = _measure(blocks, WholeModel(lm.eval().to(chosen), grown), model)
    is_lost = math.isnan(drift.sid_mass)
    if is_lost:
        log.warning("%s did not save the head's rows for its new tokens.", model)
    return drift.figures() | {
        "sid_mass": drift.sid_mass if is_known and not is_lost else None,
        "base_perplexity": before.perplexity,
        "added_tokens": grown.codes if is_known else None,
        "tokens": sum(len(block) - 1 for block in blocks.blocks),
        "intervals": {"fkl": mean_interval(drift.block_fkl)},
    }


def _load_tuned(name: str) -> tuple[Any, Tokenizer | None]:
    """Return the fine-tuned model, and its tokenizer if it has one.

    An adapter stays unmerged, since not every kind can be merged.
    """
    if name == "tiny":
        return pretrained.load_pretrained(name)
    if pretrained.is_unmerged(name):
        lm = apply_checkpoint(pretrained.load_base(name), name)
    else:
        lm = pretrained.load_weights(name)
    return lm, pretrained.load_tokenizer(name)


def _measure(blocks: DriftText, model: WholeModel, name: str | Path) -> Drift:
    """Return the model's drift, or raise a `UserError` if it is not finite."""
    drift = blocks.measure(model)
    if not math.isfinite(drift.fkl):
        raise UserError(
            f"The logits of {name} are not finite, so its training diverged. Give an earlier "
            "checkpoint."
        )
    return drift


def may_have_new_tokens(lm: Any, teacher: Measured) -> bool:
    """Return whether the embedding has new or changed rows beyond the base model's tokens.

    Only a tokenizer can tell which of them are tokens, and which are padding.
    """
    beyond = slice(teacher.vocabulary.first_sid, None)
    now = lm.get_input_embeddings().weight[beyond]
    first = teacher.lm.get_input_embeddings().weight[beyond]
    return len(now) > 0 and not torch.equal(now, first)


def _check_tokens(size: int, original: Tokenizer, own_tokenizer: Tokenizer, names: str) -> None:
    """Raise a `UserError` unless both tokenizers have the same first `size` tokens."""
    for id_ in range(size):
        first = original.convert_ids_to_tokens(id_)
        second = own_tokenizer.convert_ids_to_tokens(id_)
        if first != second:
            raise UserError(
                f"{names} have different text tokens: id {id_} is {first!r} in one and "
                f"{second!r} in the other. Give a model and its own base model."
            )
