"""The retriever of a trained run, and the manual's scoring with it."""

import pytest

from speakgr.decoding import build_trie
from speakgr.errors import UserError
from speakgr.serving import load_retriever, load_run
from support import plain_sid_score
from trainings import from_manual

QUERY = "Why do bees dance?"


@pytest.mark.parametrize("fixture", ["smoke_run", "notes_run"])
def test_the_loaded_retriever_finds_what_the_runs_search_finds(fixture, request):
    folder = request.getfixturevalue(fixture)
    retriever = load_retriever(folder, device="cpu")
    [hits] = retriever.search([QUERY], build_trie(retriever.sids), beams=10)
    [row], score = hits[0]
    best = load_run(folder, device="cpu", guided=False).search(QUERY)[0]
    assert (retriever.documents[row], score) == (best.id, pytest.approx(best.score, abs=1e-5))


def test_the_manuals_scoring_gives_each_codes_log_probability(smoke_run):
    retriever = load_retriever(smoke_run, "sft", "cpu")
    scores = from_manual("code_scores")(retriever, QUERY)
    expected = [plain_sid_score(retriever, QUERY, sid).item() for sid in retriever.sids.tolist()]
    assert scores.sum(1).tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("method", ["bm25", "base", "untrained", "spekgr"])
def test_a_row_without_a_trained_model_is_refused(smoke_run, method):
    with pytest.raises(UserError, match=f"no trained '{method}'"):
        load_retriever(smoke_run, method)
