import pytest

from speakgr.config import load_config
from speakgr.runs.indexing import size_sid_space


@pytest.mark.parametrize(
    ("profile", "settings", "passages", "codes"),
    [
        ("laptop", {}, 32, 24),
        ("laptop", {}, 241, 121),
        ("laptop", {}, 320_000, 1024),
        ("laptop", {"sids.codes": 8}, 241, 8),
        ("laptop", {"sids.per_code": 0}, 16_000, 40),  # four SIDs for each passage
        ("laptop", {"task": "recommendation"}, 3459, 24),
        ("course", {}, 32, 8),
        ("paper", {}, 320_000, 256),
    ],
)
def test_the_codebook_follows_the_corpus(profile, settings, passages, codes):
    assert size_sid_space(passages, load_config(profile, settings).sids).codes == codes
