from speakgr.experiment.built_in import BUILT_IN
from speakgr.experiment.chat import Chat
from trainings import CLASSES


def test_each_name_means_the_classes_that_are_tested_under_it():
    assert CLASSES | {"chat": [Chat]} == BUILT_IN
