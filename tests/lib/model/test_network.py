from functools import partial
from unittest.mock import patch

import pytest
import torch

from speakgr.errors import UserError
from speakgr.model import network
from speakgr.model.attention import choose_attention
from speakgr.model.decoders import BeamDecoder, Decoder
from speakgr.model.network import SidModel
from speakgr.model.packing import pack
from support import ARCHITECTURES, gradient, make_pair, own_logits

SEQUENCES = [list(range(10, 25)), [3], [10, 11, 12, 5], list(range(200, 209)), list(range(1, 250))]
OTHER_HEADS = {"phi": {}, "cohere": {"logit_scale": 0.25}, "granite": {"logits_scaling": 8.0}}


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, *OTHER_HEADS])
@pytest.mark.parametrize("tied", [True, False])
def test_packed_logits_are_the_models_own(architecture, tied):
    changes = OTHER_HEADS.get(architecture, {})
    model = make_pair(architecture, spare=30, tie_word_embeddings=tied, **changes)[1].model
    if (bias := model.lm.get_output_embeddings().bias) is not None:
        torch.nn.init.normal_(bias)
    assert model.longest_shared
    ours = model(model.pack(SEQUENCES, last=list(map(len, SEQUENCES))), "speak")
    own = torch.cat([own_logits(model.lm, ids)[:, :259] for ids in SEQUENCES])
    torch.testing.assert_close(ours, own, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("longest", [6, 15])
@torch.no_grad()
def test_cached_steps_follow_forks_and_drops(architecture, longest):
    model = make_pair(architecture)[1].model  # Gemma packs only the shorter prompts
    decoder, sequences = Decoder(model, "speak"), [ids[:longest] for ids in SEQUENCES[:3]]
    logits = decoder.start(sequences)
    for parents, ids in [([1, 1, 0, 2], [7, 8, 9, 6]), ([0, 1, 2, 3], [1, 2, 3, 4]), ([1], [5])]:
        logits = decoder.extend(torch.tensor(parents), torch.tensor(ids))
        sequences = [[*sequences[parent], id_] for parent, id_ in zip(parents, ids, strict=True)]
        own = torch.stack([own_logits(model.lm, sequence)[-1, :259] for sequence in sequences])
        torch.testing.assert_close(logits, own, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_beams_in_one_row_see_their_own_ancestors_only(architecture):
    model = make_pair(architecture)[1].model  # Gemma's row outgrows its window, but no beam does
    decoder, sequences = BeamDecoder(model, "speak"), [[5, 6, 7], [9]]
    decoder.start(sequences)
    for parents in ([0, 0, 1, 1], [1, 1, 0, 3, 2, 3], [2, 4]):
        ids = list(range(20, 20 + len(parents)))
        logits = decoder.extend(torch.tensor(parents), torch.tensor(ids))
        sequences = [[*sequences[parent], id_] for parent, id_ in zip(parents, ids, strict=True)]
        own = torch.stack([own_logits(model.lm, sequence)[-1, :259] for sequence in sequences])
        torch.testing.assert_close(logits, own, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_decoding_in_bfloat16_halves_the_cache(architecture):
    model = make_pair(architecture)[1].model
    own = own_logits(model.lm, [*SEQUENCES[2], 7])[-1, :259]
    choose_attention(model.lm, "cpu", bfloat16=True)
    model.autocast = True
    decoder = Decoder(model, "speak")
    decoder.start(SEQUENCES[1:3])
    [logits] = decoder.extend(torch.tensor([1]), torch.tensor([7]))
    torch.testing.assert_close(logits, own, atol=0.05 * float(own.abs().max()), rtol=0)
    assert {layer.keys.dtype for layer in decoder.cache.layers} == {torch.bfloat16}


def test_only_sequences_within_the_sliding_window_share_a_row():
    model = make_pair("gemma3_text")[1].model
    for length, rows in [(6, 1), (7, 3)]:
        sequences = [[1, *range(start, start + length - 1)] for start in (10, 30, 50)]
        tokens = model.pack(sequences, last=[1] * 3)
        own = torch.stack([own_logits(model.lm, ids)[-1, :259] for ids in sequences])
        assert len(tokens.ids) == rows
        torch.testing.assert_close(model(tokens, "speak"), own, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_recomputing_layers_keeps_less_and_gives_the_same_gradient(architecture):
    model, found = make_pair(architecture)[1].model, []
    for _ in ("kept", "recomputed"):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor, kept=kept: kept.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            loss = model(model.pack(SEQUENCES, last=[1] * 5), "speak").square().mean()
        found.append((sum(kept), gradient(model, [loss])))
        model.recompute_layers()
    assert found[1][0] < found[0][0] / 4
    torch.testing.assert_close(found[0][1], found[1][1])


def test_a_model_that_cannot_take_a_tree_gets_a_row_for_each_sequence():
    model = make_pair("bloom")[1].model  # ALiBi takes no positions
    assert not model.longest_shared
    ours = model(model.pack(SEQUENCES, last=[1] * 5), "speak")
    own = torch.stack([own_logits(model.lm, ids)[-1, :259] for ids in SEQUENCES])
    torch.testing.assert_close(ours, own, atol=2e-5, rtol=1e-4)


def test_a_head_that_we_cannot_reproduce_is_refused():
    teacher, _ = make_pair()
    teacher.lm.lm_head.register_forward_hook(lambda module, inputs, logits: logits.flip(-1))
    with pytest.raises(UserError, match="does not give its own logits"):
        SidModel(teacher.lm, teacher.vocabulary)


def test_rounding_that_tf32_allows_is_not_taken_for_a_fault(request):
    teacher, _ = make_pair()  # a CPU has no TF32, so its error is put into the model's own pass
    teacher.lm.lm_head.register_forward_hook(lambda module, inputs, logits: 1.004 * logits)
    with pytest.raises(UserError, match="does not give its own logits"):
        SidModel(teacher.lm, teacher.vocabulary)
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    assert SidModel(teacher.lm, teacher.vocabulary).longest_shared
    teacher.lm.lm_head.register_forward_hook(lambda module, inputs, logits: 1.1 * logits)
    with pytest.raises(UserError, match="does not give its own logits"):
        SidModel(teacher.lm, teacher.vocabulary)


def test_a_callers_autocast_does_not_fail_the_check():
    with torch.autocast("cpu", torch.bfloat16):
        assert make_pair()[0].longest_shared


def test_bfloat16_is_close_and_leaves_the_weights_in_float32():
    exact = make_pair()[1].model
    rounded = SidModel(exact.lm, exact.vocabulary, bfloat16=True)
    tokens = pack(SEQUENCES, last=[1] * 5)
    assert 0 < (rounded(tokens, "speak") - exact(tokens, "speak")).abs().max() < 0.1
    assert rounded.lm.dtype == torch.float32


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
@pytest.mark.parametrize("shape", [(), (0,), (1,), (7,), (2, 5)])
@pytest.mark.parametrize("rows", [slice(3, 259), torch.tensor([260, 5, 5])])
def test_a_large_head_gives_the_plain_product_through_onednn(monkeypatch, shape, rows):
    monkeypatch.setattr(network, "ONEDNN_WEIGHTS", 1)
    model = make_pair()[1].model
    # Wider than the head reads, as under a correction, so that its input is not contiguous.
    states = torch.randn(*shape, 40)
    with torch.no_grad(), patch.object(network.F, "linear", wraps=network.F.linear) as linear:
        logits = model.head(states, rows)
    assert linear.call_args.args[0].is_mkldnn == (shape not in [(), (0,)])
    weight = model.lm.get_output_embeddings().weight[rows]
    torch.testing.assert_close(logits, states[..., :32] @ weight.T)


def test_a_large_head_works_under_torch_func(monkeypatch):
    monkeypatch.setattr(network, "ONEDNN_WEIGHTS", 1)
    model = make_pair()[1].model
    gradient = torch.func.grad(lambda states: model.head(states, slice(0, 9)).sum())
    expected = model.lm.get_output_embeddings().weight[:9].sum(0).expand(3, 32)
    torch.testing.assert_close(gradient(torch.randn(3, 32)), expected)
