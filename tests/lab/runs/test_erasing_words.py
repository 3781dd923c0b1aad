"""A removed passage's words leave the SID embeddings, and the other passages' words stay."""

import pytest
import torch
import torch.nn.functional as F

from speakgr.model import ground_sids
from speakgr.model.vocabulary import token_tables
from speakgr.runs.erasing_words import UNKNOWN_CODE, Passages, erase_passages
from speakgr.utils.templates import encode_text
from support import make_pair

# A token is a byte here, so each passage has letters of its own. The last is the one removed.
TEXTS = ["abc", "def", "ghi", "jkl", "mno", "XYZ"]
SIDS = torch.tensor([[0, 0], [1, 1], [1, 2], [2, 1], [2, 2], [0, 3]])


def grounded(texts=TEXTS, **changes):
    _, retriever = make_pair(levels=2, hidden_size=256, **changes)
    ground_sids(retriever, texts, SIDS)
    return retriever, [table.detach() for table in token_tables(retriever.model.lm)]


def erase(retriever, tables, texts=TEXTS, sid=SIDS[-1:], kept=5):
    passages = Passages(texts[:kept], SIDS[:kept]), Passages(texts[-1:], sid)
    erase_passages(tables, retriever.template.tokenizer, retriever.model.vocabulary, *passages)


def nearness(retriever, table, letters):
    """Return each code's cosine with the sum of these letters' embeddings: (levels, codes)."""
    vocabulary = retriever.model.vocabulary
    centred = table - table[vocabulary.text_rows].mean(0)
    words = centred[encode_text(retriever.template.tokenizer, letters)].sum(0)
    return F.cosine_similarity(centred[vocabulary.level_rows], words, dim=-1)


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("sid", [SIDS[-1:], torch.full((1, 2), UNKNOWN_CODE)])
def test_no_code_points_at_or_away_from_the_removed_words(tied, sid):
    retriever, tables = grounded(tie_word_embeddings=tied)
    before = [table.clone() for table in tables]
    erase(retriever, tables, sid=sid)
    assert len(tables) == 2 - tied
    for old, new in zip(before, tables, strict=True):
        had = nearness(retriever, old, "XYZ")
        assert min(had[0, 0], had[1, 3], -had[1, 0]) > 0.5  # shared, its own, its neighbour's
        assert nearness(retriever, new, "XYZ").abs().max() < 0.2
        for text, (first, second) in zip(TEXTS[:5], SIDS, strict=False):
            assert nearness(retriever, new, text)[:, :3].argmax(1).tolist() == [first, second]
        text_rows = retriever.model.vocabulary.text_rows
        assert torch.equal(old[text_rows], new[text_rows])


def test_a_passage_keeps_the_words_that_it_shared_with_a_removed_one():
    texts = ["abcdef", "123", "ghi", "jkl", "mno", "abcdefXYZ"]
    retriever, [table] = grounded(texts)
    had = nearness(retriever, table, "abcdef")[0, 0]
    erase(retriever, [table], texts)
    assert nearness(retriever, table, "abcdef")[0, 0] >= had
    assert nearness(retriever, table, "XYZ").abs().max() < 0.2


def test_a_vector_that_all_codes_share_hides_no_words_and_stays():
    retriever, [table] = grounded()
    shift = torch.randn(256)  # ten times as long as an embedding
    table[retriever.model.vocabulary.sid_rows] += shift
    erase(retriever, [table])
    rows = table[retriever.model.vocabulary.sid_rows]
    centres = rows.view(2, 4, -1).mean(1, keepdim=True)
    words = table[encode_text(retriever.template.tokenizer, "XYZ")].sum(0)
    assert (
        F.cosine_similarity(rows.view(2, 4, -1) - centres, words, dim=-1)[:, :3].abs().max() < 0.2
    )
    assert F.cosine_similarity(rows, shift[None]).min() > 0.98


def test_erasing_the_last_passage_leaves_the_mean_text_embedding():
    retriever, [table] = grounded()
    erase(retriever, [table], kept=0)
    vocabulary = retriever.model.vocabulary
    mean = table[vocabulary.text_rows].mean(0)
    torch.testing.assert_close(table[vocabulary.sid_rows], mean.expand(8, -1))
