"""Weight decay, which moves the weights towards zero and not towards the base model's."""

from speakgr.methods.base import CHOOSES_WEIGHTS, Context, Groups, Method


class WeightDecay(Method):
    """Shrink every matrix by the fraction learning rate × strength at each step."""

    sections = ("weight_decay",)
    roles = (CHOOSES_WEIGHTS,)

    def prepare(self, context: Context) -> Groups:
        """Return a group of matrices, which decay, and one of norms and biases, which do not."""
        weights = list(context.student.parameters())
        matrices = [weight for weight in weights if weight.dim() > 1]
        vectors = [weight for weight in weights if weight.dim() <= 1]
        return [
            {"params": matrices, "weight_decay": context.config.weight_decay.strength},
            {"params": vectors},
        ]
