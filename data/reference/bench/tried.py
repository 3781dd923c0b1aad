"""What each saving is worth in a retrieval step, and what two others would be."""

import json
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from unittest.mock import patch

import torch

from speakgr.bench.gauges import interleave
from speakgr.bench.steps import Pair, choose_batches
from speakgr.config import load_config
from speakgr.inputs import read_inputs
from speakgr.measure.machine import matmul_rate, seconds

inputs = read_inputs(load_config("laptop", {"data.source": "xquad", "device": "cpu"}))
pair, batches, cpu = Pair(inputs), choose_batches(inputs, 6)[0], torch.device("cpu")
model = pair.ours.model
compiled = {layer: torch.compile(layer.forward, dynamic=True) for layer in model.layers}


def step(number: int, *changes: tuple[object, str, object]) -> None:
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(patch.object(*change))
        pair.our_step(batches[number])


def changed(*changes: tuple[object, str, object]) -> Callable[[int], None]:
    return lambda number: step(number, *changes)


works = {
    "as it is": changed(),
    "padded rows": changed((model, "longest_shared", 0)),
    "dense table gradients": changed((model, "sparse_tables", nullcontext)),
    "compiled layers": changed(*((layer, "forward", fast) for layer, fast in compiled.items())),
}
first = {name: seconds(partial(work, 0), cpu) for name, work in works.items()}
found = {
    "first step (s)": first,
    "median step (s)": interleave(works, 5, cpu),
    "matmul (GFLOP/s)": {
        "float32": matmul_rate(cpu) / 1e9,
        "bfloat16": matmul_rate(cpu, bfloat16=True) / 1e9,
    },
}
print(json.dumps(found, indent=1))
