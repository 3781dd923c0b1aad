"""Checkpoints and training loops that are not ours."""

import json
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, PrefixTuningConfig, PromptTuningConfig, get_peft_model
from transformers import Trainer, TrainingArguments

from speakgr.callbacks import DriftCallback, SpeakCallback
from speakgr.cli import main
from speakgr.controller import Controller
from speakgr.errors import UserError
from speakgr.foreign import measure_drift
from speakgr.model.pretrained import load_original, tiny_model, tiny_tokenizer
from speakgr.utils.files import read_json
from speakgr.utils.templates import encode_text
from support import disturb, own_logits, plain_kl

TEXT = "Bees hum in the lime trees all through June."
INSTRUCTIONS = ["Why is the sky blue?", "Name a fish."]


@pytest.mark.parametrize(("added", "has_tokenizer"), [(0, True), (5, True), (0, False)])
@torch.no_grad()
def test_drift_of_a_plain_checkpoint_is_the_plain_kl(tmp_path, capsys, added, has_tokenizer):
    (teacher, tokenizer), student = load_original("tiny"), load_original("tiny")[0]
    ids = encode_text(tokenizer, TEXT)
    tokenizer.add_tokens([f"<tool{number}>" for number in range(added)])
    student.lm.resize_token_embeddings(len(tokenizer))
    disturb(student)
    for part in [student.lm, tokenizer] if has_tokenizer else [student.lm]:
        part.save_pretrained(tmp_path / "tuned")
    (tmp_path / "text.txt").write_text(TEXT)
    assert (
        main(
            [
                "drift",
                "tiny",
                str(tmp_path / "tuned"),
                "--text",
                str(tmp_path / "text.txt"),
                "--json",
            ]
        )
        == 0
    )
    found = json.loads(capsys.readouterr().out)
    assert found["fkl"] == pytest.approx(
        plain_kl(teacher, student, ids[:-1]).mean().item(), rel=1e-4
    )
    assert found["added_tokens"] == added and (found["sid_mass"] > 0) == (added > 0)


def test_drift_of_our_own_model_is_near_its_rows(smoke_run):
    found = measure_drift("tiny", smoke_run / "sft/model", device="cpu")
    assert found["added_tokens"] == 18
    assert found["fkl"] == pytest.approx(
        read_json(smoke_run / "sft/measures.json")["row"]["fkl"], rel=0.3
    )


