import pytest

from speakgr.config import load_config
from speakgr.data.readers.sources import load_corpus
from speakgr.experiment import run
from speakgr.runs.indexing import size_sid_space
from speakgr.sids import to_tokens
from speakgr.utils.files import write_json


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


@pytest.mark.parametrize(("levels", "warmup", "warned"), [(2, 2, False), (3, 3, True)])
def test_a_level_with_one_code_and_a_warm_up_beyond_the_run_are_pointed_out(
    levels, warmup, warned, tmp_path, caplog
):
    documents = load_corpus("sample").documents
    sids = {id_: [row // 8, row % 8, 0][:levels] for row, id_ in enumerate(documents)}
    write_json(tmp_path / "sids.json", {id_: to_tokens(sid) for id_, sid in sids.items()})
    train = {"steps": [0, 2, 0], "warmup_steps": warmup}
    config = load_config("smoke", {"sids.file": str(tmp_path / "sids.json"), "train": train})
    run(config, tmp_path / "run", ["sft"])
    assert ("same code at level 3" in caplog.text) == warned
    assert ("train.warmup_steps" in caplog.text) == warned
