"""Train a correction, or the LoRA that it is compared with: weighted SFT, and then DPO."""

import math
import random
import time
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speakgr.config import Config
from speakgr.correcting.objectives import anchored_loss, preference_loss, token_weights
from speakgr.correction import Correction, Placement
from speakgr.data.stages import reshuffled_forever
from speakgr.errors import UserError
from speakgr.methods import Method
from speakgr.model import SidModel
from speakgr.model.adapter import Adapter
from speakgr.model.rollouts import Rollout, sampled_positions
from speakgr.training.loop import Record, TrainingState
from speakgr.utils.templates import Template, Tokenizer, encode_text, make_template

QUESTION_TEMPLATE = "Question: {query}\nAnswer:"
CACHE_BATCH = 32


def question_template(tokenizer: Tokenizer, config: Config) -> Template:
    return make_template(tokenizer, QUESTION_TEMPLATE, chat=config.model.chat)


def encode_answer(template: Template, question: str, answer: str) -> Rollout:
    """The question, and then the answer with its end token."""
    tokenizer, space = template.tokenizer, " " if template.text.endswith(":") else ""
    ids = [*encode_text(tokenizer, space + answer), end_token(template)]
    return Rollout(template.encode(question), ids)


def encode_as_written(template: Template, question: str, text: str) -> Rollout:
    """A model's own answer, with nothing added: it need not have stopped there."""
    ids = encode_text(template.tokenizer, text) or [end_token(template)]
    return Rollout(template.encode(question), ids)


def end_token(template: Template) -> int:
    """What ends an answer: in a chat the end of a turn, which for Gemma is not the end of text."""
    tokenizer = template.tokenizer
    turn_end = _turn_end(tokenizer) if template.closing else []  # a bare question has no markup
    ends = [*turn_end, tokenizer.eos_token_id, *encode_text(tokenizer, "\n")[-1:]]
    return next(id_ for id_ in ends if id_ is not None)


@lru_cache(maxsize=1)  # every pair asks
def _turn_end(tokenizer: Tokenizer) -> list[int]:
    """The marker that the chat template puts right after the model's words, if there is one."""
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "{answer}"}]
    after = tokenizer.apply_chat_template(turns, tokenize=False).partition("{answer}")[2]
    markers = tokenizer.get_added_vocab().items()
    return [id_ for text, id_ in markers if after.lstrip().startswith(text)]


def frozen_copy(base: SidModel) -> SidModel:
    return SidModel(deepcopy(base.lm), base.vocabulary, bfloat16=base.autocast)


def new_student(base: SidModel, kind: str, config: Config) -> SidModel:
    """A copy of `base` in which only a fresh correction, or a fresh adapter, trains."""
    student, settings = frozen_copy(base), config.correct
    torch.manual_seed(config.seed)
    if kind == "lora":
        student.adapter = Adapter(student.lm, config.lora.rank, config.lora.alpha, gated=False)
        return student
    at = Placement(inject_at=settings.inject_at, also_reads=settings.also_reads)
    outputs = base.hidden_size if at.inject_at else base.vocabulary.text_size
    correction = Correction(base.hidden_size, config.crn.rank, outputs, config.crn.gate, at)
    student.correction = correction.attach(student.lm)
    return student


def new_state(student: SidModel) -> TrainingState:
    weights = [weight for weight in student.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, weight_decay=0.0, fused=True)
    return TrainingState(student, optimiser, Method(), moves_frozen=False)


@dataclass
class AnswerStates:
    """The states at each answer's positions. With `keeps`, each is computed once."""

    model: SidModel
    answers: Sequence[Rollout]
    keeps: bool

    def __post_init__(self) -> None:
        self.kept: list[Tensor] = []
        for start in range(0, len(self.answers) * self.keeps, CACHE_BATCH):
            batch = self.answers[start : start + CACHE_BATCH]
            self.kept += self._compute(batch).split([len(answer.sample) for answer in batch])

    def of(self, rows: Sequence[int]) -> Tensor:
        """(positions of those answers, hidden)"""
        if self.keeps:
            return torch.cat([self.kept[row] for row in rows])
        return self._compute([self.answers[row] for row in rows])

    def _compute(self, batch: Sequence[Rollout]) -> Tensor:
        return self.model.states(sampled_positions(self.model, batch))


