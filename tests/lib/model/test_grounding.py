import math
from collections import Counter
from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F

from speakgr.model import ground_sids
from speakgr.model.vocabulary import token_tables
from speakgr.utils.templates import encode_text
from support import make_pair

TEXTS = ["bees buzz", "bees and wax", "the tide", "moon & tide!", "glass"]
SIDS = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1], [2, 3]])


def plain_rows(table, tokenizer, size):
    """By (level, code), with a loop for each sum of the formula."""
    text, counts = table[:size], [Counter(encode_text(tokenizer, text)) for text in TEXTS]
    mean, vectors, rows = text.mean(0), [], {}
    for own in counts:
        total = 0
        for token, count in own.items():
            rarity = math.log(len(TEXTS) / sum(token in other for other in counts))
            total = total + math.log(1 + count) * rarity * (text[token] - mean)
        vectors.append(total / total.norm())
    vectors = torch.stack(vectors) - torch.stack(vectors).mean(0)
    for level, codes in enumerate(SIDS.T):
        for code in codes.unique().tolist():
            centre = vectors[codes == code].mean(0)
            vectors[codes == code] -= centre
            rows[level, code] = mean + text.std(0).norm() * F.normalize(centre, dim=0)
    return rows


@pytest.mark.parametrize("tied", [True, False])
def test_rows_follow_the_formula_in_each_table_and_the_rest_stay(tied):
    _, retriever = make_pair(levels=2, tie_word_embeddings=tied)
    vocabulary, tables = retriever.model.vocabulary, token_tables(retriever.model.lm)
    expected = [table.detach().clone() for table in tables]
    for table in expected:
        rows = plain_rows(table, retriever.template.tokenizer, vocabulary.text_size)
        del rows[1, 3]  # glass is alone under its first code, so nothing of it is left
        for place, row in rows.items():
            table[vocabulary.level_rows[place]] = row
    ground_sids(retriever, TEXTS, SIDS)
    assert len(tables) == 2 - tied
    torch.testing.assert_close(tables, expected)


@pytest.mark.parametrize(("texts", "moved"), [(TEXTS, [2]), ([""] * 5, []), ([*TEXTS[:4], ""], [])])
def test_trained_codes_and_items_without_text_keep_their_rows(texts, moved):
    _, retriever = make_pair(levels=2)
    [table], rows = token_tables(retriever.model.lm), retriever.model.vocabulary.sid_rows
    before = table[rows].clone()
    ground_sids(retriever, texts, SIDS, trained_passages=4)
    assert (table[rows] != before).any(1).nonzero()[:, 0].tolist() == moved


@pytest.mark.parametrize("trained_passages", [0, 4])
@torch.no_grad()
def test_new_codes_get_what_their_level_has_in_common(trained_passages):
    _, retriever = make_pair(levels=2)
    shifted = deepcopy(retriever)
    rows = retriever.model.vocabulary.sid_rows
    [table], [shifted_table] = token_tables(retriever.model.lm), token_tables(shifted.model.lm)
    shifted_table[rows] -= 3
    for one in (retriever, shifted):
        ground_sids(one, TEXTS, SIDS, trained_passages)
    torch.testing.assert_close(shifted_table[rows], table[rows] - 3)
