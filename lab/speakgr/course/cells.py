"""Set up the cells in which a notebook writes the method out, and recall earlier lessons' code."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import pandas as pd
import plotly.graph_objects as go
import torch
from torch import Tensor

from speakgr.course.run import hide_progress_bars
from speakgr.data.readers.sources import load_corpus
from speakgr.headless.parameters import Overrides, lesson_config
from speakgr.losses import retrieval_loss
from speakgr.measure.machine import choose_device
from speakgr.report import plots
from speakgr.runs.opened import model_name

if TYPE_CHECKING:
    from speakgr.model import SidModel
    from speakgr.utils.templates import Tokenizer

MEAN_POOLED = "sentence-transformers/all-MiniLM-L6-v2"  # notebook 01 mean-pools it by hand
QUERIES = ["Who makes honey?", "What do wasps eat?", "Why are there tides?", "How is glass made?"]


class Setup:
    """Hold the settings, model name and device that a notebook's parameters choose."""

    def __init__(
        self, profile: str = "course", model: str | None = None, overrides: Overrides = None
    ) -> None:
        hide_progress_bars()
        self.config = lesson_config(profile, model=model, overrides=overrides)
        self.model = self.config.model.name  # for load_original
        self.device = choose_device(self.config.device)

    def __repr__(self) -> str:
        return f"These cells use {model_name(self.model)}, in float32."

    @property
    def embedder(self) -> str:
        """Return an embedder's name that both transformers and sentence-transformers can load.

        It is a tiny random encoder if the model is tiny, or the settings name another embedder.
        """
        is_real = self.model != "tiny" and self.config.sids.embedder == MEAN_POOLED
        return MEAN_POOLED if is_real else _tiny_encoder()

    @property
    def documents(self) -> list[str]:
        """Return the texts of the sample corpus."""
        return list(load_corpus("sample").documents.values())

    def curves(self, **histories: Sequence[Mapping[str, float]]) -> go.Figure:
        """Plot training histories, which are given by method name and have a record for each step.

        Each key of the records gets a panel.
        """
        steps = pd.DataFrame(
            {"method": method, "step": step, **record}
            for method, history in histories.items()
            for step, record in enumerate(history, start=1)
        )
        title = f"Your steps on {model_name(self.model)}"
        return plots.curves(steps, *steps.columns.drop(["method", "step"]), title=title)


def four_queries(
    teacher: "SidModel", tokenizer: "Tokenizer"
) -> tuple["SidModel", Callable[[], Tensor]]:
    """Return a new student, and a function that computes its retrieval loss on four queries.

    They are the queries of notebook 02, and the loss is the mean over their SID tokens.
    """
    from speakgr.model import make_template, new_retriever

    template = make_template(tokenizer, "Query: {query}\n")
    retriever = new_retriever(teacher, template, levels=2, codes=3)
    sids = torch.tensor([[0, 0], [0, 1], [1, 2], [2, 0]], device=teacher.device)
    batch = retriever.teacher_force(QUERIES, sids)
    student = retriever.model
    return student, lambda: retrieval_loss(student(batch, "retrieve"), sids) / sids.numel()


def adam(student: "SidModel", lr: float) -> Callable[[Tensor], None]:
    """Return a function that takes one AdamW step on the loss it is given, as in notebook 02."""
    optimiser = torch.optim.AdamW(student.parameters(), lr, weight_decay=0, fused=True)

    def update(loss: Tensor) -> None:
        loss.backward()
        torch.nn.utils.clip_grad_norm_(student.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()

    return update


@cache
def _tiny_encoder() -> str:
    """Save the tiny model without its head, and return a folder that lasts until Python exits."""
    from speakgr.model.pretrained import load_pretrained

    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    lm: Any
    lm, tokenizer = load_pretrained("tiny")
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer.chat_template = None
    lm.base_model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
