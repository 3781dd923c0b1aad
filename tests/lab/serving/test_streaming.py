"""A chat reply, piece by piece."""

import torch

from speakgr.runs.conversing import with_switch
from speakgr.serving.streaming import stream
from support import make_pair


def streamed(text):
    """From a model that writes `text`, a byte at a time."""
    retriever = with_switch(make_pair()[1])
    model, template = retriever.model, retriever.template
    script = iter(template.tokenizer.encode(f"{text}<|end|>"))
    model.head = lambda *_, **__: torch.eye(259)[[next(script)]]
    return list(stream(model, template.tokenizer, template.prompt("hi"), 500))


def test_the_stream_is_the_greedy_reply_and_splits_no_character():
    assert streamed("Né 蜂 ok") == ["N", "é", " 蜂", " o", "k"]


def test_a_reply_ends_once_it_repeats_a_long_sentence():
    sentence = "The file is used to create a file, which is a file that is created. "
    assert "".join(streamed(f"No. No. {sentence * 5}")) == f"No. No. {sentence * 2}".strip()
