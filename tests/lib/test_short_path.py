"""The training loop of docs/api.md, which needs `speakgr.model` and the core modules alone."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from speakgr.methods import Batch, Context, SpeakGR
from speakgr.model import ground_sids, make_template, new_retriever
from speakgr.training.loop import start_training, train
from support import make_settings

PAGE = (Path(__file__).parents[2] / "docs/api.md").read_text(encoding="utf-8")
SCRIPT = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
TINY = re.sub(r"NAME, EMBEDDER = .*", 'NAME, EMBEDDER = "tiny", "hashed"', SCRIPT)


def test_the_script_gives_the_losses_of_our_own_loop():
    exec(TINY, found := {})
    teacher, tokenizer, documents = (found[name] for name in ("teacher", "tokenizer", "documents"))
    plain = {"lr": 3e-4, "warmup_steps": 0, "decay_share": 0, "sid_lr_scale": 1}
    speak = {"prompts": 2, "max_tokens": 16, "rollout_every": 1}
    config = make_settings(train=plain, speak=speak)
    ours = new_retriever(teacher, make_template(tokenizer), levels=2, codes=3)
    ground_sids(ours, documents, found["sids"])
    state = start_training(
        SpeakGR(), Context(config, ours.model, teacher, tokenizer, found["prompts"])
    )
    batches = [Batch("documents", documents, [0, 1, 2, 3])] * found["STEPS"]
    train(state, ours, found["sids"], batches, config.train)
    assert state.history[-1]["speak_loss"] > 1e-3  # so it counts at the tolerance below
    assert found["losses"] == pytest.approx([record["loss"] for record in state.history], rel=1e-4)


def test_the_script_loads_no_settings_and_nothing_of_the_lab():
    code = f"{TINY}\nimport json, sys\nprint(json.dumps(list(sys.modules)))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    modules = json.loads(done.stdout.splitlines()[-1])
    assert not {"pydantic", "datasets", "plotly", "speakgr.config"} & set(modules)
