from collections import Counter

import pytest

from speakgr.data.readers.corpus import Corpus
from speakgr.data.splits import Splits
from speakgr.data.stages import Batches, Stage, stage_examples, stage_steps
from speakgr.errors import UserError
from speakgr.settings import TrainSettings

CORPUS = Corpus(
    documents={"x": "one two three", "y": "four five six"},
    queries={"q": "Train me", "t": "Who won?"},
    judgments={"q": {"x": 0, "y": 1}, "t": {"x": 1}},
)


def test_the_three_stages_and_no_held_out_query():
    pseudo = [("who won", "x"), ("two three", "x")]
    stages = stage_examples(CORPUS, Splits(["q"], [], ["t"]), pseudo, document_words=2)
    assert [[stage.examples[at] for at in stage.kept] for stage in stages] == [
        [("one two", "x"), ("four five", "y")],
        [("two three", "x")],
        [("Train me", "y")],
    ]


@pytest.mark.parametrize(
    ("sizes", "settings", "steps"),
    [
        ([240, 3360, 720], {}, [5, 70, 21]),
        ([24, 336, 160], {"passes": (1, 1, 1.5)}, [2, 28, 20]),  # 25 steps, stretched to 50
        ([5, 5, 0], {"steps": (2, 3, 4)}, [2, 3, 0]),
    ],
)
def test_steps_follow_the_corpus(sizes, settings, steps):
    assert stage_steps(sizes, TrainSettings(**settings)) == steps


def test_a_plan_without_steps_is_refused():
    with pytest.raises(UserError, match="no step to take"):
        stage_steps([5, 5, 0], TrainSettings(steps=(0, 0, 4)))


def test_batches_are_full_even_and_seeded():
    examples = [[("a", "x")], [(str(number), "y") for number in range(6)], []]
    stages = [Stage(some, range(len(some))) for some in examples]
    settings = TrainSettings(batch_size=4, steps=(1, 3, 5))
    batches, again, other = (list(Batches(stages, "xy", settings, seed)) for seed in (0, 0, 1))
    assert [batch.stage for batch in batches] == ["documents"] + ["pseudo_queries"] * 3
    assert [batch.documents for batch in batches] == [[0] * 4] + [[1] * 4] * 3
    assert set(Counter(query for batch in batches[1:] for query in batch.queries).values()) == {2}
    assert batches == again != other
