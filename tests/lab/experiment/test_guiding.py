"""The choice of the guided search's weight."""

import pytest

from speakgr.config import load_config
from speakgr.experiment.guiding import choose_weight
from speakgr.experiment.tasks import Task
from speakgr.runs.search import Candidates, Match
from speakgr.stored import read_stored

# The right document's lead in BM25 and in log p(SID), over the only other candidate.
EASY = (1.0, 1.0)
NEEDS_THE_MODEL = (-0.5, 1.0)  # it comes first only with a weight above 0.5
NEEDS_BM25 = (0.05, -1.0)  # and this only with one below 0.05


def chosen(folder, validation, test=EASY):
    """The first validation queries have these leads, and the rest are easy."""
    collection = read_stored(folder)
    splits = collection.scored
    leads = dict.fromkeys(splits.validation, EASY) | dict.fromkeys(splits.test, test)
    leads |= dict(zip(splits.validation, validation, strict=False))
    candidates = []
    for query in splits.held_out:
        words, log_probability = leads[query]
        [right] = collection.corpus.relevant(query)
        beams = [Match(0, "wrong", -2.0), Match(1, right, -2.0 + log_probability)]
        candidates.append(Candidates(beams, beams, [], {0: 1.0, 1: 1.0 + words}))
    return choose_weight(Task(load_config("smoke"), collection), candidates)


@pytest.mark.parametrize(
    ("validation", "weight"),
    [
        ([NEEDS_THE_MODEL] * 4, 1.0),
        ([NEEDS_BM25] * 4, 0.01),
        ([], 0.1),
        ([NEEDS_THE_MODEL], 0.1),  # one question's gain is exactly its standard error
    ],
)
def test_the_weight_leaves_its_default_for_a_clear_gain_on_validation(
    smoke_run, validation, weight
):
    assert chosen(smoke_run, validation) == weight


def test_neither_test_queries_nor_held_out_sentences_choose_it(smoke_run, notes_run):
    assert chosen(smoke_run, [], test=NEEDS_THE_MODEL) == 0.1
    assert len(read_stored(notes_run).scored.validation) > 1
    assert chosen(notes_run, [NEEDS_THE_MODEL] * 100) == 0.1
