import pytest
import torch

from speakgr.controller import Controller
from speakgr.errors import UserError
from speakgr.methods import Adaptive, SpeakGR, Step
from speakgr.model.rollouts import Rollout, speak_loss
from support import (
    ARCHITECTURES,
    disturb,
    gradient,
    make_context,
    make_pair,
    own_logits,
    plain_kl,
)

ROLLOUTS = [Rollout([4, 5, 6], [7]), Rollout([9, 8], list(range(20, 27)))]  # 1 and 7 tokens


def prepared(method, architecture="llama", **overrides):
    teacher, retriever = make_pair(architecture, spare=20)
    disturb(retriever.model)
    method.prepare(make_context(teacher, retriever, **overrides))
    return method, teacher, retriever.model


def take_step(method, student, index, stage="queries", total=7):
    step = Step(index, total, stage)
    loss = sum(term.item() for term in method.loss(student, step))
    return method.after_update(student, step) | {"loss": loss}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("micro_batch_size", [1, 2])
def test_micro_batches_of_1_and_7_tokens_give_the_plain_gradient(architecture, micro_batch_size):
    settings = {"prompts": 2, "weight": 0.5, "micro_batch_size": micro_batch_size}
    method, teacher, student = prepared(SpeakGR(), architecture, speak=settings)
    method.pending = list(ROLLOUTS)
    ours = gradient(student, method.loss(student, Step(0, 1, "queries")))

    parts = [
        plain_kl(teacher, student, r.prompt + r.sample)[len(r.prompt) - 1 : -1] for r in ROLLOUTS
    ]
    plain = torch.cat(parts).mean()
    assert method.kl == pytest.approx(plain.item(), abs=1e-6)
    torch.testing.assert_close(ours, gradient(student, [0.5 * plain]), atol=1e-6, rtol=0)
    assert ours.abs().max() > 1e-3


def test_with_all_positions_the_prompts_count_too():
    method, teacher, student = prepared(SpeakGR(), speak={"prompts": 2, "positions": "all"})
    method.pending = list(ROLLOUTS)
    plain = torch.cat([plain_kl(teacher, student, r.prompt + r.sample)[:-1] for r in ROLLOUTS])
    assert take_step(method, student, 0)["loss"] == pytest.approx(plain.mean().item(), abs=1e-6)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_an_untrained_student_has_no_speak_loss_whatever_its_sid_rows(architecture):
    teacher, retriever = make_pair(architecture)
    retriever.model.lm.get_output_embeddings().weight.data[259:] *= 100
    assert speak_loss(retriever.model, teacher, ROLLOUTS).item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("every", "waiting"), [(1, [0] * 7), (3, [6, 3, 0, 6, 3, 0, 0])])
def test_samples_are_drawn_ahead_used_once_and_never_past_the_end(every, waiting):
    method, _, student = prepared(SpeakGR(), speak={"rollout_every": every, "prompts": 3})
    found = []
    for index in range(7):
        take_step(method, student, index)
        found.append(len(method.pending))
    assert found == waiting


def test_the_samples_are_the_students_and_not_the_teachers():
    method, _, student = prepared(SpeakGR(), speak={"top_k": 1})
    torch.nn.init.zeros_(student.lm.model.norm.weight)  # every logit ties, so one token repeats
    take_step(method, student, 0)
    assert len({token for rollout in method.pending for token in rollout.sample}) == 1


def test_each_step_trains_with_the_weight_that_the_step_before_decided():
    method, _, student = prepared(Adaptive(), adaptive={"epsilon": 1e-3, "alpha": 0.5, "eta": 1})
    controller = Controller(epsilon=1e-3, alpha=0.5, eta=1)
    for index in range(4):
        record = take_step(method, student, index)
        assert record["lambda"] == controller.weight
        assert record["loss"] == pytest.approx(controller.weight * record["speak_loss"])
        controller.update(record["speak_loss"])
        assert record["smoothed_kl"] == controller.smoothed_kl
    assert controller.weight > 0.2


def test_the_weight_can_be_reset_once_at_stage_2():
    method, _, student = prepared(Adaptive(), adaptive={"stage_2_weight": 0.25, "epsilon": 1e-3})
    stages = ["documents", "pseudo_queries", "pseudo_queries"]
    weights = [take_step(method, student, i, stage)["lambda"] for i, stage in enumerate(stages)]
    assert weights == pytest.approx([0.1, 0.25, 0.305351], abs=1e-6)  # 0.25·e^0.2


class MostUncertain(SpeakGR):
    def position_weights(self, tokens, entropy):
        self.tokens = tokens.tolist()
        return entropy >= entropy.quantile(0.6)


@pytest.mark.parametrize("micro_batch_size", [1, 2])
def test_positions_are_weighted_over_the_whole_step(micro_batch_size):
    settings = {"prompts": 2, "micro_batch_size": micro_batch_size}
    method, teacher, student = prepared(MostUncertain(), speak=settings)
    method.pending = list(ROLLOUTS)
    ours = gradient(student, method.loss(student, Step(0, 1, "queries")))

    kl, entropy, size = [], [], teacher.vocabulary.text_size
    for rollout in ROLLOUTS:
        ids, sampled = rollout.prompt + rollout.sample, slice(len(rollout.prompt) - 1, -1)
        kl += plain_kl(teacher, student, ids)[sampled]
        p = own_logits(teacher.lm, ids)[sampled, :size].softmax(1)
        entropy += (-p * p.log()).sum(1).tolist()
    plain = sum(kl[at] for at in torch.tensor(entropy).topk(3).indices) / 3
    torch.testing.assert_close(ours, gradient(student, [plain]), atol=1e-6, rtol=0)
    assert method.tokens == [7, *range(20, 27)]


@pytest.mark.parametrize(
    "across",
    [
        lambda kl: kl * (kl >= kl.quantile(0.8)),
        lambda kl: kl / kl.mean().detach(),
        lambda kl: kl.mean(),
    ],
)
def test_a_divergence_that_looks_across_positions_is_refused(across):
    class Mine(SpeakGR):
        def token_divergence(self, teacher_logits, student_logits):
            return across(super().token_divergence(teacher_logits, student_logits))

    class Late(Mine):
        def token_divergence(self, teacher_logits, student_logits):
            return self.weight * super().token_divergence(teacher_logits, student_logits)

    method, teacher, student = prepared(Late())
    with pytest.raises(UserError, match=r"Mine\.token_divergence .* position_weights"):
        Mine().check(teacher, None)
    with pytest.raises(UserError, match=r"Late\.token_divergence"):
        take_step(method, student, 0)
