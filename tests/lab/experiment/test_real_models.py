"""A few real steps with the laptop profile's models."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from speakgr.config import load_config
from speakgr.decoding import build_trie
from speakgr.experiment import run
from speakgr.measure.generation import answer
from speakgr.model.pretrained import load_original
from speakgr.runs.folder import RunFolder
from speakgr.runs.saving import load_retriever
from speakgr.runs.search import Search
from speakgr.stored import read_stored
from speakgr.utils.templates import make_template
from support import read_records

pytestmark = pytest.mark.network
SHORT = {
    "device": "cpu",
    "data": {"max_documents": 8},
    "train": {"steps": [1, 3, 1], "batch_size": 8, "warmup_steps": 1},
    "speak": {"prompts": 2, "max_tokens": 8},
    "evaluation": {"blocks": 2, "side_blocks": 1, "block_tokens": 64, "probe_blocks": 1},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smollm2")
    run(load_config("laptop", SHORT | {"evaluation.sample_tokens": 10}), folder, ["adaptive"])
    return folder


def test_smollm2_starts_as_its_teacher_and_moves_away(folder):
    history = read_records(folder / "adaptive/history.jsonl")
    assert history[0]["speak_loss"] == pytest.approx(0, abs=1e-5)
    assert history[-1]["speak_loss"] > 1e-3
    base, _, dense, _, adaptive = json.loads((folder / "results.json").read_text())["rows"]
    assert 5 < base["perplexity"] < 60 and adaptive["fkl"] > 0 and dense["recall@1"] >= 0.75
    assert "Paris" in json.loads((folder / "base/samples.json").read_text())[0]["text"]


@torch.no_grad()
def test_transformers_alone_gives_our_scores(folder):
    model, query = folder / "adaptive/model", "How do bees share where flowers are?"
    trie = build_trie(Search(folder, RunFolder(folder).config, read_stored(folder)).sids)
    hits = load_retriever(model).search([query], trie, beams=8)[0]
    assert len(hits) == 8

    lm, tokenizer = (
        AutoModelForCausalLM.from_pretrained(model),
        AutoTokenizer.from_pretrained(model),
    )
    template = json.loads((model / "retrieval.json").read_text())["query_template"]
    sids = list(json.loads((folder / "sids.json").read_text()).values())
    levels = [tokenizer.convert_tokens_to_ids([f"<{a}_{c}>" for c in range(24)]) for a in "abc"]
    for [row], score in hits:
        text = template.replace("{query}", query) + "".join(sids[row])
        ids = tokenizer.encode(text, add_special_tokens=False)
        logits = lm(torch.tensor([ids])).logits[0, -4:-1]
        steps = zip(logits, levels, ids[-3:], strict=True)
        plain = sum(row[id_] - row[level].logsumexp(0) for row, level, id_ in steps)
        assert score == pytest.approx(plain.item(), abs=1e-3)


def test_smollm2s_system_prompt_is_left_out(folder):
    template = make_template(AutoTokenizer.from_pretrained(folder / "adaptive/model"), chat=True)
    assert template.text == "<|im_start|>user\n{query}<|im_end|>\n<|im_start|>assistant\n"


def test_smollm2_reads_its_passage():
    model, tokenizer = load_original(load_config("laptop").model.name)
    asked = [("Who owns the mill?", f"The mill is owned by {name}.") for name in ("Ada", "Otto")]
    first, second = answer(model, tokenizer, asked)
    assert "Ada" in first and "Otto" in second
