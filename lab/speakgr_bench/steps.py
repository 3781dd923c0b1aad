"""Time the training loop's own steps on real batches, and measure the memory of the KL."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speakgr.config import with_overrides
from speakgr.experiment.inputs import Inputs
from speakgr.methods import SFT, SpeakGR, Step
from speakgr.methods.batch import Batch
from speakgr.model import Rollout, SidModel, stop_ids
from speakgr.model.pretrained import tiny_model
from speakgr.model.rollouts import kl_to
from speakgr.model.vocabulary import Vocabulary
from speakgr.training.loop import start_training, take_step
from speakgr.utils.sequences import batched
from speakgr.utils.templates import TokenIds
from speakgr_bench import stock
from speakgr_bench.gauges import (
    REPEATS,
    Finding,
    in_turn,
    interleave,
    log,
    peak_bytes,
    random_sids,
    require_same,
    scaled,
)
from speakgr_bench.peers import Trl

GROUPED_BATCHES = 50  # are sorted by length together, as by Trainer's `group_by_length`
GROUPED = "length-grouped"
ANY_STEP = Step(1, 2, "queries")


class Students:
    """Hold our student and the stock one, which start alike and then take the same steps.

    A step trains on batch `number` of a `kind`, shuffled or grouped by length. If it `speaks`, it
    adds the speak loss on the rollouts that `our_draw` last sampled.
    """

    def __init__(self, inputs: Inputs) -> None:
        # One constant learning rate for all weights, as in the stock optimiser. It costs the same.
        steady = {"warmup_steps": 0, "decay_share": 0, "sid_lr_scale": 1}
        config = with_overrides(inputs.config, {"train": steady, "pseudo_queries.model": None})
        self.train = config.train
        self.speak = config.speak
        self.ours = inputs.new_student()
        self.stock = inputs.new_student()
        self.context = inputs.context(config, self.ours)
        self.method = SpeakGR()
        self.drawn: list[Rollout] = []
        self.state = start_training(self.method, self.context)
        weights = self.stock.model.parameters()
        # Fused, as Trainer's is by default.
        self.optimiser = torch.optim.AdamW(weights, self.train.lr, weight_decay=0, fused=True)
        self.sids = random_sids(len(inputs.collection.passages), config.sids)
        with TemporaryDirectory() as folder:
            plan = replace(inputs, config=config).task.batches(Path(folder), config)
            pool = _spread(plan, min(GROUPED_BATCHES, len(plan)))
            self.batches = {"shuffled": _spread(plan), GROUPED: _spread(self._by_length(pool))}

    def _by_length(self, pool: list[Batch]) -> list[Batch]:
        """Regroup the batches' examples into batches of similar length."""
        examples: list[tuple[str, int]] = []
        for batch in pool:
            examples += zip(batch.queries, batch.documents, strict=True)
        examples.sort(key=lambda example: len(self.ours.template.encode(example[0])))
        batches = []
        for group in batched(examples, self.train.batch_size):
            queries = [query for query, _ in group]
            documents = [document for _, document in group]
            batches.append(Batch("queries", queries, documents))
        return batches

    def our_step(self, number: int, kind: str = "shuffled", speaks: bool = False) -> list[float]:
        """Take one of our training steps, and return the loss and the gradient's norm."""
        self.method.pending = list(self.drawn)
        batch = self.batches[kind][number]
        state = self.state if speaks else replace(self.state, method=SFT())
        record = take_step(state, self.ours, batch, self.sids, ANY_STEP, self.train)
        return [record["loss"], record["grad_norm"]]

    def stock_step(self, number: int, kind: str = "shuffled", speaks: bool = False) -> list[float]:
        """Take the same step with stock code, and return the loss and the gradient's norm."""
        batch = self.batches[kind][number]
        loss = stock.retrieval_loss(self.stock, batch.queries, self.sids[batch.documents])
        if speaks:
            self.method.pending = list(self.drawn)
            scored = self.method.take_rollouts(ANY_STEP)
            kl = stock.speak_loss(self.stock.model, self.context.teacher, scored)
            loss = loss + self.speak.weight * kl
        loss.backward()
        return [loss.item(), self.stock_update()]

    def stock_update(self) -> float:
        """Step the stock optimiser, and return the gradient's norm before clipping."""
        norm = torch.nn.utils.clip_grad_norm_(
            self.stock.model.parameters(), self.train.max_grad_norm
        )
        self.optimiser.step()
        self.optimiser.zero_grad()
        return norm.item()

    def our_draw(self, number: int, ahead: bool = True) -> None:
        """Sample rollouts for `speak.rollout_every` steps if `ahead`, and otherwise for one."""
        first = number * self.speak.rollout_every
        updates = self.speak.rollout_every if ahead else 1
        self.drawn = self.method.sample_ahead(Step(first, first + updates, "queries"))

    def prompts(self, number: int) -> list[TokenIds]:
        """Return the prompts of the first step that `our_draw` samples for in this round."""
        count = self.speak.prompts
        return in_turn(self.context.prompts, count, number * self.speak.rollout_every * count)

    def stock_draw(self, number: int) -> None:
        """Sample one step's rollouts with `generate`, and discard them."""
        stop = stop_ids(self.ours.model, self.context.tokenizer)
        stock.sample(self.stock.model, self.prompts(number), stop, self.speak)


