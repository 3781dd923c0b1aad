import math

import pytest
import torch

from speakgr.measure.comparison import compare_layers, compare_outputs
from speakgr.measure.mechanism import linear_cka, residual_drift, shared_mass, split_excess_nll
from support import ARCHITECTURES, disturb, make_pair, own_logits


def logs(*probabilities):
    return torch.tensor([probabilities]).log()


def test_the_split_of_a_case_worked_by_hand():
    # Half the mass leaks, and the right word keeps a quarter of the rest, against 3/4 before.
    parts = split_excess_nll(
        logs(0.75, 0.25), logs(0.125, 0.375) + 7, logs(0.3, 0.2) + 7, torch.tensor([0])
    )
    assert [float(part) for part in parts] == pytest.approx([math.log(2), math.log(3)], abs=1e-5)


def test_leakage_stays_finite_when_all_the_mass_has_leaked():
    leakage, _ = split_excess_nll(logs(1.0), logs(1.0), logs(1.0) + 500, torch.tensor([0]))
    assert float(leakage) == 500


def test_shared_mass():
    assert float(shared_mass(logs(0.5, 0.3, 0.2), logs(0.1, 0.3, 0.6))) == pytest.approx(0.6)


def test_residual_drift_sees_direction_and_not_length():
    students = torch.tensor([[5.0, 0.0], [1.0, 1.0], [0.0, 2.0], [-1.0, 0.0]])
    drift = residual_drift(torch.tensor([1.0, 0.0]), students)
    assert drift.tolist() == pytest.approx([0, 1 - 0.5**0.5, 1, 2])


def test_cka_in_one_dimension_is_the_squared_correlation():
    x, y = torch.tensor([[1.0], [2.0], [3.0]]), torch.tensor([[1.0], [3.0], [2.0]])
    assert linear_cka(x, y) == pytest.approx(0.25)


def test_cka_equals_its_definition_by_centred_gram_matrices():
    x, y = torch.randn(30, 5) + 3, torch.randn(30, 7)
    centring = torch.eye(30) - 1 / 30
    k, m = (centring @ states @ states.T @ centring for states in (x, y))
    expected = (k * m).sum() / ((k * k).sum() * (m * m).sum()).sqrt()
    assert linear_cka(x, y) == pytest.approx(float(expected), abs=1e-5)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_the_parts_add_up_to_the_excess_loss_of_the_models_own_logits(architecture):
    teacher, retriever = make_pair(architecture)
    disturb(retriever.model)
    blocks = torch.randint(200, (2, 9))

    def loss(model):
        logits = torch.cat([own_logits(model.lm, block[:-1].tolist()) for block in blocks])
        return float(torch.nn.functional.cross_entropy(logits, blocks[:, 1:].flatten()))

    found = compare_outputs(teacher, retriever.model, blocks)
    excess = loss(retriever.model) - loss(teacher)
    assert found["leakage"] + found["within_text"] == pytest.approx(excess, abs=1e-4)
    assert found["leakage"] > 0 and 0 < found["shared_mass"] < 1
    last = compare_outputs(teacher, retriever.model, blocks[-1:])
    assert found["by_block"]["leakage"][-1] == last["leakage"] != found["leakage"]


def test_drift_starts_at_the_layer_that_changed():
    teacher, retriever = make_pair(num_hidden_layers=3)
    disturb(retriever.model.lm.model.layers[1], scale=0.3)
    found = compare_layers(teacher, retriever.model, torch.randint(200, (4, 9)))
    for summary in found["layers"].values():
        assert [drift > 1e-4 for drift in summary["drift"]] == [False, False, True, True]
        assert [cka < 0.9999 for cka in summary["cka"]] == [False, False, True, True]


def test_the_second_choice_leaves_out_the_first_position_of_every_block():
    teacher, retriever = make_pair()
    blocks = torch.randint(1, 200, (4, 8))
    blocks[:, 0] = 0
    retriever.model.lm.get_input_embeddings().weight.data[0] *= -100
    found = compare_layers(teacher, retriever.model, blocks)
    drifts = [summary["drift"][0] for summary in found["layers"].values()]
    assert drifts == pytest.approx([2 / 8, 0], abs=1e-6)
    (_, every), (original, rest) = (summary["longest"][0] for summary in found["layers"].values())
    assert every > 10 * rest and rest == original
    assert found["by_position"]["drift"][0] == [2, 0, 0, 0, 0, 0, 0, 0]
