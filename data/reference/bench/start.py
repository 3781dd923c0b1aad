"""`speakgr search RUN` from a cold start, beside a bare load of its model by transformers."""

import json
import subprocess
import sys
from pathlib import Path

import torch

from speakgr import runs
from speakgr_bench.gauges import Finding, interleave

BARE = """
import sys
from transformers import AutoModelForCausalLM, AutoTokenizer
AutoModelForCausalLM.from_pretrained(sys.argv[1]), AutoTokenizer.from_pretrained(sys.argv[1])
"""

run = Path(sys.argv[1])
commands = {
    "ours": ["-m", "speakgr", "search", str(run), "Who won the game?"],
    "bare": ["-c", BARE, str(run / runs.choose_method(run, None) / runs.MODEL_FOLDER)],
}
works = {
    name: lambda _, command=command: subprocess.run(
        [sys.executable, *command], check=True, capture_output=True
    )
    for name, command in commands.items()
}
times = interleave(works, 5, torch.device("cpu"))
name = "search from a cold start, over a bare load"
print(json.dumps([Finding(name, times["ours"], times["bare"], is_cost=True).record()], indent=1))
