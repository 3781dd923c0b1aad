"""Train a correction, or the LoRA that it is compared with: weighted SFT, and then DPO."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speakgr.config import Config
from speakgr.correcting.objectives import anchored_loss, preference_loss, token_weights
from speakgr.correction import Correction, Placement
from speakgr.data.stages import reshuffled_forever
from speakgr.data.tokens import line_end
from speakgr.errors import UserError
from speakgr.methods import Method
from speakgr.model import SidModel
from speakgr.model.adapter import Adapter
from speakgr.model.rollouts import Rollout, sampled_positions, sampled_tokens
from speakgr.training.state import Record, TrainingState
from speakgr.utils.sequences import batched
from speakgr.utils.templates import Template, Tokenizer, encode_text, make_template, turn_end

QUESTION_TEMPLATE = "Question: {query}\nAnswer:"
CACHE_BATCH = 32


def question_template(tokenizer: Tokenizer, config: Config) -> Template:
    """Return the template that turns a question into a prompt."""
    return make_template(tokenizer, QUESTION_TEMPLATE, chat=config.model.chat)


def encode_answer(template: Template, question: str, answer: str) -> Rollout:
    """Return the question as the prompt, and the answer with its end token as the sample."""
    space = " " if template.text.endswith(":") else ""
    ids = [*encode_text(template.tokenizer, space + answer), end_token(template)]
    return Rollout(template.encode(question), ids)


def encode_as_written(template: Template, question: str, text: str) -> Rollout:
    """Return the question with a model's own reply, to which no end token is added.

    The model need not have stopped there. Only an empty reply becomes the end token.
    """
    ids = encode_text(template.tokenizer, text) or [end_token(template)]
    return Rollout(template.encode(question), ids)


def end_token(template: Template) -> int:
    """Return the token that ends an answer. In a chat it is the one that ends a turn."""
    tokenizer = template.tokenizer
    in_chat = turn_end(tokenizer) if template.closing else None  # a bare question has no markup
    ends = [in_chat, tokenizer.eos_token_id, *line_end(tokenizer)]
    return next(id_ for id_ in ends if id_ is not None)


def frozen_copy(base: SidModel) -> SidModel:
    """Return a copy of `base` that shares its weights, but can have its own hooks and adapters."""
    shared = {id(weight): weight for weight in base.lm.parameters()}
    return SidModel(deepcopy(base.lm, shared), base.vocabulary, bfloat16=base.autocast)


def new_student(base: SidModel, kind: str, config: Config) -> SidModel:
    """Return a copy of `base` in which only a fresh correction, or a fresh adapter, trains."""
    student = frozen_copy(base)
    torch.manual_seed(config.seed)
    if kind == "lora":
        student.adapter = Adapter(student.lm, config.lora.rank, config.lora.alpha, gated=False)
        return student
    at = Placement(inject_at=config.correct.inject_at, also_reads=config.correct.also_reads)
    outputs = base.hidden_size if at.inject_at else base.vocabulary.text_size
    correction = Correction(base.hidden_size, config.crn.rank, outputs, config.crn.gate, at)
    student.correction = correction.attach(student.lm)
    return student


def new_state(student: SidModel) -> TrainingState:
    """Return a fresh training state, with AdamW over the student's trainable weights."""
    weights = [weight for weight in student.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, weight_decay=0.0, fused=True)
    return TrainingState(student, optimiser, Method(), moves_frozen=False)


def _states_of(
    model: SidModel, answers: Sequence[Rollout], *, cache: bool
) -> Callable[[list[int]], Tensor]:
    """Return a function from rows of `answers` to their states, of shape (positions, hidden).

    With `cache`, the states of all the answers are computed once, beforehand.
    """

    def compute(rows: list[int]) -> Tensor:
        return model.states(sampled_positions(model, [answers[row] for row in rows]))

    if not cache:
        return compute
    batches = batched(range(len(answers)), CACHE_BATCH)
    all_states = torch.cat([compute(rows) for rows in batches])
    by_answer = all_states.split([len(answer.sample) for answer in answers])
    return lambda rows: torch.cat([by_answer[row] for row in rows])


