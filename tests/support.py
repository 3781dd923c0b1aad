"""Tiny models, and the plain versions that the fast paths are tested against."""

import json
from copy import deepcopy
from types import SimpleNamespace
from typing import get_type_hints

import torch

from speakgr.methods import Context
from speakgr.model.network import SidModel
from speakgr.model.pretrained import tiny_model, tiny_tokenizer
from speakgr.model.retriever import Retriever
from speakgr.model.vocabulary import base_vocabulary, grow_vocabulary
from speakgr.settings import Settings
from speakgr.utils.templates import make_template

ARCHITECTURES = {
    "llama": {},
    "qwen3": {},
    "gpt2": {},
    # A window shorter than the test inputs, and a cap low enough to bend the logits.
    "gemma3_text": {
        "sliding_window": 6,
        "layer_types": ["sliding_attention", "full_attention"],
        "final_logit_softcapping": 2.0,
    },
}
# Where the smoke profile differs from the defaults, in what the methods and the loop read.
TINY_SETTINGS = {
    "train": {"lr": 3e-3, "batch_size": 8, "warmup_steps": 2},
    "speak": {
        "max_tokens": 8, "rollout_every": 3, "prompt_words": 4, "passage_every": 0,
        "positions": "sampled",
    },
    "adaptive": {"epsilon": 0.02, "alpha": 0.5, "eta": 1.0, "weight": 0.1, "min_weight": 0.01},
    "orbit": {"tau": 0.015},
    "soup": {"every": 6, "beta": 0.5},
    "weight_decay": {"strength": 0.1},
    "lora": {"lr": 1e-2, "rank": 2, "alpha": 4},
    "crn": {"lr": 3e-2, "rank": 8},
}  # fmt: skip


def make_pair(architecture="llama", *, levels=3, codes=4, spare=0, chat=True, **changes):
    """A frozen teacher, and a retriever grown from it."""
    tokenizer = tiny_tokenizer()
    if not chat:
        tokenizer.chat_template = None
    changes = ARCHITECTURES.get(architecture, {}) | changes
    lm = tiny_model(len(tokenizer) + spare, architecture, **changes)
    teacher = SidModel(deepcopy(lm).requires_grad_(False), base_vocabulary(lm, tokenizer))
    student = SidModel(lm, grow_vocabulary(lm, tokenizer, levels, codes))
    return teacher, Retriever(student, make_template(tokenizer, "Q: {query}", chat=True))


def make_settings(seed=0, **overrides):
    """Return settings for a tiny model. Each override is a section, as in `train={"lr": 1}`."""
    sections = get_type_hints(Settings)
    del sections["seed"]
    assert overrides.keys() <= sections.keys()
    if "pull" in overrides.get("nullspace", {}):  # as in `load_config`, it replaces the budget
        overrides["nullspace"] = {"budget": None} | overrides["nullspace"]
    made = {
        name: section(**TINY_SETTINGS.get(name, {}) | overrides.get(name, {}))
        for name, section in sections.items()
    }
    return SimpleNamespace(seed=seed, **made)


def make_context(teacher, retriever, **overrides):
    config = make_settings(**overrides)
    prompts = [retriever.template.encode(text) for text in ("a", "tide and moon", "why not?")]
    return Context(config, retriever.model, teacher, retriever.template.tokenizer, prompts)


@torch.no_grad()
def disturb(model, scale=0.03):
    for weight in model.parameters():
        weight += scale * torch.randn_like(weight)


def own_logits(lm, ids):
    """The model's own forward pass on one sequence: (tokens, all rows)."""
    return lm(input_ids=torch.tensor([ids], device=lm.device)).logits[0]


def plain_sid_score(retriever, query, sid):
    """A SID's log-probability from full logits, with tokens looked up by name."""
    prompt, tokenizer = retriever.template.encode(query), retriever.template.tokenizer
    codes = range(retriever.model.vocabulary.codes)
    levels = [tokenizer.convert_tokens_to_ids([f"<{a}_{c}>" for c in codes]) for a in "abcde"]
    ids = prompt + [levels[level][code] for level, code in enumerate(sid)]
    logits = own_logits(retriever.model.lm, ids)[len(prompt) - 1 :]
    return sum(logits[i, levels[i]].log_softmax(0)[code] for i, code in enumerate(sid))


def plain_kl(teacher, student, ids):
    """KL over V_text at every position, from full logits."""
    size = teacher.vocabulary.text_size
    p, q = (own_logits(model.lm, ids)[:, :size].softmax(1) for model in (teacher, student))
    return (p * (p / q).log()).sum(1)


def gradient(model, terms):
    """The accumulated gradient of `terms`, as one vector."""
    model.zero_grad()
    for term in terms:
        term.backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


def read_records(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def without_cost(records):
    """Rows or history lines, less the figures that differ between equal runs."""
    cost = {"seconds", "train_seconds", "peak_memory_mb"}
    return [{key: record[key] for key in record.keys() - cost} for record in records]


def flip(path, at=-3):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)
