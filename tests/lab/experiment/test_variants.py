import pytest

from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.experiment.variants import resolve_variants
from speakgr.methods import SFT

CONFIG = load_config("smoke")


def resolve(request):
    return resolve_variants([request], CONFIG)[0]


def test_a_variant_keeps_its_whole_name_and_sets_its_own_section_first():
    variant = resolve("adaptive@weight=0.3@lr=1e-4@speak.top_k=2")
    assert variant.name == "adaptive@weight=0.3@lr=1e-4@speak.top_k=2"
    config = variant.config
    assert (config.adaptive.weight, config.train.lr, config.speak.top_k) == (0.3, 1e-4, 2)


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        (["stf"], "no method 'stf'"),
        (["sft", "sft"], "occurs twice"),
        (["sft@epsilon=1"], "has no setting 'epsilon'"),
        (["sft@lr=-1"], "train.lr is -1"),
        (["sft@lr=true"], "train.lr is True"),
        (["sft@lr"], "has no value"),
        (["sft@lr=1#/../../x"], "cannot name a folder"),  # valid TOML: 1, and a comment
        (["missing.py:Loss"], "missing.py"),
        ([SFT()], "built in"),
    ],
)
def test_bad_requests_are_named(requests, message):
    with pytest.raises(UserError, match=message):
        resolve_variants(requests, CONFIG)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("adaptive@speak.weight=0", "speak.weight"),
        ("replay@temperature=2", "speak.temperature"),
        ("lora+speakgr@text=fixed@top_k=3", "speak.top_k"),
        ("orbit@decay_share=0.1", "train.decay_share"),
        ("sft@cosine_steps=9@decay_share=0.1", "train.decay_share"),
        ("sft@constant_lr=0.1", "train.constant_lr"),
        ("sft@min_steps=9", "train.min_steps"),
    ],
)
def test_a_setting_that_the_method_never_reads_is_refused(name, setting):
    with pytest.raises(UserError, match=f"never reads {setting}"):
        resolve(name)


def test_the_same_settings_are_taken_where_they_are_read():
    names = ["speakgr@weight=0@temperature=2", "sft@decay_share=0.1", "orbit@constant_lr=0.1"]
    names.append("sft@steps=none@min_steps=9")
    assert [variant.name for variant in resolve_variants(names, CONFIG)] == names
