"""A user's methods. The run beside this file is tied to this text, so it must never change."""

import os

from speakgr.methods import Method, SpeakGR

SCALE = 0.5


class FromFile(Method):
    def loss(self, model, step):
        return model.lm.model.norm.weight.square().mean()


def divergence(teacher, student):
    return SCALE * (teacher - student).square().mean(-1)


class InLesson(SpeakGR):
    def token_divergence(self, teacher_logits, student_logits):
        return divergence(teacher_logits, student_logits)


class Given(SpeakGR):
    def __init__(self, strength):
        self.strength = strength

    def token_divergence(self, teacher_logits, student_logits):
        return self.strength * super().token_divergence(teacher_logits, student_logits)

    def after_update(self, model, step):
        if step.index == 5 and "STOP_TRAINING" in os.environ:
            raise KeyboardInterrupt
        return super().after_update(model, step)
