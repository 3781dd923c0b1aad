"""Training steps, and the KL's memory. Ours are the loop's own, on batches from a real plan."""

import logging
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speakgr.config import with_overrides
from speakgr.data.pseudo_queries import make_pseudo_queries
from speakgr.data.stages import Batches, stage_examples
from speakgr.experiment.inputs import Inputs
from speakgr.methods import SFT, SpeakGR, Step
from speakgr.methods.batch import Batch
from speakgr.model import Rollout, SidModel, stop_ids
from speakgr.model.pretrained import tiny_model
from speakgr.model.rollouts import kl_to
from speakgr.model.vocabulary import Vocabulary
from speakgr.training.loop import start_training, take_step
from speakgr_bench import stock
from speakgr_bench.gauges import (
    Finding,
    interleave,
    matmul_rate,
    peak_bytes,
    require_same,
    seconds,
    where_time_goes,
)
from speakgr_bench.peers import INSTALL, Trl, has_trl

GROUPED_BATCHES = 50  # are sorted by length together, as by Trainer's `group_by_length`
log = logging.getLogger("speakgr.bench")


@dataclass
class Pair:
    """Our student and the stock one, which start alike and then take the same steps."""

    inputs: Inputs

    def __post_init__(self) -> None:
        # A constant rate for all rows, as the stock optimiser has; it costs us the same.
        steady = {"warmup_steps": 0, "decay_share": 0, "sid_lr_scale": 1}
        self.config = with_overrides(self.inputs.config, {"train": steady})
        self.ours = self.inputs.new_student()
        self.stock = self.inputs.new_student()
        self.method = SpeakGR()
        self.state = start_training(self.method, self.inputs.context(self.config, self.ours))
        weights = self.stock.model.parameters()
        # Fused, as Trainer's is by default.
        self.optimiser = torch.optim.AdamW(
            weights, self.config.train.lr, weight_decay=0, fused=True
        )
        shape = len(self.inputs.collection.passages), self.config.sids.levels
        generator = torch.Generator().manual_seed(0)  # any codes take the same time
        self.sids = torch.randint(self.config.sids.codes, shape, generator=generator)

    def our_step(self, batch: Batch, rollouts: Sequence[Rollout] = ()) -> list[float]:
        self.method.samples.pending = list(rollouts)
        state = self.state if rollouts else replace(self.state, method=SFT())
        step = Step(1, 2, batch.stage)
        record = take_step(state, self.ours, batch, self.sids, step, self.config.train)
        return [record["loss"], record["grad_norm"]]

    def stock_step(self, batch: Batch, rollouts: Sequence[Rollout] = ()) -> list[float]:
        loss = stock.retrieval_loss(self.stock, batch.queries, self.sids[batch.documents])
        if rollouts:
            self.method.samples.pending = list(rollouts)
            scored = self.method.samples.take(Step(1, 2, batch.stage))
            kl = stock.speak_loss(self.stock.model, self.inputs.teacher, scored)
            loss = loss + self.config.speak.weight * kl
        return stock.update(loss, self.optimiser, self.config.train.max_grad_norm)

    def our_draw(self, number: int, updates: int) -> list[Rollout]:
        first = number * self.config.speak.rollout_every
        return self.method.samples.draw(Step(first, first + updates, "queries"))

    def stock_draw(self, number: int) -> torch.Tensor:
        prompts = self.method.context.prompts
        settings = self.config.speak
        first = number * settings.rollout_every * settings.prompts
        turns = [prompts[turn % len(prompts)] for turn in range(first, first + settings.prompts)]
        stop = stop_ids(self.ours.model, self.ours.template.tokenizer)
        return stock.sample(self.stock.model, turns, stop, settings)


