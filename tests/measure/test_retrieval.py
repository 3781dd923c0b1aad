import math

import ir_measures
import pytest
import torch

from speakgr.decoding import build_trie
from speakgr.measure.intervals import bootstrap, mean_interval
from speakgr.measure.rankers import rank_bm25, rank_dense, rank_hits, rerank_hits, search_documents
from speakgr.measure.retrieval import score_queries, trec_qrels, trec_run
from support import make_pair


def test_measures_worked_by_hand():
    judgments = {"two": {"a": 1, "b": 1, "c": 0}, "late": {"k": 1}, "none": {"a": 1}}
    rankings = {"two": ["a", "c"], "late": list("abcdefghijk"), "none": []}
    assert score_queries(rankings, judgments, ["two", "late", "none"]) == {
        "recall@1": [0.5, 0, 0],
        "recall@10": [0.5, 0, 0],
        "mrr@10": [1, 0, 0],
    }


@pytest.mark.parametrize("ids", [("a", "b", "c"), ("c", "b", "a"), ("a b", "a\tc", "a")])
def test_the_last_of_three_tied_documents_has_mrr_one_third(ids):
    [ranking] = rank_hits([[([0, 1, 2], -0.5)]], ids)  # one SID, and so one score
    rankings, judgments = {"q": ranking}, {"q": {ids[2]: 1}}
    assert score_queries(rankings, judgments, ["q"])["mrr@10"] == pytest.approx([1 / 3])

    run = ir_measures.read_trec_run(trec_run(rankings, ["q"], "sft"))
    qrels = ir_measures.read_trec_qrels(trec_qrels(judgments, ["q"]))
    assert ir_measures.RR.calc_aggregate(qrels, run) == pytest.approx(1 / 3)


def test_the_reranker_orders_within_buckets_only():
    documents, queries = torch.tensor([[0.1], [0.5], [0.9]]), torch.tensor([[1.0]])
    hits = rerank_hits([[([0, 1], -1.0), ([2], -2.0)]], documents, queries)
    assert hits == [[([1, 0], -1.0), ([2], -2.0)]]


def test_bm25_returns_only_documents_that_match():
    documents = {"a": "bees dance", "b": "tides turn", "c": "bees sting and bees buzz"}
    found = rank_bm25(documents, ["bees", "tides?", "volcano", "the"])
    assert found == [["c", "a"], ["b"], [], []]
    assert rank_bm25({"a": "x", "b": "y"}, ["x"]) == [[]]


def test_dense_search_ranks_a_document_by_its_best_passage():
    query = torch.tensor([[0.5, 0.1, 0.6, 0.4, 0.4]])
    assert rank_dense(torch.eye(5), "abbcc", query) == [["b", "a", "c"]]


def test_a_search_widens_until_it_has_enough_documents():
    _, retriever = make_pair()
    trie = build_trie(torch.cartesian_prod(*[torch.arange(4)] * 3))
    [every] = retriever.search(["Bees?"], trie, beams=64)
    owners = ["long"] * 64
    owners[every[40][0][0]], owners[every[63][0][0]] = "late", "last"
    hits = search_documents(retriever, ["Bees?"], trie, owners, beams=2, batch_size=4, depth=3)
    assert rank_hits(hits, owners) == [["long", "late", "last"]]


def test_the_interval_of_a_share_is_near_the_normal_one():
    margin = 1.96 * math.sqrt(0.7 * 0.3 / 400)
    interval = mean_interval([1.0] * 280 + [0.0] * 120)
    assert interval == pytest.approx([0.7 - margin, 0.7 + margin], abs=0.005)


def test_pairs_are_resampled_together():
    values = torch.rand(50).tolist()
    shifted = [value + 0.1 for value in values]
    assert bootstrap(lambda a, b: a - b, shifted, values) == pytest.approx([0.1, 0.1])
