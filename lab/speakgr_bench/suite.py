"""Which comparisons there are."""

import gc
from collections.abc import Collection
from contextlib import nullcontext

from speakgr.config import Config
from speakgr.errors import UserError
from speakgr.experiment.inputs import read_inputs
from speakgr.measure.machine import describe_hardware
from speakgr_bench.baselines import compare_caching, compare_sign_checks
from speakgr_bench.gauges import Finding, log
from speakgr_bench.random_weights import with_random_weights
from speakgr_bench.search import compare_search, compare_tries
from speakgr_bench.steps import compare_kl, compare_steps, compare_with_trl

PARTS = {
    "steps": compare_steps,
    "search": compare_search,
    "kl": compare_kl,
    "trie": compare_tries,
    "orbit": compare_sign_checks,
    "cache": compare_caching,
    "trl": compare_with_trl,
}


def bench(
    config: Config, parts: Collection[str] = PARTS, *, random_weights: bool = False
) -> list[Finding]:
    if unknown := [part for part in parts if part not in PARTS]:
        raise UserError(f"The bench has no part {unknown[0]!r}. Choose from {', '.join(PARTS)}.")
    if config.task != "retrieval":
        raise UserError(f"task: the bench times retrieval, not {config.task}. Give other --data.")
    with with_random_weights(config) if random_weights else nullcontext(config) as loadable:
        inputs = read_inputs(loadable)
    described = describe_hardware(inputs.teacher.device)
    hardware = ", ".join(f"{name} {value}" for name, value in described.items())
    log.info("%s%s; %s.", config.model.name, ", with random weights" * random_weights, hardware)
    findings = []
    for part in parts:
        gc.collect()
        findings += PARTS[part](inputs)
    return findings
