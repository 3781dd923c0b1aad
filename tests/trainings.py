"""A few steps of any method, on a tiny model and one batch."""

import re
from dataclasses import replace
from pathlib import Path

import torch

from speakgr import methods
from speakgr.methods.batch import Batch
from speakgr.methods.combined import Combined
from speakgr.model.weights import shared_weights
from speakgr.training.loop import start_training, train
from support import make_context, make_pair

SIDS = torch.tensor([[0, 1, 2], [3, 2, 0], [1, 1, 3]])
BATCH = Batch("queries", ["bees", "how tides turn", "glass"], [0, 1, 2])
PROSE = "The tide comes in twice a day, and the moon is the cause of it. " * 20
# The library's methods, by the names that the lab gives them.
CLASSES = {
    "sft": [methods.SFT],
    "speakgr": [methods.SpeakGR],
    "adaptive": [methods.Adaptive],
    "replay": [methods.Replay],
    "orbit": [methods.Orbit],
    "soup": [methods.Soup],
    "interpolate": [methods.Interpolate],
    "weight_decay": [methods.WeightDecay],
    "lora": [methods.Lora],
    "orbit_lora": [methods.Orbit, methods.Lora],
    "gated_lora": [methods.GatedLora],
    "crn": [methods.Crn],
    "nullspace": [methods.Nullspace],
}


def make_method(request):
    """Return the method for a name such as `lora+speakgr`, an object, or a tuple of those."""
    parts = []
    for piece in request if isinstance(request, tuple) else [request]:
        if isinstance(piece, str):
            parts += [cls() for name in piece.split("+") for cls in CLASSES[name]]
        else:
            parts.append(piece)
    return Combined(*parts) if len(parts) > 1 else parts[0]


def from_manual(name, **names):
    """Run the example of docs/api.md that defines a class or a function, and return that."""
    page = (Path(__file__).parents[1] / "docs/api.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    [example] = [one for one in examples if re.search(rf"(?m)^(class|def) {name}\(", one)]
    exec(example, names)
    return names[name]


class Training:
    def __init__(self, request, architecture="llama", **settings):
        self.teacher, self.retriever = make_pair(architecture)
        self.context = replace(make_context(self.teacher, self.retriever, **settings), prose=PROSE)
        self.model = self.retriever.model
        self.state = start_training(make_method(request), self.context)

    def take(self, steps, *after_step):
        settings = self.context.config.train
        train(self.state, self.retriever, SIDS, [BATCH] * steps, settings, *after_step)
        return self

    def change(self):
        """θ − θ_init, as one vector."""
        now, first = (flat(shared_weights(model)) for model in (self.model, self.teacher))
        return now - first

    def sid_rows(self):
        return self.model.lm.get_input_embeddings().weight[self.model.vocabulary.sid_rows].clone()


def flat(weights):
    return torch.cat([weight.flatten() for weight in weights])
