"""How far a student's next-token distribution has moved from its teacher's."""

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
    def device(self) -> torch.device: ...

    @property
    def context_tokens(self) -> int: ...

    def states(self, tokens: Tokens) -> Tensor: ...

    def head(self, states: Tensor, rows: slice) -> Tensor: ...


@dataclass(frozen=True)
class Drift:
    fkl: float  # mean KL(π0 ‖ πθ over V_text), in nats per token
    perplexity: float  # over V_text, so leakage to SID tokens is not in it
    top1_agreement: float
    sid_mass: float  # the leakage: mean probability on V_SID, out of V_text ∪ V_SID
    block_fkl: list[float]

    def figures(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if name != "block_fkl"}


def cut_blocks(tokenizer: Tokenizer, text: str, count: int, size: int, name: str) -> list[TokenIds]:
    """Up to `count` disjoint blocks of `size` tokens, spread evenly over `text`."""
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
    """Every position that has a next token."""
    return pack([block[:-1]], last=[len(block) - 1])


@dataclass
class DriftText:
    """Blocks of text, with the teacher's states, which are computed once for all students."""

    teacher: Measured
    blocks: list[TokenIds]
    teacher_states: dict[int, Tensor] = field(default_factory=dict)  # of this process's blocks

    def measure(self, student: Measured) -> Drift:
        blocks = self.by_position(student)
        fkl, nll, agreement, sid_mass = torch.cat(blocks).double().mean(0).tolist()
        block_fkl = [float(block[:, 0].mean()) for block in blocks]
        return Drift(fkl, math.exp(min(nll, 700)), agreement, sid_mass, block_fkl)

    @torch.no_grad()
    def by_position(self, student: Measured) -> list[Tensor]:
        """For each block, (positions, 4): KL, negative log-likelihood, agreement and SID mass."""
        return processes.spread(
            lambda indices: [self._block(student, index) for index in indices],
            range(len(self.blocks)),
        )

    def _block(self, student: Measured, index: int) -> Tensor:
        tokens = reading(self.blocks[index])
        if (original := self.teacher_states.get(index)) is None:
            original = self.teacher.states(tokens)
        if isinstance(self.teacher, SidModel):  # logits would be too many to keep
            self.teacher_states[index] = original
        states = original if student is self.teacher else student.states(tokens)
        targets = torch.tensor(self.blocks[index][1:], device=student.device)
        chunks = zip(*(part.split(CHUNK) for part in (original, states, targets)), strict=True)
        return torch.cat([self._compare(student, *chunk) for chunk in chunks]).cpu()

    def _compare(
        self, student: Measured, original: Tensor, states: Tensor, targets: Tensor
    ) -> Tensor:
        vocabulary = student.vocabulary
        teacher = self.teacher.head(original, vocabulary.text_rows)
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
    """A short text, or a model with a short context, gets shorter blocks. `name` is for errors."""
    tokens = len(encode_text(tokenizer, text))
    size = max(min(block_tokens, teacher.context_tokens - 1, tokens), 2)
    return DriftText(teacher, cut_blocks(tokenizer, text, blocks, size, name))
