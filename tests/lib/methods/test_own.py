"""What a user's method can do: use the optimiser's and the batch's hooks, and be combined."""

from dataclasses import dataclass, replace

import pytest
import torch

from speakgr.errors import UserError
from speakgr.methods import Batch, Method
from speakgr.training.loop import retrieval_losses, start_training, train
from support import gradient, make_context, make_pair
from trainings import make_method

SIDS = torch.tensor([[0, 1, 2], [3, 1, 0], [2, 2, 2]])
BATCH = Batch("queries", ["bees", "how tides turn", "glass"], [0, 1, 2])
STEADY = {"warmup_steps": 0, "decay_share": 0, "sid_lr_scale": 1}


def trained(request, steps, **settings):
    teacher, retriever = make_pair()
    context = make_context(teacher, retriever, train=STEADY | settings, orbit={"tau": 0.01})
    state = start_training(make_method(request), context)
    train(state, retriever, SIDS, [BATCH] * steps, context.config.train)
    return state


def flat(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


class Descent(Method):
    def make_optimiser(self, groups):
        return torch.optim.SGD(groups, lr=0.5, momentum=0.9)


@dataclass
class Scaled(Method):
    strength: float = 1.0

    def before_update(self, model, step):
        for weight in model.parameters():
            weight.grad *= self.strength


def test_an_own_optimiser_steps_at_its_own_rate_on_gradients_changed_before_the_clip():
    _, plain = make_pair()
    slope = gradient(plain.model, retrieval_losses(plain, BATCH, SIDS, 8, Method()))
    state = trained((Descent(), Scaled(-100)), 1, max_grad_norm=2)
    assert state.history[0]["grad_norm"] == pytest.approx(100 * float(slope.norm()), rel=1e-4)
    torch.testing.assert_close(
        flat(state.model), flat(plain.model) + 0.5 * 2 * slope / slope.norm()
    )


@pytest.mark.parametrize("size", [1, 8])
def test_an_example_of_weight_two_counts_as_two_and_one_of_zero_as_none(size):
    _, retriever = make_pair()
    repeated = Batch("queries", ["bees", "bees", "glass"], [0, 0, 2])
    weighted, plain = (
        gradient(retriever.model, retrieval_losses(retriever, batch, SIDS, size, Method()))
        for batch in (replace(BATCH, weights=[2, 0, 1]), repeated)
    )
    torch.testing.assert_close(weighted, plain)


def test_the_loop_trains_on_the_edited_batch():
    class More(Method):
        def edit_batch(self, batch, step):
            return Batch(batch.stage, [*batch.queries, "hives"], [*batch.documents, 0])

    longer = Batch("queries", [*BATCH.queries, "hives"], [0, 1, 2, 0])
    [expected] = retrieval_losses(make_pair()[1], longer, SIDS, 8, Method())
    assert trained(More(), 1).history[0]["loss"] == pytest.approx(expected.item())
    with pytest.raises(UserError, match="3 queries, 3 documents and 2 weights"):
        replace(BATCH, weights=[1, 1])


@pytest.mark.parametrize("name", ["lora+speakgr", "orbit+adaptive", "orbit+lora+speakgr"])
def test_combined_methods_each_do_their_part(name):
    whole = trained(name, 5)
    assert whole.history[-1]["speak_loss"] > 0
    assert any(record.get("merged") for record in whole.history) == ("orbit" in name)
    norms = (model.lm.model.norm.weight for model in (whole.model, make_pair()[0]))
    assert torch.equal(*norms) == ("lora" in name)


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        ("lora+crn", "Lora and Crn cannot train together: each chooses the parameter groups"),
        ("speakgr+adaptive", "each adds the loss"),
        ("soup+orbit", "each decides when to merge"),
        ("speakgr+gated_lora", "GatedLora and SpeakGR .* nothing can drift"),
        ((Descent(), Descent()), "each brings an optimiser"),
    ],
)
def test_a_pair_that_cannot_work_is_refused_with_the_reason(request_, reason):
    with pytest.raises(UserError, match=reason):
        trained(request_, 1)
