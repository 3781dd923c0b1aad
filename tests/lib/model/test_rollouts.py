import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from speakgr.model.rollouts import draw_tokens, roll_out, stop_ids
from support import ARCHITECTURES, make_pair, own_logits

PROMPTS = [[5], list(range(30, 42)), [9, 8, 7]]


@pytest.mark.parametrize("top_p", [0.5, 0.9, 1.0])
def test_draws_follow_the_distribution_of_transformers_own_filters(top_p):
    logits = expected = torch.randn(1, 50)
    for warp in (TemperatureLogitsWarper(0.8), TopKLogitsWarper(20), TopPLogitsWarper(top_p)):
        expected = warp(None, expected)
    grid = torch.arange(10_000) / 10_000
    drawn = draw_tokens(logits.expand(len(grid), -1), grid, 0.8, 20, top_p)
    shares = drawn.bincount(minlength=50) / len(grid)
    torch.testing.assert_close(shares, expected.softmax(1)[0], atol=2e-4, rtol=0)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_batched_cached_sampling_equals_one_prompt_at_a_time(architecture):
    model = make_pair(architecture)[1].model
    stop = set(range(0, 259, 5))
    rollouts = roll_out(model, PROMPTS * 3, seed=3, stop=stop, max_tokens=8)
    uniform = torch.rand(9, 8, generator=torch.Generator().manual_seed(3))
    for rollout, draws in zip(rollouts, uniform, strict=True):
        sample = []
        while len(sample) < 8 and not stop & set(sample):
            logits = own_logits(model.lm, rollout.prompt + sample)[-1:, :259]
            sample.append(draw_tokens(logits, draws[len(sample), None], 0.8, 20, 0.9).item())
        assert rollout.sample == sample
    assert len({len(rollout.sample) for rollout in rollouts}) > 1  # some did stop early


def test_no_sid_or_spare_token_is_sampled_however_likely():
    model = make_pair(spare=40, tie_word_embeddings=False)[1].model
    model.lm.lm_head.weight.data[259:] *= 1000
    assert own_logits(model.lm, PROMPTS[0])[-1].argmax() >= 259
    assert all(max(rollout.sample) < 259 for rollout in roll_out(model, PROMPTS, seed=0))


def test_stop_tokens_come_from_the_model_and_the_tokenizer():
    _, retriever = make_pair(eos_token_id=[3, 4])
    assert stop_ids(retriever.model, retriever.template.tokenizer) == {3, 4, 256}
