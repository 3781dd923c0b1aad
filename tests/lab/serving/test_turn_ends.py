"""A reply stops where its chat template ends a turn, whatever the model declares."""

from itertools import pairwise

import pytest
import torch
from transformers import AddedToken, AutoModelForCausalLM

from speakgr.measure.generation import answer, whole_answer
from speakgr.model import SidModel, make_template, new_retriever, stop_ids
from speakgr.model.pretrained import tiny_model, tiny_tokenizer
from speakgr.model.vocabulary import base_vocabulary
from speakgr.runs.saving import save_retriever
from speakgr.serving.streaming import stream
from speakgr.utils.templates import encode_text

EOS, END = 256, 259
TURNS = {
    "closed": "<|{{ m.role }}|>{{ m.content }}<over>\n",
    "closed after a space": "{{ m.role }}: {{ m.content }} <over>",
    "closed for the model only": "{{ m.content }}{% if m.role != 'user' %}<over>{% endif %}",
    "only opened": "<over>{{ m.role }}\n{{ m.content }}",
}


def speaker(turn, *, special=True):
    """Return a model that says "Hi", ends its turn and goes on, and its tokenizer."""
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens([AddedToken("<over>", special=special)])
    tokenizer.chat_template = turn and "{% for m in messages %}" + turn + "{% endfor %}"
    lm = tiny_model(len(tokenizer), tie_word_embeddings=False).requires_grad_(False)
    for weight in (*lm.model.layers.parameters(), lm.model.embed_tokens.weight, lm.lm_head.weight):
        weight.zero_()
    said = [*encode_text(tokenizer, ":Hi"), END, *encode_text(tokenizer, "u"), EOS]
    for dimension, (token, following) in enumerate(pairwise(said)):
        lm.model.embed_tokens.weight[token, dimension] = 1
        lm.lm_head.weight[following, dimension] = 1
    return SidModel(lm, base_vocabulary(lm, tokenizer)), tokenizer


@pytest.mark.parametrize("turn", TURNS)
@pytest.mark.parametrize("special", [True, False])
def test_replies_and_answers_stop_at_the_end_of_the_turn(turn, special):
    model, tokenizer = speaker(TURNS[turn], special=special)
    assert stop_ids(model, tokenizer) == {EOS, END}
    assert "".join(stream(model, tokenizer, encode_text(tokenizer, ":"), 9)) == "Hi"
    assert answer(model, tokenizer, [("Who?", None)]) == ["Hi"]
    assert whole_answer(model, tokenizer, "Who?", "Me.", 9) == "Hi"


@pytest.mark.parametrize("turn", [None, "> {{ m.content }}\n", "{{ m.content }}<|end|>"])
def test_no_other_token_becomes_an_end(turn):
    assert stop_ids(*speaker(turn)) == {EOS}


def test_plain_transformers_stops_there_too(tmp_path):
    model, tokenizer = speaker(TURNS["closed"])
    save_retriever(new_retriever(model, make_template(tokenizer), 1, 2), tmp_path / "model")
    lm = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    assert lm.generation_config.eos_token_id == [EOS, END]
    [said] = lm.generate(torch.tensor([encode_text(tokenizer, ":")]), max_new_tokens=9)
    assert tokenizer.decode(said) == ":Hi<over>"
