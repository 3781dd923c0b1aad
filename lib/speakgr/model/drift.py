"""Measure how far a student's next-token distribution has moved from its teacher's."""

import math
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from speakgr.errors import UserError
from speakgr.losses import forward_kl
from speakgr.model.network import SidModel
from speakgr.model.packing import Tokens, pack
from speakgr.model.vocabulary import Vocabulary
from speakgr.utils import processes
from speakgr.utils.templates import TokenIds, Tokenizer, encode_text, make_template

CHUNK = 256  # positions whose logits are held at once


class Measured(Protocol):
    """A model whose drift can be measured: a `SidModel`, or anything else with these members."""

    lm: Any
    vocabulary: Vocabulary
    autocast: bool

    @property
    def device(self) -> torch.device:
        """Return the device of the weights."""

    @property
    def context_tokens(self) -> int:
        """Return the context length in tokens."""

    def states(self, tokens: Tokens) -> Tensor:
        """Return what `head` takes, with one row for each output position."""

    def head(self, states: Tensor, rows: slice) -> Tensor:
        """Return the logits of some token ids: (positions, rows)."""


@dataclass(frozen=True)
class Drift:
    """The metrics of a student against its teacher on one text."""

    fkl: float  # mean KL(π0 ‖ πθ over V_text), in nats per token
    perplexity: float  # over V_text, so leakage to SID tokens is not in it
    top1_agreement: float  # the fraction of positions with the same likeliest text token
    sid_mass: float  # the leakage: mean probability on V_SID, out of V_text ∪ V_SID
    block_fkl: list[float]  # the FKL of each block of the text

    def figures(self) -> dict[str, float]:
        """Return the metrics that are single numbers, by name."""
        return {name: value for name, value in vars(self).items() if name != "block_fkl"}


def cut_blocks(tokenizer: Tokenizer, text: str, count: int, size: int, name: str) -> list[TokenIds]:
    """Return up to `count` disjoint blocks of `size` tokens, spread evenly over `text`."""
    ids = encode_text(tokenizer, text)
    available = len(ids) // size
    if available == 0:
        raise UserError(
            f"{name} has {len(ids)} tokens, fewer than one block of {size}. Give a longer text, "
            "or lower evaluation.block_tokens and evaluation.probe_tokens."
        )
    count = min(count, available)
    bos = make_template(tokenizer).opening
    starts = (index * available // count * size for index in range(count))
    return [bos + ids[start : start + size] for start in starts]


def reading(block: TokenIds) -> Tokens:
    """Return a block as a model's input, to predict every token of it but the first."""
    return pack([block[:-1]], last=[len(block) - 1])


@dataclass
class DriftText:
    """Blocks of text, with the teacher's states, which are computed once for all students."""

    teacher: Measured
    blocks: list[TokenIds]
    teacher_states: dict[int, Tensor] = field(default_factory=dict)  # of this process's blocks

    def measure(self, student: Measured) -> Drift:
        """Return the student's metrics, averaged over all positions of the text."""
        blocks = self.by_position(student)
        fkl, nll, agreement, sid_mass = torch.cat(blocks).double().mean(0).tolist()
        block_fkl = [float(block[:, 0].mean()) for block in blocks]
        perplexity = math.exp(min(nll, 700))  # a larger exponent would overflow
        return Drift(fkl, perplexity, agreement, sid_mass, block_fkl)

    @torch.no_grad()
    def by_position(self, student: Measured) -> list[Tensor]:
        """Return (positions, 4) for each block: KL, log loss, top-1 agreement and SID mass."""
        return processes.spread(
            lambda indices: [self._block(student, index) for index in indices],
            range(len(self.blocks)),
        )

    def _block(self, student: Measured, index: int) -> Tensor:
        """Return the metrics at each position of one block: (positions, 4)."""
        tokens = reading(self.blocks[index])
        teacher_states = self.teacher_states.get(index)
        if teacher_states is None:
            teacher_states = self.teacher.states(tokens)
        if isinstance(self.teacher, SidModel):  # another kind's states are logits, too many to keep
            self.teacher_states[index] = teacher_states
        states = teacher_states if student is self.teacher else student.states(tokens)
        targets = torch.tensor(self.blocks[index][1:], device=student.device)
        parts = [part.split(CHUNK) for part in (teacher_states, states, targets)]
        metrics = [self._compare(student, *chunk) for chunk in zip(*parts, strict=True)]
        return torch.cat(metrics).cpu()

    def _compare(
        self, student: Measured, teacher_states: Tensor, states: Tensor, targets: Tensor
    ) -> Tensor:
        """Return the metrics at some positions, given both models' states and the next tokens."""
        vocabulary = student.vocabulary
        teacher = self.teacher.head(teacher_states, vocabulary.text_rows)
        text = student.head(states, vocabulary.text_rows)
        sid = student.head(states, vocabulary.sid_rows)
        columns = [
            forward_kl(teacher, text),
            F.cross_entropy(text, targets, reduction="none"),
            (teacher.argmax(1) == text.argmax(1)).float(),
            torch.sigmoid(sid.logsumexp(1) - text.logsumexp(1)),
        ]
        return torch.stack(columns, dim=1)


def drift_text(
    teacher: Measured,
    tokenizer: Tokenizer,
    text: str,
    name: str = "The drift text",
    blocks: int = 64,
    block_tokens: int = 256,
) -> DriftText:
    """Cut a text into blocks on which to measure the drift from `teacher`.

    A short text, or a model with a short context, gets shorter blocks. Errors call it `name`.
    """
    tokens = len(encode_text(tokenizer, text))
    size = max(min(block_tokens, teacher.context_tokens - 1, tokens), 2)
    return DriftText(teacher, cut_blocks(tokenizer, text, blocks, size, name))
