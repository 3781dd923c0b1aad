from dataclasses import replace

from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.sources import load_corpus
from speakgr.data.splits import split_queries


def corpus_with(questions_per_document, **given_splits):
    corpus = Corpus(given_splits=given_splits)
    for document, count in enumerate(questions_per_document):
        corpus.documents[f"d{document}"] = "text"
        for _ in range(count):
            query = str(len(corpus.queries))
            corpus.queries[query] = f"question {query}"
            corpus.judgments[query] = {f"d{document}": 1}
    return corpus


def test_every_document_keeps_a_question_for_training():
    corpus = corpus_with([0, 1, 2, 3, 5])
    splits = split_queries(corpus, seed=0)
    documents = {name: [corpus.relevant(q)[0] for q in ids] for name, ids in vars(splits).items()}
    assert documents == {
        "test": ["d2", "d3", "d4"],
        "validation": ["d3", "d4"],
        "train": ["d1", "d2", "d3", "d4", "d4", "d4"],
    }
    assert sorted(splits.train + splits.held_out) == sorted(corpus.queries)


def test_the_seed_decides_and_a_part_is_split_as_the_whole():
    corpus = load_corpus("sample")
    whole = split_queries(corpus, seed=0)
    assert split_queries(corpus.first(8), seed=0).test == whole.test[:8]
    assert split_queries(corpus, seed=1).test != whole.test


def test_a_repeat_of_a_held_out_question_is_left_out_and_reported(caplog):
    corpus = corpus_with([4], train=["0", "1"], validation=["2"], test=["3"])
    corpus.queries.update({"0": "WHO  won", "3": "Who won?"})
    assert split_queries(corpus, seed=0).train == ["1"]
    assert (
        "1 training queries that repeat a held-out one, the first at the query '0'" in caplog.text
    )

    caplog.clear()
    assert split_queries(replace(corpus, in_paragraphs=True), seed=0).train == ["1"]
    assert not caplog.text  # nobody can mend a published dataset


def test_published_splits_are_kept_and_validation_comes_out_of_training():
    ids = [str(number) for number in range(22)]
    splits = split_queries(corpus_with([22], train=ids[:20], test=ids[20:]), seed=0)
    assert (len(splits.train), len(splits.validation), sorted(splits.test)) == (18, 2, ids[20:])


def test_dev_is_the_test_split_where_there_is_no_other():
    splits = split_queries(corpus_with([2], train=["0"], validation=["1"]), seed=0)
    assert (splits.train, splits.validation, splits.test) == (["0"], [], ["1"])


def test_with_one_query_a_document_a_tenth_is_held_out_twice():
    splits = split_queries(corpus_with([1] * 20), seed=0)
    assert (len(splits.train), len(splits.validation), len(splits.test)) == (16, 2, 2)


def test_a_judged_query_that_is_in_no_split_trains():
    assert split_queries(corpus_with([2], test=["0"]), seed=0).train == ["1"]
