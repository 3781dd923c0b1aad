from itertools import islice

import pytest

from speakgr.config import load_config
from speakgr.data.prompts import build_pool, passage_prompts
from speakgr.data.prose import load_prose
from speakgr.errors import UserError
from speakgr.utils.prompts import Question, answer_prompt, reading_turn
from support import write_records

FIRST = " = Ash = \n \n Ash is a tree . It burns well . \n = n times two = \n More on ash . \n \n"
SECOND = " = Oak = \n \n = = Bark = = \n \n Oak bark is rough . \n"


def prose(**language):
    config = load_config("smoke", {"language": {"tuning_articles": 1} | language})
    return load_prose(config.language_text, config.language)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "valid.txt").write_text(FIRST + SECOND)
    (tmp_path / "test.txt").write_text("Elm.")
    return str(tmp_path)


def test_whole_articles_are_kept_for_tuning(folder):
    found = prose(text=folder)
    assert (found.prompts, found.tuning, found.test) == (FIRST, SECOND, "Elm.")
    with pytest.raises(UserError, match="has 2 articles"):
        prose(text=folder, tuning_articles=2)


def test_other_text_may_be_json_lines(tmp_path):
    records = [{"text": "One."}, {"context": "Two and", "continuation": "three"}]
    path = write_records(tmp_path / "other.jsonl", records)
    assert prose(other_text=str(path)).other == "One.\n\nTwo and three"


def test_the_pool_alternates_prefixes_with_instructions():
    pool = build_pool(FIRST, ["A passage {0}."], ["A question?"], size=200, words=3, seed=0)
    assert {prompt.text for prompt in pool[::2]} == {"Ash is a", "It burns well", "More on ash"}
    assert [prompt.chat for prompt in pool] == [False, True] * 100
    kinds = {("A passage {0}." in p.text, "A question?" in p.text) for p in pool[1::2]}
    assert kinds == {(True, False), (False, True)}


def test_passage_prompts_take_turns_and_pair_a_question_with_its_own_passage():
    prompts = passage_prompts(SECOND, ["Bees hum.", "Tides turn."], [Question("What?", 1)], seed=0)
    assert [(prompt.text, prompt.chat) for prompt in islice(prompts, 3)] == [
        ("Oak bark is rough .", False),
        (answer_prompt("What?", "Tides turn."), False),
        (reading_turn("What?", "Tides turn."), True),
    ]


@pytest.mark.parametrize("name", ["{}.txt", "wiki.{}.raw", "wiki.{}.tokens"])
def test_a_copy_of_wikitext_is_read_under_its_own_file_names_too(name, tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKGR_DATA", str(tmp_path))
    (copy := tmp_path / "wikitext-2-raw").mkdir()
    (copy / name.format("valid")).write_text(FIRST + SECOND)
    (copy / name.format("test")).write_text("Elm.")
    config = load_config("laptop", {"data.source": "xquad", "language.tuning_articles": 1})
    found = load_prose(config.language_text, config.language)
    assert (found.prompts, found.tuning, found.test) == (FIRST, SECOND, "Elm.")
