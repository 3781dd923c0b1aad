import math
from dataclasses import replace

import pytest
import torch

from speakgr.experiment.chat import Chat
from speakgr.methods import Step
from speakgr.methods.batch import Batch
from speakgr.runs.conversing import with_switch
from speakgr.training.loop import start_training, take_step
from speakgr.utils.prompts import Question, bundled_turns, reading_turn
from support import make_context, make_pair, own_logits
from trainings import BATCH, PROSE, SIDS

PASSAGES = ["Bees hum in the hive.", "The moon turns the tide.", "Glass is sand."]
ASKED = [Question("Who hums?", 0, ["Bees"]), Question("Where?", 0, ["hive"]), Question("Why?", 1)]


def started(**settings):
    teacher, retriever = make_pair()
    material = {"prose": PROSE, "passages": PASSAGES, "questions": ASKED}
    context = replace(make_context(teacher, retriever, **settings), **material)
    return with_switch(retriever), start_training(Chat(), context), context.config.train


def test_the_reading_loss_is_the_cross_entropy_of_each_answer_and_its_end():
    retriever, state, _ = started()
    tokenizer, losses = retriever.template.tokenizer, []
    for question in ASKED[:2]:
        prompt = retriever.template.prompt(reading_turn(question.text, PASSAGES[0]))
        answer = tokenizer.encode(f"{question.answers[0]}<|end|>")
        logits = own_logits(state.model.lm, prompt + answer)[len(prompt) - 1 : -1, :259]
        losses += -logits.log_softmax(1)[range(len(answer)), answer]
    [found] = state.method.loss(state.model, Step(0, 1, "queries"))
    torch.testing.assert_close(found, 0.15 * torch.stack(losses).mean())


def test_a_follow_up_is_about_its_earlier_exchange_and_any_other_turn_about_itself():
    method = started(chat={"follow_ups": 0.3})[1].method
    batch = Batch("queries", BATCH.queries * 10, BATCH.documents * 10)
    edited, kinds = method.edit_batch(batch, Step(0, 1, "queries")), set()
    assert edited.queries[:30] == batch.queries
    for turn, document in zip(edited.queries, edited.documents, strict=True):
        follows = turn in bundled_turns("follow-ups")
        assert (turn.earlier[0] if follows else turn) == BATCH.queries[document]
        kinds.add((follows, len(turn.earlier)))
    assert kinds == {(True, 2), (False, 2), (False, 0)}


def test_no_step_moves_the_switch():
    retriever, state, settings = started()
    rows = state.model.lm.get_input_embeddings().weight[state.model.vocabulary.sid_rows]
    before = rows.clone()
    take_step(state, retriever, BATCH, SIDS, Step(0, 2, ""), settings)
    assert torch.equal(rows[-1], before[-1]) and not torch.equal(rows[0], before[0])


def test_the_turns_that_measure_the_switch_do_not_teach_it():
    taught = {t.casefold() for kind in ("other", "questions") for t in bundled_turns(kind)}
    assert not taught & set(map(str.casefold, bundled_turns("held-out")))


def test_chat_pulls_as_hard_as_its_budget_asks():
    retriever, state, settings = started(nullspace={"budget": 1e-9})
    for index in range(4):
        take_step(state, retriever, BATCH, SIDS, Step(index, 4, BATCH.stage), settings)
    assert state.optimiser.pull == pytest.approx(0.01 * math.exp(1.5))  # one probe, far over
