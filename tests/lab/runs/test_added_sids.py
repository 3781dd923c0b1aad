import pytest
import torch

from speakgr.runs.added_sids import quantise_beside


def test_new_documents_take_the_nearest_free_sids():
    codebooks = torch.tensor([[[0.0], [10.0]], [[0.0], [1.0]]])
    latents, taken = torch.tensor([[0.1], [0.1], [10.2]]), torch.tensor([[0, 0]])
    assert quantise_beside(latents, codebooks, taken).tolist() == [[0, 1], [1, 0], [1, 1]]
    with pytest.raises(ValueError, match="do not fit"):
        quantise_beside(torch.zeros(4, 1), codebooks, taken)
