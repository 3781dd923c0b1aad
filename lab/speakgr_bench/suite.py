"""List the bench's comparisons, and run those that are asked for."""

import gc
from collections.abc import Collection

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
    """Run these `parts` on the model and data of `config`, and return their findings."""
    if unknown := [part for part in parts if part not in PARTS]:
        raise UserError(f"The bench has no part {unknown[0]!r}. Choose from {', '.join(PARTS)}.")
    if config.task != "retrieval":
        raise UserError(f"task: the bench times retrieval, not {config.task}. Give other --data.")
    if random_weights:
        with with_random_weights(config) as random_config:
            inputs = read_inputs(random_config)
    else:
        inputs = read_inputs(config)
    described = describe_hardware(inputs.teacher.device)
    hardware = ", ".join(f"{name} {value}" for name, value in described.items())
    remark = ", with random weights" if random_weights else ""
    log.info("%s%s; %s.", config.model.name, remark, hardware)
    findings = []
    for part in parts:
        gc.collect()
        findings += PARTS[part](inputs)
    return findings
