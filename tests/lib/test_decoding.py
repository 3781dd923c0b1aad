import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from speakgr.decoding import beam_search, build_trie

CODES, QUERIES = 6, 2
sid_tables = st.integers(1, 4).flatmap(
    lambda levels: st.lists(
        st.tuples(*[st.integers(0, CODES - 1)] * levels), min_size=1, max_size=25
    )
)


def log_probs(query, prefix):
    """A made-up model: its own random distribution after each prefix."""
    generator = torch.Generator().manual_seed(hash((query, *prefix)))
    return torch.randn(CODES, generator=generator).log_softmax(0)


def score(query, sid):
    return sum(log_probs(query, sid[:level])[code].item() for level, code in enumerate(sid))


def search(sids, beams, model=log_probs):
    """For each query, the SIDs found and their scores."""
    rows = [(query, ()) for query in range(QUERIES)]

    def step(level, parents, codes):
        pairs = zip(parents.tolist(), codes.tolist(), strict=True)
        rows[:] = [(rows[parent][0], (*rows[parent][1], code)) for parent, code in pairs]
        assert all(len(prefix) == level for _, prefix in rows)
        return torch.stack([model(*row) for row in rows])

    trie = build_trie(torch.tensor(sids))
    leaves, scores = beam_search(torch.stack([model(*row) for row in rows]), step, trie, beams)
    return [[sids[trie.bucket(leaf)[0]] for leaf in row] for row in leaves.tolist()], scores


@given(sid_tables)
def test_enough_beams_give_the_ranking_of_scoring_every_sid(sids):
    found, scores = search(sids, beams=len(sids))
    for query in range(QUERIES):
        expected = sorted(set(sids), key=lambda sid: -score(query, sid))
        assert found[query] == expected
        assert scores[query].tolist() == pytest.approx(
            [score(query, s) for s in expected], abs=1e-5
        )


@given(sid_tables, st.integers(1, 4))
def test_few_beams_match_a_beam_search_on_lists(sids, beams):
    found, _ = search(sids, beams)
    for query in range(QUERIES):
        kept = [()]
        for level in range(len(sids[0])):
            longer = {sid[: level + 1] for sid in sids if sid[:level] in kept}
            kept = sorted(longer, key=lambda prefix: -score(query, prefix))[:beams]
        assert found[query] == kept


def test_three_documents_and_ten_beams_give_three_results():
    sids = [(0, 1), (0, 2), (3, 1)]
    assert [sorted(row) for row in search(sids, beams=10)[0]] == [sids, sids]


def test_a_path_is_never_spliced_from_two_sids():
    def loves_0_5_2(query, prefix):
        return (20.0 * (torch.arange(CODES) == (0, 5, 2)[len(prefix)])).log_softmax(0)

    found, scores = search([(0, 5, 1), (1, 5, 2)], beams=10, model=loves_0_5_2)
    assert sorted(found[0]) == [(0, 5, 1), (1, 5, 2)]
    assert scores[0].tolist() == pytest.approx([-20, -20], abs=1e-4)  # masked, not renormalised


def test_a_sid_of_probability_zero_is_still_listed_once():
    def certain_of_0(query, prefix):
        return (torch.arange(CODES) == 0).float().log()

    sids = [(0, 0), (1, 1), (1, 2), (1, 3)]
    assert sorted(search(sids, beams=10, model=certain_of_0)[0][0]) == sids


def test_documents_that_share_a_sid_share_a_leaf():
    trie = build_trie(torch.tensor([[1, 0], [0, 3], [1, 0]]))
    assert [trie.bucket(0), trie.bucket(1)] == [[1], [0, 2]]
