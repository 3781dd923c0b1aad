import math

import pytest
import torch

from speakgr.errors import UserError
from speakgr.model.drift import DriftText, cut_blocks
from speakgr.model.pretrained import tiny_tokenizer
from support import ARCHITECTURES, disturb, make_pair, own_logits, plain_kl


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_drift_equals_the_plain_computation(architecture):
    teacher, retriever = make_pair(architecture, spare=30)
    student = retriever.model
    disturb(student)
    blocks = torch.randint(256, (2, 300)).tolist()  # longer than a chunk
    drift = DriftText(teacher, blocks).measure(student)

    kl = torch.stack([plain_kl(teacher, student, block)[:-1] for block in blocks])
    old, new = (torch.cat([own_logits(m.lm, b)[:-1] for b in blocks]) for m in (teacher, student))
    targets = torch.tensor([token for block in blocks for token in block[1:]])
    likelihoods = new[:, :259].softmax(1)[range(len(targets)), targets]
    assert drift.block_fkl == pytest.approx(kl.mean(1).tolist(), rel=1e-4)
    assert drift.figures() == pytest.approx(
        {
            "fkl": kl.mean().item(),
            "perplexity": math.exp(-likelihoods.log().mean()),
            "top1_agreement": (old[:, :259].argmax(1) == new[:, :259].argmax(1)).sum().item() / 598,
            "sid_mass": new[:, :271].softmax(1)[:, 259:].sum(1).mean().item(),
        },
        rel=1e-4,
    )


def test_a_uniform_student_worked_by_hand():
    teacher, retriever = make_pair()
    torch.nn.init.zeros_(retriever.model.lm.model.norm.weight)
    drift = DriftText(teacher, [[1, 2, 3, 4]]).measure(retriever.model)
    assert (drift.perplexity, drift.sid_mass) == pytest.approx((259, 12 / 271), rel=1e-5)


def test_the_teacher_has_not_drifted():
    teacher, _ = make_pair()
    drift = DriftText(teacher, [[1, 2, 3, 4]]).measure(teacher)
    assert (drift.fkl, drift.top1_agreement, drift.sid_mass) == (0, 1, 0)


def test_blocks_are_spread_over_the_text_and_never_repeat():
    tokenizer = tiny_tokenizer()

    def cut(count, size):
        return tokenizer.batch_decode(cut_blocks(tokenizer, "abcdefghijklm", count, size, "notes"))

    assert cut(3, 2) == ["ab", "ef", "ij"]
    assert cut(9, 6) == ["abcdef", "ghijkl"]
    with pytest.raises(UserError, match="notes has 13 tokens"):
        cut(1, 14)
