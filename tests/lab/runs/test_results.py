import pytest

from speakgr.runs.results import compare
from speakgr.tables import RETRIEVAL, markdown, results_table


def test_a_comparison_worked_by_hand():
    ours = {"mrr@10": [0.5, 0.25], "fkl": [0.1, 0.3]}
    found = compare(ours, other={"mrr@10": [1.0, 0.5], "fkl": [1.0, 1.0]})
    intervals = found.pop("intervals")
    assert found == pytest.approx(
        {"mrr@10_difference": -0.375, "mrr@10_ratio": 0.5, "fkl_reduction": 0.8}
    )
    assert intervals["mrr@10_ratio"] == [0.5, 0.5]
    assert intervals["fkl_reduction"] == pytest.approx([0.7, 0.9])


def test_a_ratio_to_zero_is_left_out():
    found = compare({"mrr@10": [1.0], "fkl": [0.1]}, other={"mrr@10": [0.0], "fkl": [0.2]})
    assert "mrr@10_ratio" not in found and found["mrr@10_difference"] == 1


def test_a_table_shows_intervals_and_skips_rows_without_figures():
    rows = [
        {"method": "base", "recall@1": None},
        {"method": "sft", "recall@1": 0.5, "intervals": {"recall@1": [0.25, 0.75]}},
    ]
    assert markdown(results_table(rows, RETRIEVAL, intervals=True)).splitlines()[2:] == [
        "| sft    | 0.500 [0.250, 0.750] | –         | –      |"
    ]
