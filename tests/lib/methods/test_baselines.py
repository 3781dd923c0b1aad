"""Each rival's rule, on a tiny model and a few steps."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st

from speakgr.methods import Step
from speakgr.model.distance import InitialSigns
from speakgr.model.weights import move_back, shared_weights
from support import (
    ARCHITECTURES,
    disturb,
    make_context,
    make_pair,
    own_logits,
)
from trainings import PROSE, Training, flat, from_manual

PAIR = make_pair()


@given(st.floats(0.01, 500), st.integers(0, 9), st.booleans())
def test_a_flipped_weight_recovers_after_k_merges_exactly_when_2_to_the_k_passes_1_plus_r(
    r, k, flipped
):
    assume(abs(2**k / (1 + r) - 1) > 1e-3)
    teacher, student = PAIR[0], PAIR[1].model
    for weight, first in zip(shared_weights(student), shared_weights(teacher), strict=True):
        weight.copy_(first * (-r if flipped else r))
    for _ in range(k):
        move_back(student, teacher, 0.5)
    share = InitialSigns(shared_weights(teacher)).dissimilarity(shared_weights(student))
    assert share == (flipped and not 2**k > 1 + r)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("distance", ["sign", "l2"])
def test_orbit_halves_the_change_above_its_threshold_and_spares_the_sid_rows(
    architecture, distance
):
    free = Training("orbit", architecture, orbit={"tau": 0.99, "distance": distance}).take(1)
    [record], change = free.state.history, free.change()
    first = flat(shared_weights(free.teacher))
    flipped = ((first + change) * first < 0).sum() / first.count_nonzero()
    assert record["distance"] == pytest.approx(
        float(flipped if distance == "sign" else change.norm()), 1e-4
    )

    settings = {"tau": 0.9 * record["distance"], "distance": distance}
    held = Training("orbit", architecture, orbit=settings).take(1)
    assert (record["merged"], held.state.history[0]["merged"]) == (False, True)
    torch.testing.assert_close(held.change(), change / 2, atol=1e-7, rtol=0)
    assert torch.equal(held.sid_rows(), free.sid_rows())


def test_over_lora_orbit_measures_and_halves_the_merged_weights():
    free, held = (
        Training("orbit_lora", orbit={"tau": tau, "distance": "l2"}).take(1) for tau in (9, 1e-6)
    )
    assert free.model.adapter is None  # so the change below is that of plain weights
    assert free.state.history[0]["distance"] == pytest.approx(float(free.change().norm()), 1e-4)
    torch.testing.assert_close(held.change(), free.change() / 2, atol=1e-7, rtol=0)


def test_soup_merges_on_its_timetable_and_at_the_end_at_a_constant_rate():
    history = Training("soup", soup={"every": 3}).take(8).state.history
    assert [record["step"] for record in history if record["merged"]] == [3, 6, 8]
    assert {record["lr"] for record in history[1:]} == {3e-3}


@pytest.mark.parametrize("name", ["soup", "interpolate"])
def test_a_last_merge_keeps_one_minus_beta_of_the_change(name):
    plain, merged = Training("sft").take(1), Training(name, **{name: {"beta": 0.25}}).take(1)
    torch.testing.assert_close(merged.change(), 0.75 * plain.change(), atol=1e-7, rtol=0)


def test_weight_decay_shrinks_matrices_by_rate_times_strength():
    plain = Training("sft").take(1)
    decayed = Training("weight_decay", weight_decay={"strength": 10}).take(1)
    matrices = flat(weight * (weight.dim() > 1) for weight in shared_weights(plain.teacher))
    shrinkage = plain.state.history[0]["lr"] * 10 * matrices
    torch.testing.assert_close(decayed.change(), plain.change() - shrinkage, atol=1e-7, rtol=0)


def test_replay_is_cross_entropy_on_fixed_text_at_the_speak_losss_budget():
    run, step = Training("replay"), Step(0, 1, "queries")
    disturb(run.model)
    drawn, size = run.state.method.sample_ahead(step), run.model.vocabulary.text_size
    assert [len(rollout.sample) for rollout in drawn] == [8] * 3
    assert all(run.context.tokenizer.decode(rollout.sample) in PROSE for rollout in drawn)
    logits = [own_logits(run.model.lm, r.prompt + r.sample)[-9:-1, :size] for r in drawn]
    expected = F.cross_entropy(torch.cat(logits), torch.tensor([r.sample for r in drawn]).flatten())
    torch.testing.assert_close(sum(run.state.method.loss(run.model, step)), expected)


def test_the_example_method_takes_the_reverse_kl():
    method = from_manual("ReverseKL")()
    teacher, retriever = make_pair()
    disturb(retriever.model, 0.1)
    method.prepare(make_context(teacher, retriever))
    step, size, terms = Step(0, 1, "queries"), teacher.vocabulary.text_size, []
    for rollout in method.sample_ahead(step):
        ids, start = rollout.prompt + rollout.sample, len(rollout.prompt) - 1
        p, q = (
            own_logits(m.lm, ids)[start:-1, :size].softmax(1) for m in (teacher, retriever.model)
        )
        terms.append((q * (q / p).log()).sum(1))
    torch.testing.assert_close(sum(method.loss(retriever.model, step)), torch.cat(terms).mean())


@pytest.mark.parametrize("name", ["orbit", "gated_lora", "crn", "nullspace"])
def test_a_rival_learns_in_bfloat16_with_gradient_checkpointing(name):
    run = Training(name, train={"gradient_checkpointing": True})
    run.model.autocast = True
    first, *_, last = run.take(6).state.history
    assert last["loss"] < first["loss"] - 0.05
