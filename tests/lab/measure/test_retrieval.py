import math

import ir_measures
import pytest
import torch

from speakgr.measure.intervals import bootstrap, mean_interval
from speakgr.measure.rankers import dense_search
from speakgr.measure.retrieval import score_queries, trec_qrels, trec_run


def test_measures_worked_by_hand():
    judgments = {"two": {"a": 1, "b": 1, "c": 0}, "late": {"k": 1}, "none": {"a": 1}}
    rankings = {"two": ["a", "c"], "late": list("abcdefghijk"), "none": []}
    assert score_queries(rankings, judgments, ["two", "late", "none"]) == {
        "recall@1": [0.5, 0, 0],
        "recall@10": [0.5, 0, 0],
        "mrr@10": [1, 0, 0],
        "ndcg@10": [pytest.approx(1 / (1 + 1 / math.log2(3))), 0, 0],
    }


@pytest.mark.parametrize("ids", [("a", "b", "c"), ("c", "b", "a"), ("a b", "a\tc", "a")])
def test_the_last_of_three_tied_documents_has_mrr_one_third(ids):
    rankings = {"q": list(ids)}  # of one SID, and so of one score
    judgments = {"q": {ids[2]: 1}}
    assert score_queries(rankings, judgments, ["q"])["mrr@10"] == pytest.approx([1 / 3])

    run = ir_measures.read_trec_run(trec_run(rankings, ["q"], "sft"))
    qrels = ir_measures.read_trec_qrels(trec_qrels(judgments, ["q"]))
    assert ir_measures.RR.calc_aggregate(qrels, run) == pytest.approx(1 / 3)


def test_dense_search_ranks_a_document_by_its_best_passage():
    query = torch.tensor([[0.5, 0.1, 0.6, 0.4, 0.4]])
    assert dense_search(torch.eye(5), "abbcc", query, 10) == [["b", "a", "c"]]


def test_the_interval_of_a_share_is_near_the_normal_one():
    margin = 1.96 * math.sqrt(0.7 * 0.3 / 400)
    interval = mean_interval([1.0] * 280 + [0.0] * 120)
    assert interval == pytest.approx([0.7 - margin, 0.7 + margin], abs=0.005)


def test_pairs_are_resampled_together():
    values = torch.rand(50).tolist()
    shifted = [value + 0.1 for value in values]
    assert bootstrap(lambda a, b: a - b, shifted, values) == pytest.approx([0.1, 0.1])
