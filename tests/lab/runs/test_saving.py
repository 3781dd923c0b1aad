"""A saved model ranks as it did before, and a damaged one is refused."""

import json
from functools import partial, partialmethod
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from speakgr.decoding import build_trie
from speakgr.errors import UserError
from speakgr.experiment.built_in import BUILT_IN
from speakgr.model.pretrained import load_original, load_pretrained, tiny_model, tiny_tokenizer
from speakgr.model.retriever import new_retriever
from speakgr.runs.saving import load_retriever, record_checksums, save_retriever
from speakgr.utils.files import read_json, write_json
from speakgr.utils.templates import make_template
from support import ARCHITECTURES, disturb, flip, make_context, make_pair, plain_sid_score
from trainings import SIDS, Training

TRIE = build_trie(SIDS)
QUERIES = ["A much longer query about the tides, the moon and the sun", "Bees?"]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("tied", [True, False])
def test_a_saved_model_ranks_alike_and_opens_in_plain_transformers(architecture, tied, tmp_path):
    _, retriever = make_pair(architecture, tie_word_embeddings=tied)
    disturb(retriever.model)
    folder = tmp_path / "model"
    save_retriever(retriever, folder)
    loaded = load_retriever(folder)
    assert loaded.search(QUERIES, TRIE, 8) == retriever.search(QUERIES, TRIE, 8)
    assert loaded.template.encode("<a_1>") == retriever.template.encode("<a_1>")

    lm, tokenizer = (
        AutoModelForCausalLM.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    assert (lm.get_input_embeddings().weight is lm.get_output_embeddings().weight) == tied
    described = json.loads((folder / "retrieval.json").read_text())
    text = described["query_template"].replace("{query}", "Bees?") + "<a_3>"
    ids = tokenizer.encode(text, add_special_tokens=False)
    assert ids == [*retriever.template.encode("Bees?"), 259 + 3]
    assert described["text_vocab_size"] == 259


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", ["lora", "gated_lora", "crn"])
def test_a_saved_adapter_retrieves_as_it_trained_and_a_gated_one_speaks_as_the_original(
    name, architecture, tmp_path
):
    run = Training(name, architecture).take(6)
    assert run.state.history[-1]["loss"] < run.state.history[0]["loss"] - 0.05
    save_retriever(run.retriever, tmp_path / "model")
    loaded, tokens = (
        load_retriever(tmp_path / "model"),
        run.retriever.teacher_force(["a"], SIDS[:1]),
    )
    spoken = run.teacher.pack([[5, 6, 7]], last=[3])
    for _ in range(2):  # so that each mode follows the other
        logits = loaded.model(tokens, "retrieve")
        torch.testing.assert_close(logits, run.model(tokens, "retrieve"))
        score = logits[0].log_softmax(1).gather(1, SIDS[0, :, None]).sum()
        torch.testing.assert_close(score, plain_sid_score(loaded, "a", SIDS[0].tolist()))
        is_original = torch.equal(loaded.model(spoken, "speak"), run.teacher(spoken, "speak"))
        assert is_original == (name != "lora")


def cut(path):
    path.write_bytes(path.read_bytes()[:-100])


def saved(folder, method="sft"):
    """Save a model in several shards, and return its weights files."""
    teacher, retriever = make_pair()
    [method_class] = BUILT_IN[method]
    method_class().prepare(make_context(teacher, retriever))  # which attaches any adapter
    in_shards = partialmethod(PreTrainedModel.save_pretrained, max_shard_size="50KB")
    with patch.object(PreTrainedModel, "save_pretrained", in_shards):
        save_retriever(retriever, folder)
    return sorted(folder.rglob("*.safetensors"))


@pytest.mark.parametrize("method", ["sft", "gated_lora", "crn"])
def test_damage_to_any_weights_file_is_named(tmp_path, method):
    files = saved(tmp_path / "model", method)
    assert len(files) > 2 and (files[0].parent.name == "adapter") == (method != "sft")
    for path in files:
        whole = path.read_bytes()
        for damage in (flip, partial(flip, at=20), cut, type(path).unlink):
            damage(path)
            with pytest.raises(UserError, match=f"{path.name} is (damaged|missing)"):
                load_retriever(tmp_path / "model")
            path.write_bytes(whole)
    assert load_retriever(tmp_path / "model").model.vocabulary.codes == 4


def test_rewritten_weights_open_once_their_checksums_are_recorded(tmp_path):
    folder = tmp_path / "model"
    for path in saved(folder):
        zeros = {name: weight.zero_() for name, weight in load(path.read_bytes()).items()}
        save_file(zeros, path)
    with pytest.raises(UserError, match="checksum"):
        load_retriever(folder)
    record_checksums(folder)
    assert not any(weight.any() for weight in load_retriever(folder).model.parameters())


def test_a_model_without_checksums_opens_unless_it_is_truncated(tmp_path):
    folder = tmp_path / "model"
    files = saved(folder)
    description = read_json(folder / "retrieval.json")
    del description["checksums"]
    write_json(folder / "retrieval.json", description)
    assert load_retriever(folder).model.vocabulary.codes == 4

    cut(files[0])
    for open_ in (load_retriever, load_pretrained):
        with pytest.raises(UserError, match="is damaged") as refusal:
            open_(str(folder))
        assert "network" not in str(refusal.value)


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("generation_config.json", {"temperature": 0.9, "top_p": 0.6}),
        ("generation_config.json", {"length_penalty": 2.0, "early_stopping": True}),
        ("generation_config.json", {"pad_token_id": -1, "output_scores": True}),
        ("generation_config.json", {"do_sample": True, "top_k": 5}),
        ("config.json", {"temperature": 0.9}),  # where older models keep them
    ],
)
def test_generation_settings_that_load_are_saved_as_they_were(tmp_path, file, settings):
    original = tmp_path / "original"
    for part in (tiny_model(259), tiny_tokenizer()):
        part.save_pretrained(original)
    (original / "generation_config.json").unlink()
    others = read_json(original / file) if file == "config.json" else {}
    write_json(original / file, others | settings)
    teacher, tokenizer = load_original(str(original))
    save_retriever(new_retriever(teacher, make_template(tokenizer), 2, 2), tmp_path / "model")

    generation = AutoModelForCausalLM.from_pretrained(tmp_path / "model").generation_config
    assert {name: getattr(generation, name) for name in settings} == settings
    assert generation.eos_token_id == 256 and len(generation.sequence_bias) == 4