def test_models_whose_text_tokens_differ_are_refused(tmp_path):
    tiny_model(259).save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    saved = read_json(tmp_path / "tokenizer.json")
    vocabulary = saved["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(saved))
    with pytest.raises(UserError, match=r"different text tokens: id \d+ is 'a' in one and 'b'"):
        measure_drift("tiny", tmp_path)


def trainer(folder, *callbacks, model=None, **arguments):
    """A stock Trainer that teaches the tiny model one sentence, in two micro-batches a step."""
    ids = encode_text(tiny_tokenizer(), TEXT)
    settings = {"max_steps": 20, "learning_rate": 3e-3, "gradient_accumulation_steps": 2}
    settings |= {"per_device_train_batch_size": 1, "use_cpu": True, "save_steps": 12}
    arguments = TrainingArguments(folder, report_to=[], disable_tqdm=True, **settings | arguments)
    data = [{"input_ids": ids, "labels": ids}] * 4
    return Trainer(
        model or tiny_model(259), arguments, train_dataset=data, callbacks=list(callbacks)
    )


def logged(trainer, key):
    return [record[key] for record in trainer.state.log_history if key in record]


def test_the_speak_callback_holds_a_trainers_model_and_at_zero_changes_nothing(tmp_path):
    drifts, losses = [], []
    for weights in ([], [0.0], [3.0]):
        speak = [SpeakCallback("tiny", INSTRUCTIONS, weight, max_tokens=8) for weight in weights]
        stock = trainer(tmp_path, *speak, DriftCallback("tiny", every=15))
        stock.train()
        assert stock.model.training and len(logged(stock, "fkl")) == 2
        drifts.append(logged(stock, "fkl")[-1])
        losses.append(sum(logged(stock, "speak_loss")))
    assert drifts[2] < drifts[1] == pytest.approx(drifts[0]) and losses[2] < 0.6 * losses[1]


def test_the_callbacks_work_in_bfloat16_on_a_grown_model_with_an_adapter(tmp_path):
    lm = tiny_model(259)
    lm.resize_token_embeddings(264)
    adapted = get_peft_model(lm, LoraConfig(r=2, target_modules=["v_proj"], task_type="CAUSAL_LM"))
    for model in (tiny_model(259), adapted):
        callbacks = SpeakCallback("tiny", INSTRUCTIONS, max_tokens=4), DriftCallback("tiny")
        stock = trainer(tmp_path, *callbacks, model=model, bf16=True, max_steps=3)
        stock.train()
        assert logged(stock, "speak_loss")[-1] > 0
        assert logged(stock, "sid_mass")[-1] == (None if model is adapted else 0)


@pytest.mark.parametrize(
    "settings", [{"target_modules": ["lm_head"]}, {"trainable_token_indices": [*range(60, 90)]}]
)
def test_the_callbacks_see_an_adapter_on_the_head(tmp_path, settings):
    config = LoraConfig(r=2, task_type="CAUSAL_LM", **settings)
    callbacks = SpeakCallback("tiny", INSTRUCTIONS, max_tokens=4), DriftCallback("tiny")
    stock = trainer(
        tmp_path, *callbacks, model=get_peft_model(tiny_model(259), config), max_steps=3
    )
    stock.train()
    assert logged(stock, "speak_loss")[-1] > 0 < logged(stock, "fkl")[-1]


def test_without_a_tokenizer_the_callback_does_not_report_no_leakage(tmp_path):
    tokenizer = tiny_tokenizer()
    for part in (tokenizer, tiny_model(270)):
        part.save_pretrained(tmp_path / "base")
    tokenizer.add_tokens(["<new>"])  # into a spare row
    masses = []
    for given in (tokenizer, None):
        stock = trainer(
            tmp_path, DriftCallback(tmp_path / "base"), model=tiny_model(270), max_steps=1
        )
        stock.callback_handler.processing_class = given
        stock.train()
        masses += logged(stock, "sid_mass")
    assert masses[0] > 0 and masses[1] is None


def test_the_rows_that_pad_an_embedding_never_count_as_new_tokens(tmp_path):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["<new>"])
    (tmp_path / "text.txt").write_text(TEXT)
    masses = []
    for given in (tokenizer, SimpleNamespace(tokenizer=tokenizer), None):
        lm = tiny_model(259)
        lm.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=64, mean_resizing=False)
        lm.get_input_embeddings().weight.data[259:] = 0
        callback = DriftCallback("tiny", tmp_path / "text.txt")
        stock = trainer(tmp_path, callback, model=lm, max_steps=1, save_strategy="no")
        stock.callback_handler.processing_class = given
        stock.train()
        masses += logged(stock, "sid_mass")
    logits = own_logits(lm, encode_text(tokenizer, TEXT)[:-1])
    plain = pytest.approx(logits[:, :260].softmax(1)[:, 259].mean().item(), rel=1e-4)
    assert masses == [plain, plain, None]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (PromptTuningConfig, {"num_virtual_tokens": 3}),
        (PrefixTuningConfig, {"num_virtual_tokens": 3}),
        (LoraConfig, {"alora_invocation_tokens": [5]}),
    ],
)
def test_the_speak_callback_refuses_an_adapter_that_it_cannot_see(tmp_path, kind, settings):
    model = get_peft_model(tiny_model(259), kind(task_type="CAUSAL_LM", **settings))
    stock = trainer(tmp_path, SpeakCallback("tiny", INSTRUCTIONS), model=model)
    with pytest.raises(UserError, match="virtual tokens"):
        stock.train()
    assert stock.state.global_step == 0


def test_the_speak_callback_takes_an_adapter_that_transformers_added(tmp_path):
    model = tiny_model(259)
    model.add_adapter(LoraConfig(r=2, target_modules=["v_proj"]))
    callback = SpeakCallback("tiny", INSTRUCTIONS, max_tokens=4, text="sampled", passage_every=0)
    stock = trainer(tmp_path, callback, model=model, max_steps=2)
    stock.train()
    assert logged(stock, "speak_loss")[-1] > 0


@pytest.mark.parametrize(
    "setting", [{"text": "fixed"}, {"passage_every": 2}, {"pool_size": 9}, {"prompt_words": 5}]
)
def test_the_speak_callback_refuses_settings_that_need_a_corpus(setting):
    with pytest.raises(UserError, match=next(iter(setting))):
        SpeakCallback("tiny", INSTRUCTIONS, **setting)


def test_a_resumed_trainer_takes_up_the_controller_where_it_was(tmp_path):
    weights = []
    for checkpoint in (None, tmp_path / "checkpoint-12"):
        controller = Controller(epsilon=0.02, alpha=0.5, eta=0.3)
        stock = trainer(
            tmp_path, SpeakCallback("tiny", INSTRUCTIONS, controller, max_tokens=8, rollout_every=1)
        )
        stock.train(resume_from_checkpoint=checkpoint)
        weights.append(logged(stock, "lambda"))
    assert len(set(weights[0])) > 10 and weights[1] == pytest.approx(weights[0])


def test_the_manuals_example_runs_in_ten_lines(tmp_path):
    page = (Path(__file__).parents[3] / "docs/usage.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(from speakgr.callbacks.*?)```", page, re.DOTALL)[1]
    (tmp_path / "example.py").write_text(example, encoding="utf-8")
    stock = trainer(tmp_path, max_steps=3)
    runpy.run_path(str(tmp_path / "example.py"), {"trainer": stock, "original": "tiny"})
    assert (
        example.count("\n") <= 10 and logged(stock, "speak_loss")[-1] > 0 < logged(stock, "fkl")[-1]
    )
