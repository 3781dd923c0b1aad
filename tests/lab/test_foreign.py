"""Checkpoints as peft and Trainers leave them, against each model's own logits in memory."""

import shutil

import peft
import pytest
import torch
from safetensors.torch import load, save_file
from transformers import AutoModelForCausalLM

from speakgr.cli import main
from speakgr.errors import UserError
from speakgr.foreign import measure_drift
from speakgr.model.pretrained import load_original, tiny_model, tiny_tokenizer
from speakgr.utils.templates import encode_text
from support import disturb, own_logits

TEXT = "A kingfisher sat on the lock gate."
IDS, SIZE, NEW = encode_text(tiny_tokenizer(), TEXT)[:-1], 259, [259, 260, 261]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # peft's, on what it saves


def lora(*targets, **settings):
    return peft.LoraConfig(
        task_type="CAUSAL_LM", r=2, target_modules=["v_proj", *targets], **settings
    )


def tokens_alone():
    return peft.TrainableTokensConfig(task_type="CAUSAL_LM", token_indices=[*IDS[:3], *NEW])


def tune(folder, config=None, *, spare=0, added=0, rows=None, tied=False, architecture="llama"):
    """Saves `base`, and returns a changed copy with its tokenizer."""
    tokenizer, lm = (
        tiny_tokenizer(),
        tiny_model(SIZE + spare, architecture, tie_word_embeddings=tied),
    )
    save(folder / "base", lm, tokenizer)
    (folder / "text.txt").write_text(TEXT)
    lm = AutoModelForCausalLM.from_pretrained(folder / "base")
    tokenizer.add_tokens([f"<new{number}>" for number in range(added)])
    lm.resize_token_embeddings(rows, mean_resizing=False)
    lm = peft.get_peft_model(lm, config) if config else lm
    disturb(torch.nn.ParameterList(w for w in lm.parameters() if w.requires_grad), 0.1)
    return lm.eval(), tokenizer


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)


@torch.no_grad()
def assert_measured(folder, lm, added=0):
    original = AutoModelForCausalLM.from_pretrained(folder / "base")
    p, logits = own_logits(original, IDS)[:, :SIZE].softmax(1), own_logits(lm, IDS)[-len(IDS) :]
    fkl = (p * (p / logits[:, :SIZE].softmax(1)).log()).sum(1).mean().item()
    mass = logits[:, : SIZE + added].softmax(1)[:, SIZE:].sum(1).mean().item()
    found = measure_drift(folder / "base", folder / "tuned", folder / "text.txt", "cpu")
    assert fkl > 1e-3 and found["added_tokens"] == added
    assert (found["fkl"], found["sid_mass"]) == pytest.approx((fkl, mass), rel=1e-3)


TABLES = {"modules_to_save": ["embed_tokens", "lm_head"]}
TIED_AND_GROWN = {"added": 3, "rows": 262, "tied": True}
ADAPTERS = {
    "saved tables": (lambda: lora(**TABLES), {"added": 3, "rows": 262}),
    "shortened tables": (lambda: lora(**TABLES), {"added": 3, "rows": 262, "spare": 9}),
    "padded tables": (lambda: lora(**TABLES), {"added": 3, "rows": 272, "tied": True}),
    "rows": (lambda: lora(trainable_token_indices=NEW), {"added": 3, "rows": 262}),
    "spare rows": (
        lambda: lora(trainable_token_indices=NEW),
        {"added": 3, "spare": 9, "tied": True},
    ),
    "tied rows": (lambda: lora(trainable_token_indices=NEW), TIED_AND_GROWN),
    "tied rows by layer": (
        lambda: lora(trainable_token_indices={"embed_tokens": [70, *NEW]}),
        TIED_AND_GROWN,
    ),
    "tokens alone": (tokens_alone, TIED_AND_GROWN),
    "head": (lambda: lora("lm_head"), {}),
    "tied head": (lambda: lora("lm_head"), {"tied": True}),
    "embedding": (lambda: lora("embed_tokens", use_dora=True), {}),
    "pissa": (lambda: lora(init_lora_weights="pissa"), {}),
    "olora": (lambda: lora(init_lora_weights="olora"), {}),
    "prompt": (lambda: peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3), {}),
    "ia3": (lambda: peft.IA3Config(task_type="CAUSAL_LM"), {}),
}


@pytest.mark.parametrize("kind", ADAPTERS)
def test_an_adapter_is_measured_as_it_was_trained(tmp_path, kind):
    config, growth = ADAPTERS[kind]
    lm, tokenizer = tune(tmp_path, config(), **growth)
    save(tmp_path / "tuned", lm, tokenizer)
    assert_measured(tmp_path, lm, growth.get("added", 0))


@pytest.mark.parametrize("kind", ["tied rows", "tokens alone"])
def test_new_rows_may_be_all_that_an_adapter_saved_of_its_embedding(tmp_path, kind):
    lm, tokenizer = tune(tmp_path, ADAPTERS[kind][0](), **TIED_AND_GROWN)
    lm.save_pretrained(tmp_path / "tuned", save_embedding_layers=False)
    save(tmp_path / "tuned", tokenizer)
    assert_measured(tmp_path, lm, 3)


def test_rows_of_the_head_that_were_not_saved_are_not_made_up(tmp_path):
    save(tmp_path / "tuned", *tune(tmp_path, lora("embed_tokens"), added=3, rows=262))
    found = measure_drift(tmp_path / "base", tmp_path / "tuned", tmp_path / "text.txt", "cpu")
    assert found["fkl"] > 0 and (found["added_tokens"], found["sid_mass"]) == (3, None)
    with pytest.raises(UserError, match="did not save the head's rows"):
        load_original(str(tmp_path / "tuned"))


