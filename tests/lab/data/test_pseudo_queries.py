import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import T5Config, T5ForConditionalGeneration

from speakgr.config import PseudoQuerySettings
from speakgr.data.doc2query import doc2query
from speakgr.data.pseudo_queries import StoredExamples, cut_pseudo_queries, read_pseudo_queries
from speakgr.data.readers.corpus import Corpus
from speakgr.data.spans import spans
from speakgr.errors import UserError
from speakgr.model.pretrained import tiny_tokenizer
from speakgr.utils.spans import opening
from support import write_records

CORPUS = Corpus({"a": "one two three four five six", "7": "潮汐由月球引力引起"})


@given(st.integers(1, 60), st.integers(1, 12), st.integers(0, 99))
def test_spans_cover_the_text_before_they_repeat(length, words, seed):
    text = " ".join(f"w{index}" for index in range(length))
    found = spans(text, words, count=length // words + 2, rng=random.Random(seed))
    assert {word for span in found for word in span.split()} == set(text.split())
    assert all(span in text and len(span.split()) == min(words, length) for span in found)


def test_text_without_spaces_is_cut_by_character():
    assert opening("潮汐由月球 pulls water", 6) == "潮汐由月球 pulls"
    made = cut_pseudo_queries(
        CORPUS.documents, PseudoQuerySettings(per_document=2, span_words=3), 0
    )
    assert [len(text) for text, document in made if document == "7"] == [3, 3]


def test_a_doc2query_model_writes_them_and_follows_the_seed(tmp_path):
    config = T5Config(
        vocab_size=259, d_model=16, d_ff=16, d_kv=8, num_layers=1, decoder_start_token_id=0
    )
    T5ForConditionalGeneration(config).save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    settings = PseudoQuerySettings(model=str(tmp_path), per_document=3)
    made, again, other = (
        list(doc2query(CORPUS.documents, settings, seed, "cpu", tmp_path / pieces))
        for seed, pieces in [(0, "first"), (0, "second"), (1, "first")]
    )
    assert [document for _, document in made] == ["a"] * 3 + ["7"] * 3
    assert made == again != other
    assert not any(text in CORPUS.documents[document] for text, document in made)


def test_stored_examples_are_read_in_any_order(tmp_path):
    examples = [("潮汐\u2028", "7"), ("two\r\nlines", "a"), ("why", "7")]
    StoredExamples.write(tmp_path / "made.jsonl", iter(examples))
    stored = StoredExamples(tmp_path / "made.jsonl")
    assert list(stored) == examples == [stored[2 - at] for at in range(len(stored))][::-1]


def test_a_file_gives_them(tmp_path):
    path = write_records(tmp_path / "made.jsonl", [{"_id": 7, "queries": ["why ", "how"]}])
    assert read_pseudo_queries(str(path), CORPUS) == [("why", "7"), ("how", "7")]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"_id": "b", "queries": ["why"]}, "line 1: unknown document 'b'"),
        ({"_id": "a", "queries": "why"}, 'line 1: "queries" is .* list'),
        ({"_id": "a", "queries": [None]}, "line 1: None is not a query"),
        ({"_id": "a", "queries": []}, "holds no queries"),
    ],
)
def test_a_bad_file_is_named(tmp_path, record, message):
    with pytest.raises(UserError, match=message):
        read_pseudo_queries(str(write_records(tmp_path / "made.jsonl", [record])), CORPUS)


def test_the_line_of_an_empty_document_is_left_out_with_it(tmp_path):
    corpus = Corpus()
    corpus.add_document("full", "Bees hum.", "line 1")
    corpus.add_document("blank", " ", "line 2")
    records = [{"_id": "blank", "queries": [""]}, {"_id": "full", "queries": ["who hums"]}]
    path = write_records(tmp_path / "made.jsonl", records)
    assert read_pseudo_queries(str(path), corpus) == [("who hums", "full")]


def test_a_runs_own_file_gives_them_by_document(tmp_path):
    StoredExamples.write(tmp_path / "made.jsonl", [("why", "7"), ("how", "a#p2")])
    assert read_pseudo_queries(str(tmp_path / "made.jsonl"), CORPUS) == [("why", "7"), ("how", "a")]
