import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from speakgr import sids as sids_module
from speakgr.sids import diagnose, fit_quantiser, from_tokens, quantise, revive_codes, to_tokens


def sids_of(model, embeddings, **options):
    return quantise(model.encode(embeddings), model.codebooks, **options)


def four_clusters():
    return torch.randn(4, 768).repeat_interleave(10, 0) + 0.05 * torch.randn(40, 768)


def test_quantising_worked_by_hand():
    codebooks = torch.tensor([[[0.0], [10.0]], [[-1.0], [2.0]]])
    latents = torch.tensor([[11.8], [9.0], [1.0]])
    assert quantise(latents, codebooks).tolist() == [[1, 1], [1, 0], [0, 1]]


def test_resolving_moves_the_document_that_loses_least():
    codebooks, latents = torch.tensor([[[0.0], [3.0]]]), torch.tensor([[1.0], [-1.0]])
    assert quantise(latents, codebooks, unique=True).tolist() == [[1], [0]]


def test_four_copies_among_ten_collide_and_are_resolved():
    embeddings = torch.randn(10, 16)
    embeddings[1:4] = embeddings[0]
    model = fit_quantiser(embeddings, levels=2, codes=8, steps=50)
    assert diagnose(model, embeddings, sids_of(model, embeddings)).collision_rate == 0.3
    assert len(sids_of(model, embeddings, unique=True).unique(dim=0)) == 10


@given(st.integers(1, 3), st.integers(2, 4), st.floats(0.1, 1), st.integers(1, 64))
def test_resolving_fills_any_space_up_to_the_last_sid(levels, codes, fullness, distinct):
    generator = torch.Generator().manual_seed(distinct)
    count = max(1, round(fullness * codes**levels))
    latents = torch.randn(distinct, 3, generator=generator)[torch.arange(count) % distinct]
    sids = quantise(latents, torch.randn(levels, codes, 3, generator=generator), unique=True)
    assert len(sids.unique(dim=0)) == count
    assert 0 <= sids.min() <= sids.max() < codes


def test_more_documents_than_sids_are_refused():
    with pytest.raises(ValueError, match="5 documents do not fit"):
        quantise(torch.randn(5, 3), torch.randn(2, 2, 3), unique=True)


@pytest.mark.parametrize("scale", [1, 0.001])
def test_four_clusters_use_four_codes_at_any_scale(scale):
    embeddings = four_clusters() * scale
    model = fit_quantiser(embeddings, levels=1, codes=4, steps=50)
    sids = sids_of(model, embeddings)
    assert all(len(cluster.unique()) == 1 for cluster in sids.split(10))
    diagnostics = diagnose(model, embeddings, sids)
    assert diagnostics.codes_used == [4]
    assert diagnostics.reconstruction_error < 0.01


def test_a_dead_code_is_revived_where_it_is_needed():
    embeddings = four_clusters()
    model = fit_quantiser(embeddings, levels=1, codes=4, steps=0)
    model.codebooks[0, 2] = 1000.0
    assert 2 not in sids_of(model, embeddings)
    revive_codes(model, embeddings, torch.tensor([[False, False, True, False]]))
    assert sids_of(model, embeddings).flatten().bincount().tolist() == [10] * 4


def test_fitting_revives_a_code_that_starts_dead(monkeypatch):
    initialise = sids_module._initialise

    def initialise_badly(model, *arguments):
        initialise(model, *arguments)
        model.codebooks.data[0, 2] = 1000.0

    monkeypatch.setattr(sids_module, "_initialise", initialise_badly)
    embeddings = four_clusters()
    models = (fit_quantiser(embeddings, levels=1, codes=4, steps=steps) for steps in (24, 25))
    assert [len(sids_of(model, embeddings).unique()) for model in models] == [3, 4]


def test_training_improves_on_k_means_and_repeats_with_its_seed():
    embeddings = torch.randn(60, 24)
    start, trained, again = (fit_quantiser(embeddings, 2, 4, steps=n) for n in (0, 150, 150))
    errors = [diagnose(m, embeddings, sids_of(m, embeddings)) for m in (start, trained)]
    assert errors[1].reconstruction_error < errors[0].reconstruction_error < 1
    assert torch.equal(trained.codebooks, again.codebooks)


def test_identical_documents_and_more_codes_than_documents():
    embeddings = torch.ones(3, 5)
    model = fit_quantiser(embeddings, levels=2, codes=8, steps=30)
    assert len(sids_of(model, embeddings, unique=True).unique(dim=0)) == 3


def test_tokens_are_written_as_the_field_writes_them():
    assert to_tokens([12, 7, 30]) == ["<a_12>", "<b_7>", "<c_30>"]
    assert from_tokens(["<a_12>", "<b_7>", "<c_30>"]) == [12, 7, 30]


def test_chunks_change_neither_sids_nor_diagnostics(monkeypatch):
    embeddings = torch.randn(200, 16)
    model, found = fit_quantiser(embeddings, 3, 6, steps=5), []
    for chunk in (1000, 30):
        monkeypatch.setattr("speakgr.sids.CHUNK", chunk)
        sids = quantise(model.encode(embeddings), model.codebooks, unique=True)
        found.append((sids.tolist(), diagnose(model, embeddings, sids).reconstruction_error))
    assert found[1] == (found[0][0], pytest.approx(found[0][1]))
