"""Drift between two Hugging Face checkpoints, whoever trained them."""

import logging
import math
from pathlib import Path
from typing import Any

import torch

from speakgr.data.prose import read_prose
from speakgr.errors import UserError
from speakgr.measure.intervals import mean_interval
from speakgr.measure.machine import choose_device
from speakgr.model import adapter, pretrained
from speakgr.model.drift import drift_text
from speakgr.model.vocabulary import Vocabulary, base_vocabulary
from speakgr.model.whole import WholeModel
from speakgr.utils.files import bundled
from speakgr.utils.templates import Tokenizer

log = logging.getLogger(__name__)


def load_whole(name: str | Path) -> tuple[WholeModel, Tokenizer]:
    lm, tokenizer = pretrained.load_pretrained(str(name))
    return WholeModel(lm.eval(), base_vocabulary(lm, tokenizer)), tokenizer


def grown_vocabulary(lm: Any, original: Any, base: Vocabulary, tokens: int | None) -> Vocabulary:
    """That of a fine-tuned copy of `original`. The tokens that it has gained count as its SIDs.

    Without `tokens`, its tokenizer's length, a resized embedding is taken to have no spare row.
    """
    rows, had = (len(model.get_input_embeddings().weight) for model in (lm, original))
    if rows < base.text_size:
        raise UserError(
            f"The model has {rows} tokens, and its original {base.text_size}. Give the model that "
            "it was fine-tuned from."
        )
    end = min(tokens, rows) if tokens else rows if rows != had else 0
    return Vocabulary(base.text_size, base.first_sid, 1, max(end - base.first_sid, 0))


def read_drift_text(text: str | Path | None) -> tuple[str, str]:
    """The text and its name. By default it is the sample's model-written `test.txt`."""
    name = str(text or bundled("sample") / "test.txt")
    return read_prose(name, "--text"), name


def measure_drift(
    base: str | Path, model: str | Path, text: str | Path | None = None, device: str = "auto"
) -> dict[str, Any]:
    """The figures of a run's row, on up to 64 blocks of 256 tokens."""
    prose, chosen = read_drift_text(text), choose_device(device)
    (teacher, tokenizer), own = load_whole(base), None
    if str(model) == "tiny":
        lm = load_whole(model)[0].lm
    else:
        if own := pretrained.load_tokenizer(str(model)):
            _check_tokens(teacher.vocabulary.text_size, tokenizer, own, f"{base} and {model}")
        lm = _load_tuned(str(model), str(base), teacher.lm)
    grown = grown_vocabulary(lm, teacher.lm, teacher.vocabulary, len(own) if own else None)
    is_known = own or not _may_use_spare_rows(lm, teacher)
    if not own:
        added = f", and {grown.codes} more" if is_known else ". Any that it has added are unknown"
        log.warning(
            "%s has no tokenizer, so it is taken to have %s's tokens%s.", model, base, added
        )
    for part in (teacher.lm, lm):
        part.to(chosen)
    blocks = drift_text(teacher, tokenizer, *prose)
    drift = blocks.measure(WholeModel(lm, grown))
    if is_lost := math.isnan(drift.sid_mass):
        log.warning("%s did not save the head's rows for its new tokens.", model)
    return drift.figures() | {
        "sid_mass": drift.sid_mass if is_known and not is_lost else None,
        "base_perplexity": blocks.measure(teacher).perplexity,
        "added_tokens": grown.codes if is_known else None,
        "tokens": sum(len(block) - 1 for block in blocks.blocks),
        "intervals": {"fkl": mean_interval(drift.block_fkl)},
    }


def _load_tuned(name: str, base: str, original: Any) -> Any:
    """An adapter stays unmerged, since not every kind can be merged."""
    if not pretrained.has_adapter(name):
        return pretrained.load_weights(name)
    if pretrained.has_weights(name):
        lm = pretrained.load_weights(name)
        pairs = zip(lm.parameters(), original.parameters(), strict=False)
        if not all(torch.equal(ours[: len(first)], first[: len(ours)]) for ours, first in pairs):
            log.warning(pretrained.BESIDE, name)
            return lm
        return adapter.apply_checkpoint(lm, name)
    try:
        is_stacked = pretrained.has_adapter(named := adapter.base_of(name))
        lm = pretrained.load_pretrained(named)[0] if is_stacked else pretrained.load_weights(named)
    except UserError as error:  # it is often a folder on the machine that trained it
        log.warning("%s\nSo %s is applied to %s.", str(error).partition("\n")[0], name, base)
        lm = pretrained.load_pretrained(base)[0]
    return adapter.apply_checkpoint(lm, name)


def _may_use_spare_rows(lm: Any, teacher: WholeModel) -> bool:
    """Tokens can be added without resizing the embedding, and then only their rows change."""
    now, first = (model.get_input_embeddings().weight for model in (lm, teacher.lm))
    spare = slice(teacher.vocabulary.first_sid, None)
    return len(now) == len(first) and not torch.equal(now[spare], first[spare])


def _check_tokens(size: int, original: Tokenizer, own: Tokenizer, names: str) -> None:
    first, second = ({id_: token for token, id_ in t.get_vocab().items()} for t in (original, own))
    for id_ in range(size):
        if first.get(id_) != second.get(id_):
            raise UserError(
                f"{names} have different text tokens: id {id_} is {first.get(id_)!r} in one and "
                f"{second.get(id_)!r} in the other. Give a model and its own original."
            )
