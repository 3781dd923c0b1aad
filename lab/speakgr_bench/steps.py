"""Training steps, and the KL's memory. Ours are the loop's own, on batches from a real plan."""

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
    """Our student and the stock one, which start alike and then take the same steps.

    A step takes round `number`'s batch of a `kind`. One that `speaks` takes its speak loss on the
    rollouts of our last draw.
    """

    def __init__(self, inputs: Inputs) -> None:
        # A constant rate for all rows, as the stock optimiser has; it costs us the same.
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
        examples = [
            one for batch in pool for one in zip(batch.queries, batch.documents, strict=True)
        ]
        examples.sort(key=lambda example: len(self.ours.template.encode(example[0])))
        groups = batched(examples, self.train.batch_size)
        return [Batch("queries", [q for q, _ in group], [d for _, d in group]) for group in groups]

    def our_step(self, number: int, kind: str = "shuffled", speaks: bool = False) -> list[float]:
        """Returns the loss and the gradient's norm."""
        self.method.pending = list(self.drawn)
        batch = self.batches[kind][number]
        state = self.state if speaks else replace(self.state, method=SFT())
        record = take_step(state, self.ours, batch, self.sids, ANY_STEP, self.train)
        return [record["loss"], record["grad_norm"]]

    def stock_step(self, number: int, kind: str = "shuffled", speaks: bool = False) -> list[float]:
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
        norm = torch.nn.utils.clip_grad_norm_(
            self.stock.model.parameters(), self.train.max_grad_norm
        )
        self.optimiser.step()
        self.optimiser.zero_grad()
        return norm.item()

    def our_draw(self, number: int, ahead: bool = True) -> None:
        first = number * self.speak.rollout_every
        updates = self.speak.rollout_every if ahead else 1
        self.drawn = self.method.sample_ahead(Step(first, first + updates, "queries"))

    def prompts(self, number: int) -> list[TokenIds]:
        """Those with which our draw begins."""
        count = self.speak.prompts
        return in_turn(self.context.prompts, count, number * self.speak.rollout_every * count)

    def stock_draw(self, number: int) -> None:
        stop = stop_ids(self.ours.model, self.context.tokenizer)
        stock.sample(self.stock.model, self.prompts(number), stop, self.speak)


def _spread(batches: Sequence[Batch], count: int = REPEATS + 1) -> list[Batch]:
    return [batches[(2 * index + 1) * len(batches) // (2 * count)] for index in range(count)]


def compare_steps(inputs: Inputs) -> list[Finding]:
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
    log.info(
        "Median seconds: %s.", ", ".join(f"{name} {np.median(t):.3g}" for name, t in times.items())
    )
    return [
        Finding("retrieval step (s)", times["our shuffled"], times["stock shuffled"]),
        Finding("retrieval step, length-grouped (s)", times["our grouped"], times["stock grouped"]),
        Finding("SpeakGR step (s)", ahead, stock_speakgr),
        Finding("SpeakGR step, rollout_every=1 (s)", fresh, stock_speakgr),
        Finding("SpeakGR over SFT", ahead, times["our shuffled"], is_cost=True),
    ]


def compare_with_trl(inputs: Inputs) -> list[Finding]:
    """On batches grouped by length. TRL's time is that of the better of its two layouts."""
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
    return [
        Finding("retrieval step, TRL (s)", times["ours"], best),
        Finding("SpeakGR step, TRL (s)", ours, times["distilling"] - times["padded"] + best),
    ]


def compare_kl(inputs: Inputs) -> list[Finding]:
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
    original, states = torch.randn(2, positions, hidden).to(device)
    wanted = [states.requires_grad_(), lm.lm_head.weight]

    def chunked() -> Tensor:
        return kl_to(teacher, original)(partial(student.head, rows=text), states) / positions

    def dense() -> Tensor:
        return stock.dense_kl(teacher.lm.lm_head(original)[:, text], lm.lm_head(states)[:, text])

    answers = []

    def differentiate(loss: Callable[[], Tensor]) -> None:
        value = loss()
        gradients = torch.autograd.grad(value, wanted)
        answers.append([value.item(), *(gradient.norm().item() for gradient in gradients)])

    peaks = [peak_bytes(partial(differentiate, loss), device) / 2**20 for loss in (chunked, dense)]
    name = f"KL, {positions:,} positions × {tokens:,} tokens (MiB)"
    require_same(name, *answers)
    return [Finding(name, *peaks)]
