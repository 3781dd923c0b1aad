import pytest

from speakgr.measure.answers import exact_match, f1


@pytest.mark.parametrize(
    ("given", "answers", "match", "score"),
    [
        ("The Royal  Jelly.", ["honey", "royal jelly"], 1, 1),
        ("it is fed royal jelly", ["royal jelly"], 0, 4 / 7),  # precision 2/5, recall 1
        ("jelly jelly jelly", ["royal jelly"], 0, 2 / 5),
        ("112", ["12"], 0, 0),
        ("", ["bees"], 0, 0),
        ("月球引力", ["月球"], 0, 2 / 3),
    ],
)
def test_scores_worked_by_hand(given, answers, match, score):
    assert (exact_match(given, answers), f1(given, answers)) == (match, pytest.approx(score))
