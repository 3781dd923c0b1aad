"""Adaptive SpeakGR: the controller sets λ from the speak loss that it observes."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from torch import Tensor, nn

from speakgr.controller import Controller
from speakgr.methods.base import Context, State, Step
from speakgr.methods.speakgr import SpeakGR
from speakgr.model import SidModel


class Adaptive(SpeakGR):
    """L = L_ret + λ_t · L_speak. Step t's speak loss decides λ_(t+1)."""

    sections = ("adaptive", "speak")
    ignores = ("speak.weight",)

    def prepare(self, context: Context) -> None:
        super().prepare(context)
        self.controller = context.config.adaptive.controller()
        self.coming_reset = context.config.adaptive.stage_2_weight

    @property
    def weight(self) -> float:
        return self.controller.weight

    def loss(self, model: nn.Module, step: Step) -> Iterator[Tensor]:
        if step.index == 0:  # the run's length is known from here on
            self.controller = self.context.config.adaptive.controller(step.total)
        if step.stage == "pseudo_queries" and self.coming_reset is not None:
            self.controller.weight = self.coming_reset
            self.coming_reset = None
        return super().loss(model, step)

    def after_update(self, model: SidModel, step: Step) -> dict[str, Any]:
        record = super().after_update(model, step)
        self.controller.update(self.kl)
        return record | {"smoothed_kl": self.controller.smoothed_kl}

    def state_dict(self) -> State:
        own = {"controller": asdict(self.controller), "coming_reset": self.coming_reset}
        return super().state_dict() | own

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.controller = Controller(**state["controller"])
        self.coming_reset = state["coming_reset"]