@dataclass(frozen=True)
class CorrectionStage:
    """A stage of training has its own loss, batches and learning rate."""

    name: str
    loss: Callable[[list[int]], Tensor]  # of one batch
    batches: list[list[int]]  # rows of the answers, for each step
    lr_setting: str  # the name of its learning rate


def _stages(
    student: SidModel,
    base: SidModel,
    right: Sequence[Rollout],
    wrong: dict[int, Rollout],
    config: Config,
    cache: bool,
) -> list[CorrectionStage]:
    """Return the two stages: SFT on the right answers, and DPO on right and wrong pairs."""
    settings = config.correct
    text = base.vocabulary.text_rows
    wrong = wrong if settings.dpo_steps else {}
    answers = [*right, *wrong.values()]
    # A correction of the logits changes no state, so the student's are then the base's too.
    is_at_logits = bool(student.correction and not student.correction.at.inject_at)
    states = _states_of(student, answers, cache=cache and is_at_logits)
    base_states = None if is_at_logits else _states_of(base, right, cache=cache)

    def targets(rows: list[int]) -> Tensor:
        return sampled_tokens(answers[row] for row in rows).to(base.device)

    def lengths(rows: list[int]) -> list[int]:
        return [len(answers[row].sample) for row in rows]

    def sft_loss(rows: list[int]) -> Tensor:
        own = states(rows)
        logits = student.head(own, text)
        base_logits = base.head(base_states(rows) if base_states else own, text)
        weights = torch.cat(
            [token_weights(n, settings.first_weight, settings.end_weight) for n in lengths(rows)]
        ).to(base.device)
        return anchored_loss(logits, base_logits, targets(rows), weights, settings.kl_weight)

    def dpo_loss(rows: list[int]) -> Tensor:
        logits = student.head(states(rows), text)
        log_probabilities = -F.cross_entropy(logits, targets(rows), reduction="none")
        good, bad = log_probabilities.split(lengths(rows))
        return preference_loss(good.sum(), bad.sum(), settings.dpo_beta)

    rng = random.Random(config.seed)
    batches: list[list[int]] = []
    for _ in range(settings.epochs):
        order = rng.sample(range(len(right)), len(right))
        batches += batched(order, settings.batch_size)
    # In `answers`, the wrong ones follow the right ones.
    pairs = [[row, len(right) + number] for number, row in enumerate(wrong)]
    pair_order = reshuffled_forever(range(len(pairs)), rng)
    dpo_batches = [pairs[next(pair_order)] for _ in range(settings.dpo_steps)] if pairs else []
    kind = "crn" if student.correction else "lora"
    return [
        CorrectionStage("sft", sft_loss, batches, f"{kind}.lr"),
        CorrectionStage("dpo", dpo_loss, dpo_batches, "correct.dpo_lr"),
    ]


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
    """Train the student, and yield a record for each step that `state` has not taken yet.

    `wrong` holds the base model's wrong answers, keyed by their questions' rows in `right`.
    """
    started = time.perf_counter()
    state = state or new_state(student)
    optimiser = state.optimiser
    step = 0
    for stage in _stages(student, base, right, wrong, config, cache):
        for number, rows in enumerate(stage.batches):
            step += 1
            if step <= len(state.history):
                continue
            if number == 0:  # each stage starts Adam afresh
                optimiser.state.clear()
                optimiser.param_groups[0]["lr"] = config.values()[stage.lr_setting]
            loss = stage.loss(rows)
            loss.backward()
            norm = nn.utils.clip_grad_norm_(state.weights, 1.0)
            if not math.isfinite(loss.item() + norm.item()):
                raise UserError(
                    f"At step {step} the loss is {loss.item()}. Lower {stage.lr_setting}."
                )
            optimiser.step()
            optimiser.zero_grad(set_to_none=False)

            record: Record = {"step": step, "stage": stage.name, "loss": loss.item()}
            if student.correction:
                record["gate"] = student.correction.gate.item()
            record["seconds"] = time.perf_counter() - started
            state.history.append(record)
            yield record
            started = time.perf_counter()
