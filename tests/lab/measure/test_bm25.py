import math
import random

import pytest

from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.measure.bm25 import Bm25, is_english

ENGLISH = ["The bees were dancing on it.", "Why does the tide turn?", "A bee has a sting."]
OTHER_LANGUAGES = {
    "German": ["Was will die Biene am Haus?", "Die Häuser stehen so nah an der See."],
    "Dutch": ["De bij is in de tuin, over het hek.", "Het huis was oud en had een rood dak."],
    "Spanish": ["No me gustan las abejas.", "La marea sube dos veces, y no baja."],
    "Chinese": ["小猫在河边用iPhone钓鱼。", "边河很长"],
    "Russian": ["Пчёлы танцуют в улье.", "Прилив бывает дважды в день."],
}


def rank(texts, query, language="auto"):
    return [row for row, _ in Bm25(texts, language).best(query, 10)]


def test_a_score_is_lucenes_formula_on_the_stems():
    # The terms are: bee danc | tide turn | bee sting bee buzz.
    index = Bm25(["bees dance", "tides turn", "a bee stings and bees buzz"], "english")
    rarity = math.log(1 + (3 - 2 + 0.5) / (2 + 0.5))

    def saturated(count, length):
        return count / (count + 1.5 * (0.25 + 0.75 * length / (8 / 3)))

    expected = [rarity * saturated(1, 2), 0, rarity * saturated(2, 4)]
    assert index.scores("Which bee?").tolist() == pytest.approx(expected)


def test_only_texts_that_match_are_returned():
    assert rank(ENGLISH, "turning") == [1]
    assert rank(ENGLISH, "volcano") == rank(ENGLISH, "why were the") == rank(ENGLISH, "?") == []
    assert rank(["x", "y"], "x") == rank([], "bees") == []


def test_without_a_language_nothing_is_stemmed_and_the_stop_list_is_short():
    assert rank(ENGLISH, "bees", None) == [0]
    assert rank(ENGLISH, "why", None) == [1]
    assert rank(ENGLISH, "the", None) == []


def test_the_best_are_those_of_a_full_sort_and_ties_keep_their_order():
    rng = random.Random(0)
    texts = [" ".join(rng.choices(["bee", "tide", "moon", "wren"], k=3)) for _ in range(60)]
    index = Bm25(texts, "english")
    scores = index.scores("moon bee").tolist()
    matching = sorted((row for row in range(60) if scores[row]), key=lambda row: -scores[row])
    for count in (1, 7, 100):
        assert index.best("moon bee", count) == [(row, scores[row]) for row in matching[:count]]


@pytest.mark.parametrize("texts", OTHER_LANGUAGES.values(), ids=OTHER_LANGUAGES)
def test_by_default_another_language_is_not_read_as_english(texts):
    assert is_english(ENGLISH) and not is_english(texts)
    for query in texts:
        assert Bm25(texts, "auto").best(query, 2) == Bm25(texts, None).best(query, 2)


def test_a_named_language_has_its_own_stems_and_stop_words():
    texts = OTHER_LANGUAGES["German"]
    assert sorted(rank(texts, "Häuser", "german")) == [0, 1] and rank(texts, "Häuser") == [1]
    assert rank(texts, "die", "german") == [] and rank(texts, "die")
    assert rank(["talossa", "järvi"], "talo", "finnish") == [0]  # which has no stop list


def test_a_language_without_a_stemmer_is_refused():
    with pytest.raises(UserError, match=r"search\.language is 'klingon'.*german"):
        load_config(overrides={"search.language": "klingon"})


@pytest.mark.parametrize("language", ["auto", "english", None])
def test_words_are_found_in_scripts_without_spaces_or_with_vowel_signs(language):
    texts = [*OTHER_LANGUAGES["Chinese"], "แมวกินปลา", "पानी ठंडा है"]
    queries = ["河边有谁？", "猫", "iphone", "ใครกินปลา", "पानी"]
    assert [rank(texts, query, language) for query in queries] == [[0, 1], [0], [0], [2], [3]]
