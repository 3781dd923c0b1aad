import pytest
import torch
from sklearn.linear_model import Ridge

from speakgr.model import constant_direction, lower_logits
from speakgr.model.shift import RIDGE
from speakgr.model.vocabulary import token_tables
from support import make_pair

# No two begin alike, so that every token counts.
SEQUENCES = [[first, *range(40, 40 + first % 7)] for first in range(10, 30)]


def plain_states(model):
    last = [model.lm.base_model(torch.tensor([ids])).last_hidden_state[0] for ids in SEQUENCES]
    return torch.cat(last).detach()


def test_the_direction_is_the_ridge_regression_of_one_on_the_states():
    teacher, _ = make_pair()
    states = plain_states(teacher).double()
    penalty = RIDGE * float(states.square().mean()) * len(states)
    expected = Ridge(penalty, fit_intercept=False).fit(states, torch.ones(len(states))).coef_
    found = constant_direction(teacher, SEQUENCES)
    torch.testing.assert_close(found, torch.tensor(expected).float(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("llama", {"tie_word_embeddings": False}),
        ("granite", {"logits_scaling": 8.0}),
        ("cohere", {"logit_scale": 0.25}),
    ],
)
@torch.no_grad()
def test_all_sid_logits_fall_alike_and_the_text_logits_stay(architecture, changes):
    teacher, retriever = make_pair(architecture, **changes)
    model = retriever.model
    direction = constant_direction(teacher, SEQUENCES)
    ids = torch.tensor(SEQUENCES[3:4])
    before = model.lm(ids).logits[0]
    lower_logits(model, model.vocabulary.sid_rows, direction, 40)
    fall = before - model.lm(ids).logits[0]

    products = teacher.lm.base_model(ids).last_hidden_state[0] @ direction
    assert products.mean() > 0.5
    expected = torch.zeros_like(fall)
    expected[:, model.vocabulary.sid_rows] = 40 * products[:, None]
    torch.testing.assert_close(fall, expected, atol=1e-3, rtol=1e-3)


def test_an_untied_model_keeps_its_input_embeddings():
    teacher, retriever = make_pair(tie_word_embeddings=False)
    model = retriever.model
    embedding, _ = token_tables(model.lm)
    before = embedding.clone()
    lower_logits(model, model.vocabulary.sid_rows, constant_direction(teacher, SEQUENCES), 40)
    assert torch.equal(embedding, before)


def test_a_soft_cap_limits_the_shift_to_half_its_size():
    _, retriever = make_pair("gemma3_text", final_logit_softcapping=30.0)
    model = retriever.model
    [table] = token_tables(model.lm)
    rows = model.vocabulary.sid_rows
    before = table[rows].clone()
    lower_logits(model, rows, torch.ones(model.hidden_size), 40)
    torch.testing.assert_close(table[rows], before - 15)