def _spread(batches: Sequence[Batch], count: int = REPEATS + 1) -> list[Batch]:
    """Pick `count` evenly spaced batches, each from the middle of its stretch."""
    return [batches[(2 * index + 1) * len(batches) // (2 * count)] for index in range(count)]


def compare_steps(inputs: Inputs) -> list[Finding]:
    """Time our retrieval step and our SpeakGR step against the stock ones."""
    pair = Students(inputs)
    same = partial(require_same, bfloat16=inputs.teacher.autocast)
    same("A retrieval step", pair.our_step(0), pair.stock_step(0))
    # By now the students have left their teacher, so the speak loss is not zero.
    pair.our_draw(0, ahead=False)
    same(
        "A SpeakGR step",
        pair.our_step(0, GROUPED, speaks=True),
        pair.stock_step(0, GROUPED, speaks=True),
    )
    pair.stock_draw(0)

    times = interleave(
        {
            "our shuffled": pair.our_step,
            "stock shuffled": pair.stock_step,
            "our grouped": partial(pair.our_step, kind=GROUPED),
            "stock grouped": partial(pair.stock_step, kind=GROUPED),
            "our draw": partial(pair.our_draw, ahead=False),
            "stock draw": pair.stock_draw,
            "our draw ahead": pair.our_draw,
            "our update": partial(pair.our_step, speaks=True),
            "stock update": partial(pair.stock_step, speaks=True),
        },
        inputs.teacher.device,
    )
    ahead = times["our update"] + times["our draw ahead"] / pair.speak.rollout_every
    fresh = times["our update"] + times["our draw"]
    stock_speakgr = times["stock update"] + times["stock draw"]
    medians = [f"{name} {np.median(rounds):.3g}" for name, rounds in times.items()]
    log.info("Median seconds: %s.", ", ".join(medians))
    return [
        Finding("retrieval step (s)", times["our shuffled"], times["stock shuffled"]),
        Finding("retrieval step, length-grouped (s)", times["our grouped"], times["stock grouped"]),
        Finding("SpeakGR step (s)", ahead, stock_speakgr),
        Finding("SpeakGR step, rollout_every=1 (s)", fresh, stock_speakgr),
        Finding("SpeakGR over SFT", ahead, times["our shuffled"], is_cost=True),
    ]


def compare_with_trl(inputs: Inputs) -> list[Finding]:
    """Time our steps against TRL's, on batches that are grouped by length.

    TRL's time is that of the faster of its two layouts, padded and padding-free.
    """
    if not find_spec("trl"):
        log.warning(
            "TRL is not installed, so its rows are left out. To have them: pip install 'trl>=1.20'"
        )
        return []
    pair = Students(inputs)
    with TemporaryDirectory() as scratch:
        trl = Trl(pair.stock, inputs.config, scratch)

    def theirs(number: int, flat: bool = False, speaks: bool = False) -> None:
        batch = pair.batches[GROUPED][number]
        trl.tune(batch.queries, pair.sids[batch.documents], flat)
        if speaks:
            trl.distil(pair.prompts(number))
        pair.stock_update()

    works: dict[str, Callable[[int], object]] = {
        "ours": partial(pair.our_step, kind=GROUPED),
        "padded": theirs,
        "flat": partial(theirs, flat=True),
        "our draw": pair.our_draw,
        "our update": partial(pair.our_step, kind=GROUPED, speaks=True),
        "distilling": partial(theirs, speaks=True),
    }
    for work in works.values():
        work(0)
    times = interleave(works, inputs.teacher.device)
    best = min(times["padded"], times["flat"], key=np.median)
    ours = times["our update"] + times["our draw"] / pair.speak.rollout_every
    # "distilling" includes a padded retrieval step, so put the faster layout's in its place.
    their_speakgr = times["distilling"] - times["padded"] + best
    return [
        Finding("retrieval step, TRL (s)", times["ours"], best),
        Finding("SpeakGR step, TRL (s)", ours, their_speakgr),
    ]


def compare_kl(inputs: Inputs) -> list[Finding]:
    """Compare the peak memory of our chunked KL with that of a dense one, gradients included."""
    positions = scaled(2048, inputs.config)
    tokens = scaled(151_936, inputs.config)
    hidden = inputs.teacher.hidden_size
    device = inputs.teacher.device
    vocabulary = Vocabulary(tokens, first_sid=tokens, levels=1, codes=8)
    lm: Any = tiny_model(vocabulary.sid_rows.stop, hidden_size=hidden, initializer_range=0.02)
    teacher = SidModel(deepcopy(lm).requires_grad_(False), vocabulary).to(device)
    student = SidModel(lm, vocabulary).to(device)
    text = vocabulary.text_rows
    torch.manual_seed(0)
    teacher_states, states = torch.randn(2, positions, hidden).to(device)
    with_gradients = [states.requires_grad_(), lm.lm_head.weight]

    def chunked() -> Tensor:
        summed_kl = kl_to(teacher, teacher_states)
        return summed_kl(partial(student.head, rows=text), states) / positions

    def dense() -> Tensor:
        teacher_logits = teacher.lm.lm_head(teacher_states)[:, text]
        return stock.dense_kl(teacher_logits, lm.lm_head(states)[:, text])

    answers = []

    def differentiate(loss: Callable[[], Tensor]) -> None:
        """Compute a loss and its gradients, and note the loss and the gradients' norms."""
        value = loss()
        gradients = torch.autograd.grad(value, with_gradients)
        answers.append([value.item(), *(gradient.norm().item() for gradient in gradients)])

    peaks = [peak_bytes(partial(differentiate, loss), device) / 2**20 for loss in (chunked, dense)]
    name = f"KL, {positions:,} positions × {tokens:,} tokens (MiB)"
    require_same(name, *answers)
    return [Finding(name, *peaks)]
