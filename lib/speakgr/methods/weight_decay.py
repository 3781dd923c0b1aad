"""Weight decay, which pulls towards zero and not towards the original."""

from speakgr.methods.base import CHOOSES_WEIGHTS, Context, Groups, Method


class WeightDecay(Method):
    """Each step also shrinks every matrix by rate × strength. Norms and biases are spared."""

    sections = ("weight_decay",)
    roles = (CHOOSES_WEIGHTS,)

    def prepare(self, context: Context) -> Groups:
        weights = list(context.student.parameters())
        matrices = [weight for weight in weights if weight.dim() > 1]
        return [
            {"params": matrices, "weight_decay": context.config.weight_decay.strength},
            {"params": [weight for weight in weights if weight.dim() <= 1]},
        ]
