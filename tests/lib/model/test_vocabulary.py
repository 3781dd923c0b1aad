from copy import deepcopy

import pytest
import torch
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from speakgr.errors import UserError
from speakgr.model.network import SidModel
from speakgr.model.packing import pack
from speakgr.model.pretrained import tiny_model
from speakgr.model.vocabulary import grow_vocabulary, token_tables
from support import ARCHITECTURES, make_pair, own_logits


def word_tokenizer(size):
    words = {f"w{index}": index for index in range(size)}
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel(words, "w0")))


def speak_columns(lm, vocabulary):
    return SidModel(lm, vocabulary)(pack([[1, 2]], last=[1]), "speak").shape[1]


def test_a_tokenizer_longer_than_the_embedding():
    lm, tokenizer = tiny_model(10), word_tokenizer(11)
    vocabulary = grow_vocabulary(lm, tokenizer, levels=2, codes=2)
    ids = tokenizer.convert_tokens_to_ids(["<a_0>", "<a_1>", "<b_0>", "<b_1>"])
    assert ids == vocabulary.level_rows.flatten().tolist() == [11, 12, 13, 14]
    assert speak_columns(lm, vocabulary) == 10


@pytest.mark.parametrize("tied", [True, False])
def test_an_embedding_with_spare_rows(tied):
    lm = tiny_model(16, tie_word_embeddings=tied)
    for table in token_tables(lm):
        table.data[10:] = 99.0
    vocabulary = grow_vocabulary(lm, word_tokenizer(10), levels=2, codes=2)
    for table in token_tables(lm):
        assert len(table) == 16
        assert table[10:14].abs().max() < 1
        assert (table[14:] == 99).all()
    assert speak_columns(lm, vocabulary) == 10


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("spare", [0, 5, 40])
def test_growth_keeps_the_text_logits_and_the_tie(architecture, tied, spare):
    teacher, retriever = make_pair(architecture, spare=spare, tie_word_embeddings=tied)
    lm, ids = retriever.model.lm, [5, 80, 200, 17]
    torch.testing.assert_close(own_logits(lm, ids)[:, :259], own_logits(teacher.lm, ids)[:, :259])
    assert (lm.get_input_embeddings().weight is lm.get_output_embeddings().weight) == tied
    assert len(token_tables(lm)[0]) == 259 + max(spare, 12)


def test_sid_rows_are_the_mean_plus_the_stated_noise_and_follow_the_seed():
    lm = tiny_model(200)
    text = token_tables(lm)[0].detach().add_(2.0).clone()
    rows = []
    for seed in (0, 0, 1):
        grown = deepcopy(lm)
        grow_vocabulary(grown, word_tokenizer(200), 2, 100, noise=0.3, seed=seed)
        rows.append(token_tables(grown)[0].detach()[200:])
    noise = (rows[0] - text.mean(0)) / text.std(0)
    assert (noise.mean().item(), noise.std().item()) == pytest.approx((0, 0.3), abs=0.02)
    assert torch.equal(rows[0], rows[1]) and not torch.equal(rows[0], rows[2])


def test_a_trained_retriever_is_not_grown_twice():
    _, retriever = make_pair()
    with pytest.raises(UserError, match="already has SID tokens"):
        grow_vocabulary(retriever.model.lm, retriever.template.tokenizer, 3, 4)
