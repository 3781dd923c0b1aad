"""Under the default settings, a real model's raw logits keep SID tokens out of its text."""

import runpy
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from speakgr.adding import add_documents
from speakgr.config import load_config
from speakgr.experiment import run
from speakgr.model import SidLogitsProcessor

pytestmark = pytest.mark.network
leakage = runpy.run_path(str(Path(__file__).parents[3] / "data/reference/leakage.py"))["leakage"]
BRIEF = {
    "device": "cpu",
    "data.max_documents": 6,
    "train": {"steps": [1, 1, 0], "batch_size": 6, "warmup_steps": 1},
    "nullspace": {"tokens_per_input": 2, "pull": 0.03},
    "evaluation": {
        "blocks": 1, "side_blocks": 1, "block_tokens": 32, "probe_blocks": 1, "probe_tokens": 32,
        "sample_tokens": 1, "chat_prompts": 0, "untrained": False,
    },
}  # fmt: skip


def test_an_untied_head_leaks_nothing_before_or_after_adding_unless_the_shift_is_off(tmp_path):
    name = load_config("laptop").model.name
    lm = AutoModelForCausalLM.from_pretrained(name, tie_word_embeddings=False)
    lm.lm_head.weight.data.copy_(lm.get_input_embeddings().weight)
    lm.save_pretrained(tmp_path / "untied")
    AutoTokenizer.from_pretrained(name).save_pretrained(tmp_path / "untied")
    config = load_config("laptop", BRIEF | {"model.name": str(tmp_path / "untied")})
    run(config, tmp_path / "run", ["sft", "sft@sid_shift=0"])
    found = leakage(tmp_path / "run", count=2)
    assert max(found["sft"].values()) < 1e-4 < found["sft@sid_shift=0"]["passages"]

    owls = tmp_path / "owls.txt"
    owls.write_text("An owl nests in the barn. It hunts voles after dark. The owl sleeps all day.")
    add_documents(tmp_path / "run", owls, tmp_path / "more", "sft", {"train.steps": [1, 1, 0]})
    assert max(leakage(tmp_path / "more", count=2)["sft"].values()) < 1e-4


def test_a_tied_chat_model_searches_with_our_processor_and_writes_text_without(tmp_path):
    run(load_config("laptop", BRIEF), tmp_path, ["chat"])
    assert max(leakage(tmp_path, count=2)["chat"].values()) < 1e-4

    folder = tmp_path / "chat/model"
    lm = AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    turn = {"role": "user", "content": "How do bees share where flowers are?"}
    inputs = tokenizer.apply_chat_template([turn], add_generation_prompt=True, return_tensors="pt")
    processor = SidLogitsProcessor.from_pretrained(folder)
    assert processor.passages(
        lm.generate(**inputs, logits_processor=[processor], max_new_tokens=5)[0]
    )
    lm.generation_config.sequence_bias = None
    assert lm.generate(**inputs, max_new_tokens=5).max() < processor.vocabulary.text_size
