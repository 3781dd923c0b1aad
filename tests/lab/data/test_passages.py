from itertools import pairwise
from unittest.mock import Mock

from hypothesis import given
from hypothesis import strategies as st

from speakgr.config import load_config
from speakgr.data import passages
from speakgr.data.collection import collect
from speakgr.data.passages import best_passages, cut_passages
from speakgr.data.readers.corpus import Corpus


@given(st.integers(1, 200), st.integers(1, 40), st.sampled_from([0, 0.2, 0.5]))
def test_passages_cover_their_document_and_overlap_as_asked(length, words, overlap):
    corpus = Corpus({"a": " ".join(map(str, range(length)))})
    parts = [[*map(int, p.text(corpus).split())] for p in cut_passages(corpus, words, overlap)]
    assert (parts[0][0], parts[-1][-1]) == (0, length - 1)
    assert all(0 < len(part) <= words for part in parts)
    assert all(
        first[-1] + 1 - second[0] == int(words * overlap) for first, second in pairwise(parts)
    )
    assert len(parts) == 1 or length > words


def test_a_passage_keeps_its_title_and_never_takes_a_documents_id():
    corpus = Corpus(
        {"a": "# 潮 汐由月球引", "a#p2": "Short."}, titles={"a": "潮", "a#p2": "Unused"}
    )
    found = {p.id: (p.document, p.text(corpus)) for p in cut_passages(corpus, 4, 0.25)}
    assert found == {
        "a": ("a", "# 潮 汐由"),
        "a#p2'": ("a", "潮: 由月球引"),
        "a#p2": ("a#p2", "Short."),
    }


def test_a_query_goes_to_the_passage_with_its_answer_or_else_with_its_rarer_words():
    texts = ["the bees do hum", "the bees do dance", "a queen lays eggs"]
    answers = [[], ["eggs"], ["wasps"], ["ee"]]
    assert best_passages(texts, [("Do the bees dance?", own) for own in answers]) == [1, 2, 1, 1]
    assert best_passages(texts, [("the bees, or a queen?", []), ("why", [])]) == [2, 0]


def test_a_long_document_is_read_once_for_all_its_queries(monkeypatch):
    words = [f"w{n}" for n in range(400)]
    corpus = Corpus({"a": " ".join(words), "b": "Short."})
    for n in range(0, 400, 10):
        corpus.queries[f"q{n}"], corpus.judgments[f"q{n}"] = words[n], {"b": 0, "a": 2}
    collection, term = collected(corpus, passage_words=10, passage_overlap=0), passages.TERM
    monkeypatch.setattr(passages, "TERM", spy := Mock(wraps=term))
    judged = collection.by_passage.judgments
    assert list(judged.values())[1:] == [{"b": 0, f"a#p{n}": 2} for n in range(2, 41)]
    assert spy.findall.call_count == 40 + 40


def collected(corpus, **data):
    config = load_config("laptop", {"data": data})
    return collect(corpus, corpus, config.data, config.pseudo_queries, config.sids)


def test_queries_too_few_to_hold_out_all_train():
    corpus = Corpus({"a": "Bees hum all day."}, {"q": "Who hums?"}, {"q": {"a": 1}})
    splits = collected(corpus).splits
    assert (splits.train, splits.test) == (["q"], [])
