"""What ORBIT's check costs, and what caching a frozen model's states saves."""

import logging
from functools import partial

import numpy as np
import torch

from speakgr.config import with_overrides
from speakgr.correcting.tuition import encode_answer, new_student, question_template, teach
from speakgr.data.pairs import read_pairs
from speakgr.experiment.inputs import Inputs
from speakgr.measure.distance import InitialSigns
from speakgr.methods import SFT, Step
from speakgr.model.weights import shared_weights
from speakgr.training.loop import start_training, take_step
from speakgr_bench import stock
from speakgr_bench.gauges import Finding, interleave, require_same
from speakgr_bench.steps import choose_batches

log = logging.getLogger("speakgr.bench")


def compare_sign_checks(inputs: Inputs, repeats: int) -> list[Finding]:
    config = inputs.config
    student = inputs.new_student()
    teacher = inputs.teacher
    state = start_training(SFT(), inputs.context(config, student))
    batches = choose_batches(inputs, repeats + 1)[0]
    signs = InitialSigns(shared_weights(teacher))
    sids = torch.randint(config.sids.codes, (len(inputs.collection.passages), config.sids.levels))

    def step(number: int) -> None:
        step = Step(number, len(batches), "queries")
        take_step(state, student, batches[number], sids, step, config.train)

    def ours(_: int) -> float:
        return signs.dissimilarity(shared_weights(student.model))

    def theirs(_: int) -> float:
        return stock.sign_dissimilarity(shared_weights(student.model), shared_weights(teacher))

    step(0)
    require_same("The share of flipped signs, in millionths", 1e6 * ours(0), 1e6 * theirs(0))
    times = interleave({"step": step, "ours": ours, "stock": theirs}, repeats, teacher.device)
    check, whole = (np.median(times[name]) for name in ("ours", "step"))
    log.info(
        "ORBIT's check costs %.1f%% of a retrieval step of %.3g s.", 100 * check / whole, whole
    )
    return [Finding("ORBIT's check of signs (s)", times["ours"], times["stock"])]


def compare_caching(inputs: Inputs, repeats: int) -> list[Finding]:
    """The supervised stage on the sample's exam. Our time includes building the cache."""
    base = inputs.teacher
    config = with_overrides(inputs.config, {"correct.dpo_steps": 0})
    encode = partial(encode_answer, question_template(inputs.template.tokenizer, config))
    right = [encode(p.question, p.answers[0]) for p in read_pairs("sample") if p.part == "trained"]

    def losses(cache: bool, epochs: int) -> list[float]:
        own = with_overrides(config, {"correct.epochs": epochs})
        records = teach(new_student(base, "crn", own), base, right, {}, own, cache=cache)
        return [record["loss"] for record in records]

    bfloat16 = base.autocast
    epochs = config.correct.epochs
    require_same("A correction's losses", losses(True, 1), losses(False, 1), bfloat16=bfloat16)
    works = {"ours": lambda _: losses(True, epochs), "stock": lambda _: losses(False, epochs)}
    times = interleave(works, repeats, base.device)
    return [Finding(f"correction, {epochs} epochs, against no cache (s)", *times.values())]
