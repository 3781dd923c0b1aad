import io
import json
import math
import shutil
from functools import partial

import numpy as np
import pytest

from speakgr.adding import add_documents
from speakgr.cli import main
from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.measure.rereading import reread
from speakgr.runs.search import Candidates, Match
from speakgr.serving import chatting, load_chat
from speakgr.stored import read_stored, remove_documents
from speakgr.utils.prompts import bundled_turns
from speakgr.utils.templates import encode_text

QUESTION = "When is the chimney swept?"


@pytest.fixture
def chat(chat_run, monkeypatch):
    """It searches on a question mark, cites anything and says "Fine." to each of its `prompts`."""
    chat = load_chat(chat_run, device="cpu")
    decode, chat.prompts, chat.threshold = chat._template.tokenizer.decode, [], -math.inf

    def stream(model, tokenizer, prompt, max_tokens):
        chat.prompts.append(decode(prompt))
        return iter(["Fi", "ne."])

    def asks(model, prompts):
        return [decode(prompts[0]).endswith("?<|end|><|assistant|>")]

    monkeypatch.setattr(chatting, "stream", stream)
    monkeypatch.setattr(chatting, "would_search", asks)
    return chat


def gains(chat, question):
    """Of the best five passages, by their texts."""
    retriever, texts = chat._retriever, chat._search.texts
    [found] = chat._search.passages(retriever, [question], depth=1, weight=chat.weight)
    passages = {texts[match.row]: texts[match.row] for match in found[:5]}
    return reread(retriever.model, retriever.template.tokenizer, [question], [passages])[0]


def best_gain(chat, question):
    return max(gains(chat, question).values())


def test_it_reads_the_passage_that_rereading_prefers_and_remembers_only_what_was_said(chat):
    pieces = []
    assert chat.say("hello", pieces.append) == chatting.Reply("Fine.", False, [])
    reply = chat.say(QUESTION)
    assert pieces == ["Fi", "ne."] and reply.sources[0].passage == next(iter(gains(chat, QUESTION)))
    chat.say("thanks")
    assert reply.sources[0].passage in chat.prompts[1] and "hello" in chat.prompts[1]
    assert chat.prompts[2] == "".join(
        f"<|user|>{turn}<|end|><|assistant|>Fine.<|end|>" for turn in ("hello", QUESTION, "thanks")
    ).removesuffix("Fine.<|end|>")


@pytest.mark.parametrize("weight", [0.1, None])
def test_below_the_threshold_it_cites_nothing(chat, weight):
    chat.weight = weight
    gain = best_gain(chat, QUESTION)
    chat.threshold = gain + 1e-3
    assert chat.say(QUESTION) == chatting.Reply(chatting.NOT_FOUND, True, [])
    chat.reset()
    chat.threshold = gain - 1e-3
    assert chat.say(QUESTION).sources


def test_it_rereads_what_bm25_finds_unless_it_is_unguided(chat_run):
    guided, alone = (load_chat(chat_run, device="cpu", guided=flag) for flag in (None, False))
    assert "chimney" in next(iter(guided.search(QUESTION))).passage
    assert gains(guided, QUESTION).keys() != gains(alone, QUESTION).keys()


def test_a_follow_up_keeps_a_source_of_which_the_model_is_sure(chat, monkeypatch):
    [source], asked = chat.say(QUESTION).sources, []
    chat.threshold = math.inf

    row = chat._search.texts.index(source.passage)
    other = Match(row - 1, chat._search.collection.owners[row - 1], -9.0)  # which BM25 prefers

    def candidates(retriever, queries, depth, score):
        asked.append(list(queries[0].earlier))
        beams = [Match(row, source.id, score)]
        return [Candidates(beams, beams, [other], {row: 0.0, other.row: 50.0})]

    for score, sources in [(-0.1, [row]), (-0.1, [row]), (-2.0, [])]:
        monkeypatch.setattr(chat._search, "candidates", partial(candidates, score=score))
        cited = chat.say("and why?").sources
        assert [chat._search.texts.index(one.passage) for one in cited] == sources
    assert asked == [[QUESTION, "Fine."]] * 3


