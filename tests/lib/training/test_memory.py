"""A step that runs out of memory must end where one does that has room."""

import gc
import random
import weakref
from dataclasses import replace

import pytest
import torch

from speakgr.errors import UserError
from speakgr.methods import Adaptive, Method, Replay, SpeakGR
from speakgr.methods.batch import Batch
from speakgr.methods.combined import Combined
from speakgr.model.decoders import Decoder
from speakgr.training.loop import start_training, train
from support import disturb, make_context, make_pair, without_cost
from trainings import BATCH, PROSE, SIDS

SETTINGS = {
    "speak": {"prompts": 3, "rollout_every": 2},
    "adaptive": {"epsilon": 1e-3, "stage_2_weight": 0.5, "reference_steps": 12},
}


def run_out(*_):
    raise torch.OutOfMemoryError


def fail_halfway_back(model):
    """Return a term whose backward pass fails, and leave a wrong gradient as such a pass does."""
    model.lm.model.norm.weight.grad = torch.ones(32)
    term = torch.zeros((), requires_grad=True)
    term.register_hook(run_out)
    return term


def trained(method, cramp=lambda state: None):
    teacher, retriever = make_pair()
    torch.manual_seed(0)
    disturb(retriever.model)
    context = make_context(teacher, retriever, **SETTINGS)
    # Adam would blow up the rounding of gradients that are nearly zero.
    method.make_optimiser = lambda groups: torch.optim.SGD(groups, lr=0.01)
    state = start_training(method, replace(context, prose=PROSE))
    cramp(state)
    batch = Batch("pseudo_queries", BATCH.queries, BATCH.documents)
    gradients = []
    state.optimiser.register_step_pre_hook(
        lambda *_: gradients.append([weight.grad.clone() for weight in state.weights])
    )
    train(state, retriever, SIDS, [batch] * 3, context.config.train)
    return state, gradients


def assert_alike(cramped, roomy):
    torch.testing.assert_close(cramped[1], roomy[1], atol=1e-5, rtol=0)
    histories = (without_cost(state.history) for state, _ in (cramped, roomy))
    for found, expected in zip(*histories, strict=True):
        assert found.pop("stage") == expected.pop("stage")
        assert found == pytest.approx(expected, rel=1e-4)


def room_for_examples(most):
    def cramp(state):
        def limit(model, arguments, logits):
            if arguments[1] == "retrieve" and len(logits) > most:
                return logits + fail_halfway_back(model)

        state.model.register_forward_hook(limit)

    return cramp


def test_the_retrieval_loss_goes_on_in_smaller_micro_batches():
    cramped = trained(SpeakGR(), room_for_examples(2))
    assert_alike(cramped, trained(SpeakGR()))
    assert cramped[0].micro_batch_size == 2 and cramped[0].method.settings.micro_batch_size == 8
    with pytest.raises(UserError, match="micro-batch of 1 does not fit"):
        trained(SpeakGR(), room_for_examples(0))


def test_a_failed_attempt_has_freed_its_tensors_when_the_next_begins():
    failed = []
    alive = []

    def cramp(state):
        def limit(model, arguments, logits):
            alive.extend(reference for reference in failed if reference() is not None)
            if arguments[1] == "retrieve" and len(logits) > 1:
                logits = logits + fail_halfway_back(model)
                failed.append(weakref.ref(logits))
            return logits

        state.model.register_forward_hook(limit)

    gc.disable()
    try:
        trained(SpeakGR(), cramp)
    finally:
        gc.enable()
    assert len(failed) == 2 and alive == []


@pytest.mark.parametrize("kind", [SpeakGR, Adaptive, Replay])
@pytest.mark.parametrize("where", ["forward", "backward"])
@pytest.mark.parametrize("first_call", [0, 1])
def test_the_speak_loss_goes_on_with_the_same_samples_and_lambda(kind, where, first_call):
    class Watched(kind):
        """From its `first_call` on, it has room for `most` rollouts."""

        def __init__(self, most):
            self.most = most
            self.calls = 0
            self.scored = []

        def micro_batches(self, step):
            for batch in super().micro_batches(step):
                self.rollouts = batch.rollouts
                yield batch

        def loss(self, model, step):
            for term in super().loss(model, step):
                self.calls += 1
                if self.calls > first_call and len(self.rollouts) > self.most:
                    yield term + (run_out() if where == "forward" else fail_halfway_back(model))
                self.scored += self.rollouts
                yield term

    cramped, roomy = trained(Watched(1)), trained(Watched(3))
    assert_alike(cramped, roomy)
    assert cramped[0].method.scored == roomy[0].method.scored
    assert cramped[0].micro_batch_size == 32 and not cramped[0].model.recomputes_layers


def test_sampling_goes_on_in_parts(monkeypatch):
    roomy = trained(Adaptive())
    sizes = set()

    def start(decoder, prompts, plain=Decoder.start):
        sizes.add(len(prompts))
        return run_out() if len(prompts) > 2 else plain(decoder, prompts)

    cramped = trained(Adaptive(), lambda state: monkeypatch.setattr(Decoder, "start", start))
    assert_alike(cramped, roomy)
    assert sizes == {6, 3, 2, 1}


class Noisy(Method):
    """A user's loss, which draws random numbers and changes its state. Some calls fail."""

    def __init__(self, fails=()):
        self.fails = fails
        self.calls = 0
        self.drawn = []
        self.noise = torch.zeros(())

    def loss(self, model, step):
        self.calls += 1
        self.drawn.append(random.Random(len(self.drawn)).random())
        self.noise = self.noise + torch.rand(())
        tokens = model.pack([[4, 5, 6]], last=[1])
        yield self.noise * sum(self.drawn) * model(tokens, "speak").square().mean()
        if self.calls in self.fails:
            yield fail_halfway_back(model)

    def state_dict(self):
        return {"drawn": self.drawn, "noise": self.noise}

    def load_state_dict(self, state):
        self.drawn = state["drawn"]
        self.noise = state["noise"]


def test_a_users_loss_goes_on_with_gradient_checkpointing_while_that_is_left():
    cramped = trained(Noisy(fails=[2]))
    assert_alike(cramped, trained(Noisy()))
    assert cramped[0].model.recomputes_layers
    with pytest.raises(UserError, match="method's loss does not fit"):
        trained(Noisy(fails=[2, 3]))


class Late(Method):
    """Has no state until its first step."""

    def after_update(self, model, step):
        self.last = step.index
        return {}

    def state_dict(self):
        return {"last": self.last}


def test_every_part_of_a_combination_goes_back_to_the_start_of_the_step():
    cramped, roomy = (trained(Combined(Adaptive(), Late(), Noisy(fails))) for fails in ([1, 2], []))
    assert_alike(cramped, roomy)


def test_a_step_that_cannot_start_again_is_refused():
    class InPlace(Noisy):
        def loss(self, model, step):
            self.noise += 1
            return super().loss(model, step)

    with pytest.raises(UserError, match="'noise' in place"):
        trained(InPlace(fails=[1]))
    with pytest.raises(UserError, match=r"Lower speak\.micro_batch_size"):
        trained(Noisy(fails=[1]), lambda state: setattr(state, "is_sharded", True))