def teach(
    student: SidModel,
    base: SidModel,
    right: Sequence[Rollout],
    wrong: dict[int, Rollout],
    config: Config,
    *,
    cache: bool = True,
    state: TrainingState | None = None,
) -> Iterator[Record]:
    """A record for each step that `state` has not taken yet.

    wrong: base's own answers, by the rows of `right` that they miss.
    """
    settings, text = config.correct, base.vocabulary.text_rows
    correction, started = student.correction, time.perf_counter()
    is_at_logits = bool(correction and not correction.at.inject_at)  # so no state ever changes
    wrong = wrong if settings.dpo_steps else {}
    answers = [*right, *wrong.values()]
    states = AnswerStates(student, answers, keeps=cache and is_at_logits)
    anchors = None if is_at_logits else AnswerStates(base, right, keeps=cache)

    def targets(rows: Sequence[int]) -> Tensor:
        return torch.tensor(
            [id_ for row in rows for id_ in answers[row].sample], device=base.device
        )

    def supervised(rows: list[int]) -> Tensor:
        own, ends = states.of(rows), (settings.first_weight, settings.end_weight)
        weights = torch.cat([token_weights(len(right[row].sample), *ends) for row in rows])
        logits = student.head(own, text), base.head(anchors.of(rows) if anchors else own, text)
        return anchored_loss(*logits, targets(rows), weights.to(base.device), settings.kl_weight)

    def preferred(rows: list[int]) -> Tensor:
        losses = F.cross_entropy(
            student.head(states.of(rows), text), targets(rows), reduction="none"
        )
        good, bad = (-part.sum() for part in losses.split([len(answers[r].sample) for r in rows]))
        return preference_loss(good, bad, settings.dpo_beta)

    rng, size = random.Random(config.seed), settings.batch_size
    orders = (rng.sample(range(len(right)), len(right)) for _ in range(settings.epochs))
    batches = [order[at : at + size] for order in orders for at in range(0, len(order), size)]
    rivals = [[row, len(right) + number] for number, row in enumerate(wrong)]
    contests = islice(
        reshuffled_forever(range(len(rivals)), rng), settings.dpo_steps * bool(rivals)
    )
    rate, rate_name = (config.crn.lr, "crn.lr") if correction else (config.lora.lr, "lora.lr")
    stages = [
        ("sft", supervised, batches, rate, rate_name),
        ("dpo", preferred, [rivals[at] for at in contests], settings.dpo_lr, "correct.dpo_lr"),
    ]
    state = state or new_state(student)
    steps = [(stage, at, rows) for stage in stages for at, rows in enumerate(stage[2])]
    weights, optimiser, history = state.weights, state.optimiser, state.history
    for (stage, objective, _, lr, setting), at, rows in steps[len(history) :]:
        if at == 0:  # each stage starts Adam afresh
            optimiser.state.clear()
            optimiser.param_groups[0]["lr"] = lr
        loss, step = objective(rows), len(history) + 1
        loss.backward()
        if not math.isfinite(loss.item() + float(nn.utils.clip_grad_norm_(weights, 1.0))):
            raise UserError(f"At step {step} the loss is {loss.item()}. Lower {setting}.")
        optimiser.step()
        optimiser.zero_grad(set_to_none=False)
        record = {"step": step, "stage": stage, "loss": loss.item()}
        gate = {"gate": correction.gate.item()} if correction else {}
        history.append(record | gate | {"seconds": time.perf_counter() - started})
        yield history[-1]
        started = time.perf_counter()