def refusal(folder, capsys):
    names = [str(folder / name) for name in ("base", "tuned", "text.txt")]
    assert main(["drift", *names[:2], "--text", names[2], "--json"]) == 2
    printed = capsys.readouterr()
    assert not printed.out
    return printed.err


def test_an_adapter_is_measured_on_its_own_base_or_not_at_all(tmp_path, capsys):
    save(tmp_path / "between", tune(tmp_path)[0])
    between = AutoModelForCausalLM.from_pretrained(tmp_path / "between")
    save(tmp_path / "tuned", lm := peft.get_peft_model(between, lora(init_lora_weights=False)))
    assert_measured(tmp_path, lm)
    (tmp_path / "between/model.safetensors").unlink()
    assert "correct base_model_name_or_path" in refusal(tmp_path, capsys)


@pytest.mark.parametrize("change", ["rename", "drop"])
def test_an_adapter_whose_tensors_miss_a_layer_is_refused(tmp_path, capsys, change):
    save(tmp_path / "tuned", *tune(tmp_path, lora()))
    path = tmp_path / "tuned/adapter_model.safetensors"
    saved = load(path.read_bytes())
    renamed = {f"module.{key}": value for key, value in saved.items()}
    save_file(renamed if change == "rename" else dict([saved.popitem()]), path)
    assert "do not fit its model's layers" in refusal(tmp_path, capsys)
    with pytest.raises(UserError, match="do not fit"):
        load_original(str(tmp_path / "tuned"))


def test_an_adapter_whose_start_cannot_be_repeated_is_refused(tmp_path, capsys):
    save(tmp_path / "tuned", *tune(tmp_path, lora(init_lora_weights="pissa_niter_2")))
    assert "PiSSA" in refusal(tmp_path, capsys)


@pytest.mark.parametrize("broken", ["base", "tuned"])
def test_a_model_that_diverged_is_named(tmp_path, capsys, broken):
    lm, tokenizer = tune(tmp_path)
    save(tmp_path / "tuned", lm, tokenizer)
    lm.model.norm.weight.data[0] = torch.nan
    save(tmp_path / broken, lm)
    assert f"{broken} are not finite" in refusal(tmp_path, capsys)


def test_an_adapter_beside_unrelated_weights_is_refused(tmp_path, capsys):
    save(tmp_path / "tuned", *tune(tmp_path), tune(tmp_path, lora())[0])
    assert "may or may not include it" in refusal(tmp_path, capsys)


@pytest.mark.parametrize("is_merged", [True, False])
def test_an_adapter_beside_whole_weights_counts_once(tmp_path, is_merged):
    lm, tokenizer = tune(tmp_path, lora())
    shutil.copytree(tmp_path / "base", tmp_path / "tuned")
    save(tmp_path / "tuned", lm, tokenizer)
    if is_merged:
        save(tmp_path / "tuned", lm := lm.merge_and_unload())
        teacher, _ = load_original(str(tmp_path / "tuned"))
        torch.testing.assert_close(own_logits(teacher.lm, IDS), own_logits(lm, IDS))
    assert_measured(tmp_path, lm)


def test_a_model_without_a_key_value_cache_is_measured(tmp_path):
    lm, tokenizer = tune(tmp_path, architecture="openai-gpt")
    save(tmp_path / "tuned", lm, tokenizer)
    assert_measured(tmp_path, lm)


def test_an_adapter_is_merged_to_train_from_unless_that_changes_it(tmp_path):
    lm, tokenizer = tune(tmp_path, lora(**TABLES), added=3, rows=262)
    save(tmp_path / "tuned", lm, tokenizer)
    teacher, own = load_original(str(tmp_path / "tuned"))
    ours, theirs = own_logits(teacher.lm, IDS), own_logits(lm, IDS)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    assert len(own) == teacher.vocabulary.text_size == 262

    save(tmp_path / "tied", tune(tmp_path, lora("lm_head"), tied=True)[0])
    with pytest.raises(UserError, match="merging changes its logits"):
        load_original(str(tmp_path / "tied"))


def test_without_a_tokenizer_a_model_that_only_lost_its_spare_rows_has_added_none(tmp_path):
    save(tmp_path / "tuned", lm := tune(tmp_path, spare=9, rows=SIZE)[0])
    assert_measured(tmp_path, lm)


@pytest.mark.parametrize("growth", [{"spare": 9}, {"rows": 320}, {"spare": 9, "rows": 264}])
def test_without_a_tokenizer_new_tokens_cannot_be_told_from_padding(tmp_path, capsys, growth):
    save(tmp_path / "tuned", tune(tmp_path, added=3, **growth)[0])
    names = [str(tmp_path / name) for name in ("base", "tuned", "text.txt")]
    found = measure_drift(*names, "cpu")
    assert found["fkl"] > 0 and found["sid_mass"] is found["added_tokens"] is None
    assert main(["drift", *names[:2], "--text", names[2]]) == 0
    assert "SID mass is unknown" in capsys.readouterr().out


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gpt2"])
def test_a_model_without_a_tokenizer_cannot_be_trained(tmp_path, capsys, architecture):
    save(tmp_path / "bare", tiny_model(SIZE, architecture))
    if architecture == "qwen3":  # its settings, without its vocabulary
        (tmp_path / "bare/tokenizer_config.json").write_text("{}")
    options = ["--model", str(tmp_path / "bare"), "--out", str(tmp_path / "run")]
    assert main(["run", "--profile", "smoke", *options]) == 2
    assert "bare has no tokenizer" in capsys.readouterr().err