def choose_batches(inputs: Inputs, count: int) -> tuple[list[Batch], list[Batch]]:
    """Shuffled batches from all through a run, and as many that are grouped by length."""
    config = inputs.config
    corpus = inputs.collection.by_passage
    spans = config.pseudo_queries.model_copy(update={"model": None})
    pseudo_queries = list(make_pseudo_queries(corpus.documents, spans, config.seed, "cpu"))
    stages = stage_examples(corpus, inputs.splits, pseudo_queries, config.train.document_words)
    plan = Batches(stages, corpus.documents, config.train, config.seed)

    def spread(batches: Sequence[Batch], count: int) -> list[Batch]:
        return [batches[(2 * index + 1) * len(batches) // (2 * count)] for index in range(count)]

    pool = spread(plan, min(GROUPED_BATCHES, len(plan)))
    examples = [pair for batch in pool for pair in zip(batch.queries, batch.documents, strict=True)]
    examples.sort(key=lambda example: len(inputs.template.encode(example[0])))
    size = config.train.batch_size
    groups = [examples[start : start + size] for start in range(0, len(examples), size)]
    grouped = [Batch("queries", [q for q, _ in group], [d for _, d in group]) for group in groups]
    return spread(plan, count), spread(grouped, count)


def compare_steps(inputs: Inputs, repeats: int) -> list[Finding]:
    pair = Pair(inputs)
    device = inputs.teacher.device
    shuffled, grouped = choose_batches(inputs, repeats + 1)
    every = inputs.config.speak.rollout_every
    same = partial(require_same, bfloat16=inputs.teacher.autocast)
    same("A retrieval step", pair.our_step(shuffled[0]), pair.stock_step(shuffled[0]))
    # By now the students have left their teacher, so the speak loss is not zero.
    samples = [pair.our_draw(0, 1)]
    steps = (pair.our_step, pair.stock_step)
    same("A SpeakGR step", *(step(grouped[0], samples[0]) for step in steps))
    pair.stock_draw(0)

    times = interleave(
        {
            "our shuffled": lambda n: pair.our_step(shuffled[n]),
            "stock shuffled": lambda n: pair.stock_step(shuffled[n]),
            "our grouped": lambda n: pair.our_step(grouped[n]),
            "stock grouped": lambda n: pair.stock_step(grouped[n]),
            "our draw": lambda n: samples.append(pair.our_draw(n, 1)),
            "stock draw": pair.stock_draw,
            "our draw ahead": lambda n: pair.our_draw(n, every),
            "our update": lambda n: pair.our_step(shuffled[n], samples[n]),
            "stock update": lambda n: pair.stock_step(shuffled[n], samples[n]),
        },
        repeats,
        device,
    )
    ahead = times["our update"] + times["our draw ahead"] / every
    fresh = times["our update"] + times["our draw"]
    stock_speakgr = times["stock update"] + times["stock draw"]
    log.info(
        "Median seconds: %s.", ", ".join(f"{name} {np.median(t):.3g}" for name, t in times.items())
    )
    _note_padding(pair, {"shuffled": shuffled[1:], "length-grouped": grouped[1:]})
    _note_profiles(pair, shuffled[-1], samples[-1])
    return [
        Finding("retrieval step (s)", times["our shuffled"], times["stock shuffled"]),
        Finding("retrieval step, length-grouped (s)", times["our grouped"], times["stock grouped"]),
        Finding("SpeakGR step (s)", ahead, stock_speakgr),
        Finding("SpeakGR step, rollout_every=1 (s)", fresh, stock_speakgr),
        Finding("SpeakGR over SFT", ahead, times["our shuffled"], is_cost=True),
    ]


def compare_with_trl(inputs: Inputs, repeats: int) -> list[Finding]:
    """On batches grouped by length. TRL's time is that of the better of its two layouts."""
    if not has_trl():
        log.warning("TRL is not installed, so its rows are left out. To have them: %s", INSTALL)
        return []
    pair = Pair(inputs)
    speak = inputs.config.speak
    batches = choose_batches(inputs, repeats + 1)[1]
    prompts = pair.method.context.prompts
    with TemporaryDirectory() as scratch:
        trl = Trl(pair.stock, pair.config, scratch)
        waiting = list[Rollout]()

    def theirs(number: int, *, flat: bool, speaks: bool = False) -> float:
        first = number * speak.rollout_every * speak.prompts  # as in our draw
        turns = range(first, first + speak.prompts * speaks)
        batch = batches[number]
        some = [prompts[turn % len(prompts)] for turn in turns]
        return trl.step(batch.queries, pair.sids[batch.documents], flat, some)

    def draw(number: int) -> None:
        waiting[:] = pair.our_draw(number, speak.rollout_every)[: speak.prompts]

    works: dict[str, Callable[[int], object]] = {
        "ours": lambda n: pair.our_step(batches[n]),
        "padded": partial(theirs, flat=False),
        "flat": partial(theirs, flat=True),
        "our draw": draw,
        "our update": lambda n: pair.our_step(batches[n], waiting),
        "distilling": partial(theirs, flat=False, speaks=True),
    }
    for work in works.values():
        work(0)
    times = interleave(works, repeats, inputs.teacher.device)
    best = min(times["padded"], times["flat"], key=np.median)
    ours = times["our update"] + times["our draw"] / speak.rollout_every
    return [
        Finding("retrieval step, TRL (s)", times["ours"], best),
        Finding("SpeakGR step, TRL (s)", ours, times["distilling"] - times["padded"] + best),
    ]


def _note_padding(pair: Pair, kinds: dict[str, list[Batch]]) -> None:
    for kind, batches in kinds.items():
        real = padded = packed = 0
        for batch in batches:
            levels = pair.config.sids.levels
            encode = pair.ours.template.encode
            lengths = [len(encode(query)) + levels for query in batch.queries]
            real = real + sum(lengths)
            padded = padded + max(lengths) * len(lengths)
            packed += pair.ours.teacher_force(batch.queries, pair.sids[batch.documents]).ids.numel()
        log.info(
            "A %s batch takes %.0f tokens the stock way, %.0f%% of them padding, and %.0f ours.",
            *(kind, padded / len(batches), 100 * (1 - real / padded), packed / len(batches)),
        )


def _note_profiles(pair: Pair, batch: Batch, rollouts: list[Rollout]) -> None:
    device = pair.ours.model.device
    works: dict[str, Callable[[], object]] = {
        "retrieval step": partial(pair.our_step, batch),
        "SpeakGR update": partial(pair.our_step, batch, rollouts),
        "draw ahead": partial(pair.our_draw, 1, pair.config.speak.rollout_every),
    }
    for name, work in works.items():
        took = seconds(work, device)
        rate = matmul_rate(device, bfloat16=pair.ours.model.autocast)
        operations, shares = where_time_goes(work, device)
        log.info(
            "Our %s does %.3g GFLOP in %.3g s, %.0f%% of the matmul rate of %.0f GFLOP/s: %s.",
            *(name, operations / 1e9, took, 100 * operations / took / rate, rate / 1e9, shares),
        )


def compare_kl(positions: int, tokens: int, hidden: int, device: torch.device) -> list[Finding]:
    vocabulary = Vocabulary(tokens, first_sid=tokens, levels=1, codes=8)
    lm: Any = tiny_model(vocabulary.sid_rows.stop, hidden_size=hidden, initializer_range=0.02)
    teacher = SidModel(deepcopy(lm).requires_grad_(False), vocabulary).to(device)
    student = SidModel(lm, vocabulary).to(device)
    text = vocabulary.text_rows
    generator = torch.Generator().manual_seed(0)
    original, states = torch.randn(2, positions, hidden, generator=generator).to(device)
    wanted = [states.requires_grad_(), student.lm.lm_head.weight]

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
