"""A user's methods. The run beside this file was trained with them."""

import os

from speakgr.methods import Method, SpeakGR


class FromFile(Method):
    def loss(self, model, step):
        return model.lm.model.norm.weight.square().mean()


class Given(SpeakGR):
    def __init__(self, strength):
        self.strength = strength

    def token_divergence(self, teacher_logits, student_logits):
        return self.strength * super().token_divergence(teacher_logits, student_logits)

    def after_update(self, model, step):
        if step.index == 5 and "STOP_TRAINING" in os.environ:
            raise KeyboardInterrupt
        return super().after_update(model, step)
