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


def python(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


run = Path(sys.argv[1])
model = run / runs.Run(run).choose_method() / runs.MODEL_FOLDER
works = {
    "ours": lambda _: python("-m", "speakgr", "search", run, "Who won the game?"),
    "bare": lambda _: python("-c", BARE, model),
}
times = interleave(works, torch.device("cpu"))
name = "search from a cold start, over a bare load"
print(json.dumps([Finding(name, *times.values(), is_cost=True).record()], indent=1))