def test_the_oldest_turns_go_when_the_context_is_full_and_too_long_a_turn_is_refused(chat):
    chat._retriever.model.lm.config.max_position_embeddings = 160
    for word in "abc":
        chat.say(word * 40)
    assert "a" * 40 not in chat.prompts[-1] and "b" * 40 in chat.prompts[-1]
    with pytest.raises(UserError, match="takes 203 tokens; the model has room for 120"):
        chat.say("d" * 200)
    assert chat.say(QUESTION).sources and len(chat.turns) == 8
    assert len(chat._template.tokenizer.encode(chat.prompts[-1])) <= 120


def test_a_huge_turn_or_a_long_conversation_is_not_encoded_again_and_again(chat, monkeypatch):
    read = []

    def counting(tokenizer, text):
        read.append(len(text))
        return encode_text(tokenizer, text)

    monkeypatch.setattr("speakgr.runs.conversing.encode_text", counting)
    with pytest.raises(UserError, match="takes more than"):
        chat.say("word " * 2_000_000)
    assert sum(read) < 100_000
    read.clear()
    chat.turns = ["hi", "ho"] * 100
    chat.say("hello")
    assert chat.prompts[-1].count("ho") == 100 and len(read) < 3 * len(chat.turns)


def test_without_questions_the_threshold_lets_a_tenth_of_the_strays_through(chat_run):
    chat = load_chat(chat_run)
    found = [best_gain(chat, question) for question in bundled_turns("questions")]
    assert chat.threshold == pytest.approx(np.quantile(found, 0.9), abs=1e-4)


def test_with_questions_it_turns_away_a_twentieth_of_those_for_validation(tmp_path):
    run(
        load_config("smoke", {"data.max_documents": 20, "train.steps": [1, 1, 1]}),
        tmp_path,
        ["chat"],
    )
    chat, collection = load_chat(tmp_path), read_stored(tmp_path)
    found = [best_gain(chat, collection.corpus.queries[q]) for q in collection.splits.validation]
    assert chat.threshold == pytest.approx(np.quantile(found, 0.05), abs=1e-4)


def test_documents_can_be_added_and_removed(chat_run, tmp_path, monkeypatch):
    (tmp_path / "new").mkdir()
    (tmp_path / "new/shed.md").write_text("The shed is locked at dusk.", encoding="utf-8")
    add_documents(chat_run, tmp_path / "new", tmp_path / "run", "chat", {"train.min_steps": 2})
    chat = load_chat(tmp_path / "run")
    monkeypatch.setattr(chatting, "would_search", lambda *_: [True])
    remove_documents(tmp_path / "run", set(chat.documents) - {"shed.md"})
    chat.threshold = -math.inf
    assert [one.id for one in chat.say(QUESTION, max_tokens=2).sources] == ["shed.md"]
    remove_documents(tmp_path / "run", ["shed.md"])
    assert chat.say(QUESTION).text == chatting.NOT_FOUND


def test_the_command_answers_each_line_and_an_empty_one_starts_again(
    chat, chat_run, monkeypatch, capsys
):
    monkeypatch.setattr("speakgr.serving.load_chat", lambda *_, **__: chat)
    monkeypatch.setattr("sys.stdin", io.StringIO(f"hello\r\n{'x' * 3000}\n \n{QUESTION}"))
    assert main(["chat", str(chat_run), "--json"]) == 2
    printed = capsys.readouterr()
    first, refused, last = map(json.loads, printed.out.splitlines())
    assert first == {"text": "Fine.", "searched": False, "sources": []}
    assert "Cut it" in refused["error"] and "Line 2" in printed.err
    assert last["searched"] and last["sources"][0] in chat.documents
    assert "hello" not in chat.prompts[-1]

    monkeypatch.setattr("sys.stdin", io.StringIO(f"\n{QUESTION}\n"))
    assert main(["chat", str(chat_run)]) == 0
    assert capsys.readouterr().out.startswith(f"Fine.\nSource: {last['sources'][0]}, characters")


def test_a_run_without_the_switch_is_told_the_command_that_makes_one(smoke_run, tmp_path, capsys):
    folder = shutil.copytree(smoke_run, tmp_path / "my run")
    assert main(["chat", str(folder)]) == 2
    command = f"speakgr run --data sample --methods chat --profile smoke --out '{folder}'"
    assert command in capsys.readouterr().err
