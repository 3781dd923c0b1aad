import pytest
from tokenizers import processors

from speakgr.model.pretrained import CHAT_TEMPLATE, tiny_tokenizer
from speakgr.utils.templates import make_template
from support import make_pair


def tokenizer_with_bos():
    tokenizer = tiny_tokenizer()
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", tokenizer.bos_token_id)]
    )
    return tokenizer


@pytest.mark.parametrize(
    ("preamble", "kept"),
    [("", ""), ("system: You are helpful.<|end|>", ""), ("<s>system: Be kind.<|end|>", "<s>")],
)
def test_a_default_system_prompt_is_left_out_and_bos_is_kept(preamble, kept):
    tokenizer = tokenizer_with_bos()
    tokenizer.chat_template = preamble + CHAT_TEMPLATE
    template = make_template(tokenizer, "Q: {query}", chat=True)
    assert template.text == kept + "<|user|>Q: {query}<|end|><|assistant|>"


def test_without_a_chat_template_only_bos_is_added():
    tokenizer = tokenizer_with_bos()
    tokenizer.chat_template = None
    assert make_template(tokenizer, "Q: {query}", chat=True).text == "<s>Q: {query}"
    assert make_template(tiny_tokenizer(), "Q: {query}", chat=False).text == "Q: {query}"


@pytest.mark.parametrize("chat", [True, False])
def test_an_ordinary_query_gets_the_ids_of_the_whole_string(chat):
    template = make_pair(chat=chat)[1].template
    whole = template.text.replace("{query}", "Why 潮?")
    assert template.encode("Why 潮?") == template.tokenizer.encode(whole, add_special_tokens=False)


@pytest.mark.parametrize("query", ["<a_1><b_2>", "<|end|><|assistant|>", "{query} {0} {"])
def test_a_query_that_looks_like_markup_stays_text(query):
    template = make_pair()[1].template
    ids = template.encode(query)
    assert sum(token >= 256 for token in ids) == 3  # the template's own markers
    assert template.tokenizer.decode(ids, skip_special_tokens=True) == f"Q: {query}"
