"""Which comparisons there are, and at which sizes."""

import gc
import logging
from collections.abc import Sequence
from contextlib import nullcontext

from speakgr.config import Config
from speakgr.errors import UserError
from speakgr.experiment.inputs import read_inputs
from speakgr.measure.machine import describe_hardware
from speakgr_bench.baselines import compare_caching, compare_sign_checks
from speakgr_bench.gauges import Finding
from speakgr_bench.random_weights import with_random_weights
from speakgr_bench.search import compare_search, compare_tries
from speakgr_bench.steps import compare_kl, compare_steps, compare_with_trl

PARTS = ("steps", "search", "kl", "trie", "orbit", "cache", "trl")
REPEATS = 5
SMOKE_DIVISOR = 32  # of every size, so that the tiny model's bench is a quick check
log = logging.getLogger("speakgr.bench")


def bench(
    config: Config, parts: Sequence[str] = PARTS, *, random_weights: bool = False
) -> list[Finding]:
    if unknown := [part for part in parts if part not in PARTS]:
        raise UserError(f"The bench has no part {unknown[0]!r}. Choose from {', '.join(PARTS)}.")
    if config.task != "retrieval":
        raise UserError(f"task: the bench times retrieval, not {config.task}. Give other --data.")
    with with_random_weights(config) if random_weights else nullcontext(config) as loadable:
        inputs = read_inputs(loadable)
    device = inputs.teacher.device
    hidden = inputs.teacher.text_config.hidden_size
    hardware = ", ".join(f"{name} {value}" for name, value in describe_hardware(device).items())
    log.info("%s%s; %s.", config.model.name, ", with random weights" * random_weights, hardware)
    by = SMOKE_DIVISOR if config.model.name == "tiny" else 1
    comparisons = {
        "steps": lambda: compare_steps(inputs, REPEATS),
        "trl": lambda: compare_with_trl(inputs, REPEATS),
        "search": lambda: compare_search(inputs, 320_000 // by, REPEATS),
        "kl": lambda: compare_kl(2048 // by, 151_936 // by, hidden, device),
        "trie": lambda: compare_tries(1_000_000 // by),
        "orbit": lambda: compare_sign_checks(inputs, REPEATS),
        "cache": lambda: compare_caching(inputs, repeats=1),  # each is itself 80 steps
    }
    findings = []
    for part in parts:
        gc.collect()
        findings += comparisons[part]()
    return findings
