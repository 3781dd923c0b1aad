"""Measure what ORBIT's check costs, and what caching a frozen model's hidden states saves."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from speakgr.config import with_overrides
from speakgr.correcting.tuition import encode_answer, new_student, question_template, teach
from speakgr.data.pairs import read_pairs
from speakgr.experiment.inputs import Inputs
from speakgr.measure.distance import InitialSigns
from speakgr.model.weights import shared_weights
from speakgr_bench import stock
from speakgr_bench.gauges import Finding, interleave, log, require_same
from speakgr_bench.steps import Students


def compare_sign_checks(inputs: Inputs) -> list[Finding]:
    """Time ORBIT's count of flipped signs against the plain way, and log its cost per step."""
    pair = Students(inputs)
    weights = list(shared_weights(pair.ours.model))  # views, which follow the training
    originals = list(shared_weights(inputs.teacher))
    signs = InitialSigns(originals)
    works: dict[str, Callable[[int], Any]] = {
        "step": pair.our_step,
        "ours": lambda _: signs.dissimilarity(weights),
        "stock": lambda _: stock.sign_dissimilarity(weights, originals),
    }
    pair.our_step(0)  # so that some signs have flipped
    ours = works["ours"](0)
    theirs = works["stock"](0)
    require_same("The fraction of flipped signs, in millionths", 1e6 * ours, 1e6 * theirs)
    times = interleave(works, inputs.teacher.device)
    check = np.median(times["ours"])
    whole = np.median(times["step"])
    log.info(
        "ORBIT's check costs %.1f%% of a retrieval step of %.3g s.", 100 * check / whole, whole
    )
    return [Finding("ORBIT's check of signs (s)", times["ours"], times["stock"])]


def compare_caching(inputs: Inputs) -> list[Finding]:
    """Time a correction's supervised stage on the sample's exam, with and without the cache.

    The time with the cache includes building it.
    """
    base = inputs.teacher
    config = with_overrides(inputs.config, {"correct.dpo_steps": 0})
    encode = partial(encode_answer, question_template(inputs.template.tokenizer, config))
    pairs = [pair for pair in read_pairs("sample") if pair.part == "trained"]
    right = [encode(pair.question, pair.answers[0]) for pair in pairs]

    def losses(cache: bool, epochs: int) -> list[float]:
        own = with_overrides(config, {"correct.epochs": epochs})
        records = teach(new_student(base, "crn", own), base, right, {}, own, cache=cache)
        return [record["loss"] for record in records]

    epochs = config.correct.epochs
    require_same("A correction's losses", losses(True, 1), losses(False, 1), bfloat16=base.autocast)
    works = {"ours": lambda _: losses(True, epochs), "stock": lambda _: losses(False, epochs)}
    times = interleave(works, base.device, repeats=1)  # each is itself 80 steps
    name = f"correction, {epochs} epochs, against no cache (s)"
    return [Finding(name, times["ours"], times["stock"])]
