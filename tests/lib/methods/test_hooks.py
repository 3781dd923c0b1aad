"""The hooks for the retrieval loss, sampling and initialisation, with the manual's examples."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from speakgr.errors import UserError
from speakgr.methods import Batch, Method, SpeakGR, Step
from speakgr.model import Rollout
from speakgr.training.loop import retrieval_losses, start_training
from speakgr.utils import processes
from support import disturb, gradient, make_context, make_pair, own_logits, plain_kl
from trainings import BATCH, SIDS, Training, from_manual, make_method

Margin = from_manual("Margin")
TeacherText = from_manual("TeacherText")
RandomWords = from_manual("RandomWords")
EWC = from_manual("EWC")
STEP = Step(0, 1, "queries")


def plain_margin_loss(retriever, weights):
    """Return the weighted mean of max(0, 1 + the best wrong logit − the right one)."""
    vocabulary = retriever.model.vocabulary
    total = 0
    for query, sid, weight in zip(BATCH.queries, SIDS.tolist(), weights, strict=True):
        prompt = retriever.template.encode(query)
        logits = own_logits(retriever.model.lm, prompt + vocabulary.sid_ids(sid))[len(prompt) - 1 :]
        for level, code in enumerate(sid):
            scores = list(logits[level, vocabulary.level_rows[level]])
            right = scores.pop(code)
            total += weight * (1 + max(scores) - right).relu()
    return total / (3 * sum(weights))


@pytest.mark.parametrize("weights", [None, [2, 0, 0.5]])
@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_margin_loss_has_the_plain_gradient_however_the_batch_is_split(
    weights, size, count, monkeypatch
):
    _, retriever = make_pair()
    batch = replace(BATCH, weights=weights)
    monkeypatch.setattr(processes, "count", lambda: count)
    gradients = []
    for rank in range(count):
        monkeypatch.setattr(processes, "rank", lambda rank=rank: rank)
        terms = retrieval_losses(retriever, batch, SIDS, size, Margin())
        gradients.append(gradient(retriever.model, terms))
    plain = gradient(retriever.model, [plain_margin_loss(retriever, weights or [1, 1, 1])])
    torch.testing.assert_close(sum(gradients) / count, plain, atol=1e-6, rtol=0)
    assert plain.abs().max() > 1e-3


def test_a_weighted_loss_may_branch_and_change_its_logits_in_place():
    class Awkward(Method):
        def retrieval_loss(self, logits, codes):
            logits *= 2
            wrong = logits.argmax(-1) != codes
            return F.cross_entropy(logits[wrong], codes[wrong], reduction="sum")

    _, retriever = make_pair()
    repeated = Batch("queries", ["bees", "bees", "glass"], [0, 0, 2])
    weighted, plain = (
        gradient(retriever.model, retrieval_losses(retriever, batch, SIDS, 3, Awkward()))
        for batch in (replace(BATCH, weights=[2, 0, 1]), repeated)
    )
    torch.testing.assert_close(weighted, plain)


@pytest.mark.parametrize("request_", [("speakgr", Margin()), (Margin(), "lora+speakgr")])
def test_a_combination_trains_on_the_margin_loss_and_the_speak_loss(request_):
    run = Training(request_)
    expected = plain_margin_loss(run.retriever, [1, 1, 1]).item()
    first, *_, last = run.take(4).state.history
    assert first["retrieval_loss"] == pytest.approx(expected, rel=1e-5)
    assert last["retrieval_loss"] < expected and last["speak_loss"] > 0


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        (lambda logits: logits.square().mean(), "no mean"),
        (lambda logits: logits.logsumexp(0).sum(), "another's negative"),
        (lambda logits: (logits * torch.randn_like(logits)).sum(), "random numbers"),
        (lambda logits: logits.sum((1, 2)), "one number"),
        (lambda logits: logits.sum().item(), "one number"),
    ],
)
def test_a_retrieval_loss_that_is_no_sum_over_examples_is_refused(loss, reason):
    class Mine(Method):
        def retrieval_loss(self, logits, codes):
            return loss(logits)

    with pytest.raises(UserError, match=rf"Mine\.retrieval_loss .*{reason}"):
        Training(("speakgr", Mine())).take(1)


@pytest.mark.parametrize(
    ("cls", "hook"), [(Margin, "retrieval_loss"), (RandomWords, "initialise_sids")]
)
def test_two_parts_that_replace_the_same_thing_are_refused(cls, hook):
    class Other(cls):
        pass

    with pytest.raises(UserError, match=f"{cls.__name__} and Other .*`{hook}`"):
        make_method((cls(), "speakgr", Other()))


def test_the_speak_loss_is_taken_on_the_text_that_the_hook_samples():
    teacher, retriever = make_pair()
    student = retriever.model
    context = make_context(teacher, retriever)
    method, plain = TeacherText(), SpeakGR()
    for each in (method, plain):
        each.prepare(context)
    rollouts = plain.sample_ahead(STEP)  # the student still equals the teacher
    disturb(student, 0.1)
    assert method.sample_ahead(STEP) == rollouts != plain.sample_ahead(STEP)
    kl = [plain_kl(teacher, student, r.prompt + r.sample)[len(r.prompt) - 1 : -1] for r in rollouts]
    torch.testing.assert_close(sum(method.loss(student, STEP)), torch.cat(kl).mean())


@pytest.mark.parametrize(
    ("sample", "reason"),
    [
        (lambda prompts: [Rollout(prompts[0], [5])], "as many rollouts"),
        (lambda prompts: None, "as many rollouts"),
        (lambda prompts: ["text" for _ in prompts], "Rollout"),
        (lambda prompts: [Rollout(prompt, torch.tensor([5])) for prompt in prompts], "tolist"),
        (lambda prompts: [Rollout(prompt, []) for prompt in prompts], "one or more"),
        (lambda prompts: [Rollout(prompt, [260]) for prompt in prompts], "token 260"),
    ],
)
def test_rollouts_that_cannot_be_scored_are_refused(sample, reason):
    class Mine(SpeakGR):
        def sample_rollouts(self, model, prompts, seed):
            return sample(prompts)

    with pytest.raises(UserError, match=rf"Mine\.sample_rollouts .*{reason}"):
        Training(Mine()).take(1)


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("others", [(), ("lora",)])
def test_each_table_gets_sid_embeddings_made_of_its_own_text_embeddings(tied, others):
    teacher, retriever = make_pair(spare=20, tie_word_embeddings=tied)
    model = retriever.model
    layers = [model.lm.get_input_embeddings(), model.lm.get_output_embeddings()]
    before = [layer.weight.clone() for layer in layers]
    start_training(make_method((*others, RandomWords())), make_context(teacher, retriever))
    for layer, old in zip(layers, before, strict=True):
        changed = (layer.weight != old).any(1).nonzero().flatten()
        assert torch.equal(changed, model.vocabulary.level_rows.flatten())
        text = old[model.vocabulary.text_rows]
        assert all((row == text).all(1).any() for row in layer.weight[changed])


def test_a_trained_student_keeps_every_code_but_those_that_only_new_passages_have():
    teacher, retriever = make_pair()
    table = retriever.model.lm.get_input_embeddings().weight
    before = table.clone()
    context = replace(make_context(teacher, retriever), sids=SIDS, trained_passages=2)
    start_training(RandomWords(), context)
    changed = (table != before).any(1)[retriever.model.vocabulary.level_rows]
    assert changed.nonzero().tolist() == [[0, 1], [2, 3]]  # of SID (1, 1, 3), level 1's is in use


@pytest.mark.parametrize(
    ("initialise", "reason"),
    [
        (lambda embeddings: None, r"\(3, 4, 32\)"),
        (lambda embeddings: embeddings[0], r"\(3, 4, 32\)"),
        (lambda embeddings: embeddings / 0, "NaN"),
    ],
)
def test_unusable_sid_embeddings_are_refused(initialise, reason):
    class Mine(Method):
        def initialise_sids(self, context, sid_embeddings, text_embeddings):
            return initialise(sid_embeddings)

    with pytest.raises(UserError, match=rf"Mine\.initialise_sids .*{reason}"):
        Training(("speakgr", Mine()))


def test_ewc_costs_nothing_at_the_teachers_weights_and_keeps_the_student_near_them():
    plain, held = Training("sft").take(10), Training(EWC()).take(10)
    first, *_, last = held.state.history
    assert first["loss"] == first["retrieval_loss"] > last["retrieval_loss"]
    ids = held.context.tokenizer.encode(held.context.prose[:60])
    drift = [plain_kl(run.teacher, run.model, ids).mean() for run in (held, plain)]
    assert drift[0] < 0.5 * drift[1]
    assert not any(weight.requires_grad for weight in held.teacher.parameters())
