from unittest.mock import Mock

import pytest
from huggingface_hub.errors import GatedRepoError
from transformers.utils import hub

from speakgr.errors import UserError
from speakgr.model.pretrained import load_original


def test_a_gated_model_is_refused_with_the_way_in(monkeypatch):
    refusal = GatedRepoError("401 Client Error.", response=Mock(headers={}))
    monkeypatch.setattr(hub, "hf_hub_download", Mock(side_effect=refusal))
    with pytest.raises(
        UserError, match=r"someone/shut: it is gated. .* licence .* `hf auth login`"
    ):
        load_original("someone/shut")
