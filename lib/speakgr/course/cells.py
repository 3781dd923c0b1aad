"""What the cells that write the method out need from a notebook's parameters."""

import atexit
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd
import plotly.graph_objects as go
import torch

from speakgr.course.run import hide_progress_bars, model_name
from speakgr.data.readers.sources import load_corpus
from speakgr.headless.parameters import REFERENCE, lesson_config
from speakgr.measure.machine import choose_device
from speakgr.report import plots

Overrides = Mapping[str, Any] | Sequence[str] | str | None
MEAN_POOLED = "sentence-transformers/all-MiniLM-L6-v2"  # as notebook 01 pools


@dataclass(frozen=True, repr=False)
class Setup:
    model: str  # a name for `load_original`
    device: torch.device
    has_embedder: bool  # the profile's is one that notebook 01 can write out

    def __repr__(self) -> str:
        return f"These cells use {model_name(self.model)}, in float32."

    @property
    def embedder(self) -> str:
        """A name for transformers and for sentence-transformers."""
        return MEAN_POOLED if self.has_embedder else _tiny_encoder()

    @property
    def documents(self) -> list[str]:
        return list(load_corpus("sample").documents.values())

    def curves(self, **histories: Sequence[Mapping[str, float]]) -> go.Figure:
        """Each history has a record for every step. Each key of the records gets a panel."""
        steps = pd.DataFrame(
            {"method": method, "step": step, **record}
            for method, history in histories.items()
            for step, record in enumerate(history, start=1)
        )
        title = f"Your steps on {model_name(self.model)}"
        return plots.curves(steps, *steps.columns.drop(["method", "step"]), title=title)


def cell_setup(
    profile: str = "course",
    model: str | None = None,
    overrides: Overrides = None,
) -> Setup:
    """The profile's model and device. `reference` downloads nothing, so it gets the tiny model."""
    hide_progress_bars()
    config = lesson_config(profile, model=model, overrides=overrides)
    name = "tiny" if profile == REFERENCE else config.model.name
    has_embedder = name != "tiny" and config.sids.embedder == MEAN_POOLED
    return Setup(name, choose_device(config.device), has_embedder)


@cache
def _tiny_encoder() -> str:
    """The folder of a random BERT, which lasts as long as the process."""
    from transformers import AutoConfig, AutoModel

    from speakgr.model.pretrained import tiny_tokenizer

    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    tokenizer = tiny_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer.chat_template = None
    sizes = {"hidden_size": 32, "intermediate_size": 64, "max_position_embeddings": 1024}
    config = AutoConfig.for_model(
        "bert", vocab_size=len(tokenizer), num_hidden_layers=1, num_attention_heads=1, **sizes
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
