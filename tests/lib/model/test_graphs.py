"""A CPU has no graphs, so there the pass that a graph would record is run directly."""

import pytest
import torch

from speakgr.model import graphs
from speakgr.model.adapter import Adapter
from speakgr.model.rollouts import roll_out
from support import ARCHITECTURES, make_pair

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PROMPTS = [[5], list(range(30, 42)), [9, 8, 7]] * 3
STOP = set(range(0, 259, 5))


@pytest.fixture
def recorded(monkeypatch):
    """The devices on which a pass has been recorded."""
    devices = []

    def record(work, device, plain=graphs.record):
        devices.append(device.type)
        return plain(work, device) if device.type == "cuda" else work

    monkeypatch.setattr(graphs, "record", record)
    return devices


def sample(model, allows_graphs):
    model.to(DEVICE).allows_graphs = allows_graphs
    return roll_out(model, PROMPTS, seed=3, stop=STOP, max_tokens=8)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_graph_samples_what_the_plain_decoder_does_as_the_weights_change(architecture, recorded):
    changes = {"sliding_window": 20} if architecture == "gemma3_text" else {}
    model = make_pair(architecture, **changes)[1].model
    before = sample(model, True)
    assert before == sample(model, False)
    assert len({len(rollout.sample) for rollout in before}) > 1  # some did stop early

    for weight in model.parameters():
        weight.data *= 1.5
    assert sample(model, True) == sample(model, False) != before
    assert recorded == [DEVICE, DEVICE]


def test_a_graph_includes_an_adapter(recorded):
    model = make_pair()[1].model
    without = sample(model, False)
    model.adapter = Adapter(model.lm, rank=2, alpha=4, gated=False)
    for weight in model.adapter.weights:
        weight.data.normal_()
    assert sample(model, True) == sample(model, False) != without
    assert recorded == [DEVICE]


@torch.no_grad()
def test_a_graph_gives_the_plain_logits_in_bfloat16(recorded):
    model = make_pair()[1].model.to(DEVICE)
    model.autocast = True
    logits = []
    for decoder in (graphs.GraphDecoder(model, room=2), graphs.Decoder(model, "speak")):
        with model.keeping_casts():
            decoder.start(PROMPTS[:3])
            decoder.extend(torch.tensor([0, 1, 2]), torch.tensor([7, 8, 9]))
            logits.append(decoder.extend(torch.tensor([0, 2]), torch.tensor([3, 4])))
    torch.testing.assert_close(*logits, atol=0.03, rtol=0)


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("gemma3_text", {"sliding_window": 19}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}),
        ("mixtral", {"num_local_experts": 2}),
    ],
)
def test_a_pass_that_a_graph_cannot_repeat_is_not_recorded(architecture, changes, recorded):
    model = make_pair(architecture, **changes)[1].model
    assert sample(model, True) == sample(model, False)
    assert recorded == []


def test_a_hook_is_called_for_every_token(recorded):
    model = make_pair()[1].model
    calls = []
    model.layers[0].register_forward_hook(lambda *arguments: calls.append(arguments))
    rollouts = sample(model, True)
    assert len(calls) == max(len(rollout.sample) for rollout in rollouts)
    assert recorded == []


def test_a_layer_of_the_users_own_is_not_recorded(recorded):
    class Halved(torch.nn.SiLU):
        def forward(self, states):
            return states / 2 if states.sum() > 0 else states

    model = make_pair()[1].model
    model.layers[0].mlp.act_fn = Halved()
    assert sample(model, True) == sample(model, False)
    assert recorded == []
