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
    """Train on L = L_ret + λ_t · L_speak, where the speak loss of step t decides λ_(t+1)."""

    sections = ("adaptive", "speak")
    ignores = ("speak.weight",)

    def prepare(self, context: Context) -> None:
        """Set up SpeakGR and a new controller."""
        super().prepare(context)
        self.controller = context.config.adaptive.controller()
        # The value that λ takes when stage 2 begins. It is None once that has happened.
        self.coming_reset = context.config.adaptive.stage_2_weight

    @property
    def weight(self) -> float:
        """Return the controller's λ for the coming step."""
        return self.controller.weight

    def loss(self, model: nn.Module, step: Step) -> Iterator[Tensor]:
        """Return the terms of λ_t · L_speak, after resetting λ if stage 2 begins here."""
        if step.index == 0:  # the controller is scaled to the run's length, which `prepare` lacks
            self.controller = self.context.config.adaptive.controller(step.total)
        if step.stage == "pseudo_queries" and self.coming_reset is not None:
            self.controller.weight = self.coming_reset
            self.coming_reset = None
        return super().loss(model, step)

    def after_update(self, model: SidModel, step: Step) -> dict[str, Any]:
        """Let the controller choose the next λ, and add its smoothed KL to the history."""
        record = super().after_update(model, step)
        self.controller.update(self.kl)
        return record | {"smoothed_kl": self.controller.smoothed_kl}

    def state_dict(self) -> State:
        """Return SpeakGR's state together with the controller's."""
        own = {"controller": asdict(self.controller), "coming_reset": self.coming_reset}
        return super().state_dict() | own

    def load_state_dict(self, state: State) -> None:
        """Restore SpeakGR's state and the controller."""
        super().load_state_dict(state)
        self.controller = Controller(**state["controller"])
        self.coming_reset = state["coming_reset"]
