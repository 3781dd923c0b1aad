from copy import deepcopy

import pytest
import torch

from speakgr.decoding import build_trie
from speakgr.model import attention
from speakgr.model.attention import NAME, PLAIN_MODELS, choose_attention
from support import gradient, make_pair

SEQUENCES = [list(range(10, 15)), [3], [10, 11, 12, 5]]


@pytest.mark.parametrize("architecture", PLAIN_MODELS)
@pytest.mark.parametrize("most_scores", [attention.MOST_SCORES, 0])
@pytest.mark.parametrize("sequences", [SEQUENCES, [list(range(1, 30))]], ids=["packed", "long"])
def test_logits_and_gradients_are_those_of_transformers(
    architecture, most_scores, sequences, monkeypatch
):
    monkeypatch.setattr(attention, "MOST_SCORES", most_scores)
    stock = make_pair(architecture, num_attention_heads=4)[1].model  # two to each key head
    ours = deepcopy(stock)
    choose_attention(ours.lm, "cpu", bfloat16=True)
    assert ours.lm.config._attn_implementation == NAME
    tokens = stock.pack(sequences, last=list(map(len, sequences)))
    found, expected = (model(tokens, "speak") for model in (ours, stock))
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-4)
    torch.testing.assert_close(
        gradient(ours, [found.square().mean()]), gradient(stock, [expected.square().mean()])
    )


@pytest.mark.parametrize(
    ("architecture", "device", "bfloat16"),
    [("gemma2", "cpu", True), ("llama", "cuda", True), ("llama", "cpu", False)],
)
def test_other_models_devices_and_precisions_keep_their_own(architecture, device, bfloat16):
    lm = make_pair(architecture)[0].lm
    own = lm.config._attn_implementation
    choose_attention(lm, device, bfloat16)
    assert lm.config._attn_implementation == own


def test_a_search_casts_each_weight_once():
    _, retriever = make_pair()
    retriever.model.autocast = True
    weight = retriever.model.layers[0].mlp.down_proj.weight
    trie = build_trie(torch.tensor([[0, 1, 2], [1, 2, 3]]))
    with torch.profiler.profile(record_shapes=True) as recording:
        retriever.search(["tide", "moon"], trie, beams=2, batch_size=1)
    casts = [
        event
        for event in recording.events()
        if event.name == "aten::_to_copy" and event.input_shapes[0] == list(weight.shape)
    ]
    assert len(casts) == len(retriever.model.layers)
