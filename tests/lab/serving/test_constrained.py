import re
import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from speakgr.decoding import build_trie
from speakgr.errors import UserError
from speakgr.model import SidLogitsProcessor
from speakgr.runs.conversing import would_search
from speakgr.runs.saving import load_retriever
from speakgr.sids import from_tokens
from speakgr.stored import remove_documents
from speakgr.utils.files import read_json, read_text, write_json
from speakgr.utils.prompts import bundled_turns

TURNS = [*bundled_turns("questions")[:5], *bundled_turns("other")[:5]]
WAYS = {
    "greedy": {},
    "sampling": {"do_sample": True, "top_k": 5, "temperature": 1.5},
    "beams": {"num_beams": 4},
    "sampled beams": {"num_beams": 3, "do_sample": True, "repetition_penalty": 1.2},
}


def generate(folder, prompts, **options):
    model = AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left", pad_token="<|end|>")
    processor = SidLogitsProcessor.from_pretrained(folder)
    inputs = tokenizer(prompts, padding=True, add_special_tokens=False, return_tensors="pt")
    output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=8, **options)
    replies = output[:, inputs.input_ids.shape[1] :]
    tokens = [tokenizer.convert_ids_to_tokens(reply) for reply in replies]
    return tokens, list(map(processor.passages, replies))


@pytest.mark.parametrize("way", WAYS)
def test_a_reply_is_text_or_a_search_as_our_own_switch_decides(way, chat_run, tmp_path):
    folder = shutil.copytree(chat_run / "chat/model", tmp_path / "alone/here/model")
    retriever, table = load_retriever(folder), read_json(chat_run / "sids.json")
    searches = would_search(retriever.model, list(map(retriever.template.prompt, TURNS)))
    assert set(searches) == {True, False}
    prompts = [f"<|user|>{turn}<|end|><|assistant|>" for turn in TURNS]
    for tokens, named, searched in zip(
        *generate(folder, prompts, **WAYS[way]), searches, strict=True
    ):
        if searched:
            assert tokens[:5] == ["<search>", *table[named[0]], "<|end|>"]
        else:
            assert not named and not re.search(r"<search>|<[abc]_\d>", "".join(tokens))


def test_without_a_switch_its_beams_find_what_our_search_finds(chat_run):
    retriever, table = load_retriever(chat_run / "sft/model"), read_json(chat_run / "sids.json")
    trie = build_trie(torch.tensor([from_tokens(sid) for sid in table.values()]))
    ours = [[list(table)[hits[0][0][0]]] for hits in retriever.search(TURNS, trie, len(table))]
    prompts = [retriever.template.text.replace("{query}", turn) for turn in TURNS]
    assert generate(chat_run / "sft/model", prompts, num_beams=len(table))[1] == ours


def test_a_removed_document_leaves_the_table_and_an_older_model_uses_its_runs(chat_run, tmp_path):
    folder = shutil.copytree(chat_run, tmp_path / "run")
    remove_documents(folder, ["boiler.md"])
    (folder / "sft/model/sids.json").unlink()

    def named(method):
        leaves = SidLogitsProcessor.from_pretrained(folder / method / "model").leaves.values()
        return {id_ for ids in leaves for id_ in ids}

    assert named("sft") == set(read_json(folder / "sids.json"))
    assert named("chat") == {id_ for id_ in named("sft") if not id_.startswith("boiler.md")}
    with pytest.raises(UserError, match=r"retrieval\.json"):
        SidLogitsProcessor.from_pretrained(folder)


@pytest.mark.parametrize("method", ["sft", "chat"])
def test_the_model_cards_example_runs_and_its_figures_are_the_rows(
    method, chat_run, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(shutil.copytree(chat_run / method / "model", tmp_path / "model"))
    card = read_text(Path("README.md"))
    settings = Path("generation_config.json")
    write_json(settings, read_json(settings) | {"do_sample": True, "temperature": 100.0})
    printed = set()
    for _ in range(3):
        exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})
        printed.add(capsys.readouterr().out.strip())
    assert len(printed) == 1 and all(printed)
    row = read_json(chat_run / method / "measures.json")["row"]
    assert f"| MRR@10 | {row['mrr@10']:.3f} |" in card and "not questions" in card


def test_stock_generate_says_no_sid_unless_it_is_given_the_processor(smoke_run):
    model = AutoModelForCausalLM.from_pretrained(smoke_run / "sft/model")
    first = read_json(smoke_run / "sft/model/retrieval.json")["first_sid_id"]
    prompts = torch.arange(40).view(40, 1)
    options = {"do_sample": True, "top_k": 0, "min_new_tokens": 20, "max_new_tokens": 20}
    torch.manual_seed(0)
    assert model.generate(prompts, pad_token_id=0, **options).max() < first
    model.generation_config.sequence_bias = None
    assert model.generate(prompts, pad_token_id=0, **options).max() >= first
