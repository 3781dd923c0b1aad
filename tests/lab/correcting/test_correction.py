"""The module, its two losses and its cache."""

import math
from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F

from speakgr.config import load_config
from speakgr.correcting.objectives import anchored_loss, preference_loss, token_weights
from speakgr.correcting.tuition import new_student, teach
from speakgr.correction import load_correction
from speakgr.errors import UserError
from speakgr.model.rollouts import Rollout, roll_out
from support import ARCHITECTURES, disturb, make_pair, own_logits

PLACES = [{}, {"inject_at": 1}, {"also_reads": [1, 2]}]
RIGHT = [Rollout([5, 6, 7], [20, 21, 256]), Rollout([9], [30, 256]), Rollout([5, 8], [40, 256])]
WRONG = {1: Rollout([9], [31, 32, 256])}


def student_of(base, kind="crn", **settings):
    config = load_config("smoke", {"correct": settings})
    return new_student(base, kind, config), config


def log_probability(model, answer):
    logits = own_logits(model.lm, answer.prompt + answer.sample)[len(answer.prompt) - 1 : -1]
    return -F.cross_entropy(logits, torch.tensor(answer.sample), reduction="sum").item()


def test_the_losses_worked_by_hand():
    weights = token_weights(3, first=4, end=5)
    assert weights.tolist() == [4, 1, 5]
    ours, base = torch.tensor([[0.5, 0.5], [0.25, 0.75], [0.8, 0.2]]), torch.full((3, 2), 0.5)
    cross_entropy = -(4 * math.log(0.5) + math.log(0.25) + 5 * math.log(0.8)) / 10
    kl = (math.log(0.25 / (0.25 * 0.75)) + math.log(0.25 / (0.8 * 0.2))) / 2 / 3
    loss = anchored_loss(ours.log(), base.log(), torch.zeros(3).long(), weights, kl_weight=0.1)
    assert loss == pytest.approx(cross_entropy + 0.1 * kl)
    loss = preference_loss(torch.tensor(-2.0), torch.tensor(-12.0), beta=0.1)
    assert loss == pytest.approx(math.log(1 + 1 / math.e))


def test_the_correction_is_the_papers_formula():
    base = make_pair()[0]
    student, ids = student_of(base)[0], [5, 6, 7]
    disturb(correction := student.correction, 0.3)
    states = base.lm.base_model(torch.tensor([ids])).last_hidden_state[0]
    added = correction.gate * F.gelu(states @ correction.down.weight.T) @ correction.up.T
    torch.testing.assert_close(own_logits(student.lm, ids), own_logits(base.lm, ids) + added)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("place", PLACES)
@torch.no_grad()
def test_a_saved_correction_gives_our_logits_and_our_text_under_generate(
    architecture, place, tmp_path
):
    base, ids = make_pair(architecture)[0], [5, 6, 7, 8]
    student = student_of(base, **place)[0]
    disturb(student.correction, 0.5)
    student.correction.save(tmp_path)
    load_correction(lm := deepcopy(base.lm), tmp_path)
    ours = student(student.pack([[5, 9], ids], last=[0, 4]), "speak")
    torch.testing.assert_close(ours, own_logits(lm, ids), atol=1e-4, rtol=0)
    said, before = (roll_out(m, [ids], seed=0, max_tokens=6, top_k=1)[0] for m in (student, base))
    theirs = lm.generate(torch.tensor([ids]), max_new_tokens=6, do_sample=False, eos_token_id=None)
    assert theirs[0, 4:].tolist() == said.sample != before.sample


def test_a_correction_for_another_model_or_on_top_of_another_is_refused(tmp_path):
    student_of(make_pair()[0])[0].correction.save(tmp_path)
    with pytest.raises(UserError, match="another shape"):
        load_correction(make_pair(hidden_size=16)[0].lm, tmp_path)
    load_correction(lm := make_pair()[0].lm, tmp_path)
    with pytest.raises(UserError, match="a correction already"):
        load_correction(lm, tmp_path)


@pytest.mark.parametrize(("kind", "place"), [*(("crn", place) for place in PLACES), ("lora", {})])
def test_the_cache_changes_no_loss_and_training_no_weight_of_the_base(kind, place):
    base, losses = make_pair()[0], []
    for cache in (True, False):
        student, config = student_of(base, kind, batch_size=2, epochs=4, dpo_lr=1e-3, **place)
        history = list(teach(student, base, RIGHT, WRONG, config, cache=cache))
        losses.append([record["loss"] for record in history])
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert [record["stage"] for record in history] == ["sft"] * 8 + ["dpo"] * 5
    assert log_probability(student, RIGHT[0]) > log_probability(base, RIGHT[0])
    frozen = [weight for weight in student.lm.parameters() if not weight.requires_grad]
    torch.testing.assert_close(frozen, list(base.lm.parameters()), atol=0, rtol=0)


def test_with_the_cache_the_backbone_runs_once():
    base, passes = make_pair()[0], []
    student, config = student_of(base, epochs=5)
    for model in (student, base):
        model.lm.base_model.register_forward_hook(lambda *_: passes.append(1))
    assert len(list(teach(student, base, RIGHT, WRONG, config))) == 10 and len(passes) == 1


def test_dpo_widens_the_margin_over_the_wrong_answer():
    base = make_pair()[0]
    student, config = student_of(base, epochs=1, dpo_lr=0.01)
    steps = teach(student, base, RIGHT, WRONG, config)
    next(steps)
    margin = log_probability(student, RIGHT[1]) - log_probability(student, WRONG[1])
    first, *_, last = (record["loss"] for record in steps)
    assert first == pytest.approx(math.log(1 + math.exp(-0.1 * margin))) and last < first


@pytest.mark.parametrize("kind", ["crn", "lora"])
def test_a_student_holds_no_second_copy_of_the_frozen_model_and_leaves_it_as_it_was(kind):
    base = make_pair()[0]
    before = own_logits(base.lm, [5, 6, 7])
    student, config = student_of(base, kind)
    list(teach(student, base, RIGHT, WRONG, config))
    assert {w.data_ptr() for w in base.parameters()} < {w.data_ptr() for w in student.parameters()}
    assert own_logits(base.lm, [5, 6, 7]).equal(before)
    assert not own_logits(student.lm, [5, 6, 7]).equal(before)
