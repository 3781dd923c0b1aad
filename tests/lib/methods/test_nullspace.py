import pytest
import torch

from speakgr.errors import UserError
from speakgr.methods import Step
from speakgr.model.spectrum import decompose, mlp_outputs, second_moments
from speakgr.training.loop import retrieval_losses, start_training, take_step
from support import disturb, make_pair, own_logits
from trainings import BATCH, SIDS, Training

STEADY = {"decay_share": 0}


def test_second_moments_are_those_of_each_sequence_alone_with_a_shared_beginning_once():
    teacher, inputs = make_pair()[0], []
    sequences = [[1, 2, 3, 4, 5], [1, 2, 9], [7]]
    fast = second_moments(teacher, iter([*sequences, [8, 8]]), tokens=7 + 2)[1]
    mlp_outputs(teacher)[1].register_forward_pre_hook(lambda _, x: inputs.append(x[0][0]))
    for sequence in (*sequences, [8, 8]):  # the first pass holds only seven different tokens
        own_logits(teacher.lm, sequence)
    seen = torch.cat([inputs[0], inputs[1][2:], *inputs[2:]])
    torch.testing.assert_close(fast, seen.T @ seen)


def test_energy_is_an_eigenvalue_over_the_median():
    basis, energy = decompose(torch.tensor([[5.0, 3, 0], [3, 5, 0], [0, 0, 4]]))
    assert energy.tolist() == pytest.approx([2 / 4, 1, 8 / 4])
    assert basis[:, 2].abs().tolist() == pytest.approx([0.5**0.5, 0.5**0.5, 0])


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma3_text"])
def test_steps_follow_the_formula_and_only_mlp_outputs_and_sid_rows_move(architecture):
    settings = {"train": {"max_grad_norm": 1e9, "warmup_steps": 2}, "nullspace": {"pull": 0.5}}
    fast, plain = (Training("nullspace", architecture, **settings) for _ in range(2))
    weight = mlp_outputs(plain.model)[0].weight
    basis, energy = plain.state.method.spectra()[0]
    original, change, first, second = weight.detach().clone(), 0, 0, 0
    for count, share in enumerate([0.5, 1, 2 / 3], start=1):
        plain.model.load_state_dict(fast.model.state_dict())
        [loss] = retrieval_losses(plain.retriever, BATCH, SIDS, 3, plain.state.method)
        rotated = torch.autograd.grad(loss, weight)[0] @ basis
        first, second = 0.9 * first + 0.1 * rotated, 0.999 * second + 0.001 * rotated**2
        adam = first / (1 - 0.9**count) / ((second / (1 - 0.999**count)).sqrt() + 1e-8)
        change = (change - 3e-3 * share * adam / (1 + energy).sqrt()) / (1 + 0.5 * share * energy)
        step = Step(count - 1, 3, BATCH.stage)
        take_step(fast.state, fast.retriever, BATCH, SIDS, step, fast.context.config.train)
        found = mlp_outputs(fast.model)[0].weight
        torch.testing.assert_close(found, original + change @ basis.T, atol=2e-6, rtol=0)

    now, text = fast.model.lm.state_dict(), fast.teacher.vocabulary.text_rows
    before = fast.teacher.lm.state_dict()
    moved = {name for name in before if not torch.equal(now[name][text], before[name][text])}
    assert moved == {f"model.layers.{layer}.mlp.down_proj.weight" for layer in (0, 1)}
    assert not torch.equal(fast.sid_rows(), Training("sft", architecture).sid_rows())


def test_a_student_that_has_already_changed_keeps_its_change():
    run = Training("nullspace", nullspace={"lr": 1e-9, "pull": 0})
    disturb(run.model)
    run.state, before = start_training(run.state.method, run.context), run.change().detach()
    torch.testing.assert_close(run.take(1).change(), before)


def test_what_cannot_work_is_refused_with_the_reason():
    with pytest.raises(UserError, match=r"mlp\.down_proj.*GPT2LMHeadModel"):
        Training("nullspace", "gpt2")
    with pytest.raises(UserError, match="undo a merge"):
        Training("orbit+nullspace")


def test_rotating_in_bfloat16_gives_nearly_the_same_change():
    exact, rounded = Training("nullspace"), Training("nullspace")
    rounded.state.optimiser.rotation_dtype = torch.bfloat16
    error = (rounded.take(4).change() - exact.take(4).change()).norm() / exact.change().norm()
    assert 0 < error < 0.1


def test_the_drift_settles_near_its_budget():
    def drift(budget):
        run = Training("nullspace", nullspace={"budget": budget, "lr": 0.03}, train=STEADY).take(45)
        return run.state.history[-1]["budget_fkl"]

    assert [drift(0.001), drift(0.003)] == pytest.approx([0.001, 0.003], rel=0.25)
