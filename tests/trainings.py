"""A few steps of any method, on a tiny model and one batch."""

from dataclasses import replace

import torch

from speakgr.experiment.variants import resolve_variants
from speakgr.methods.batch import Batch
from speakgr.model.weights import shared_weights
from speakgr.training.loop import start_training, train
from support import make_context, make_pair

SIDS = torch.tensor([[0, 1, 2], [3, 2, 0], [1, 1, 3]])
BATCH = Batch("queries", ["bees", "how tides turn", "glass"], [0, 1, 2])
PROSE = "The tide comes in twice a day, and the moon is the cause of it. " * 20


class Training:
    def __init__(self, name, architecture="llama", **settings):
        self.teacher, self.retriever = make_pair(architecture)
        self.context = replace(make_context(self.teacher, self.retriever, **settings), prose=PROSE)
        [variant] = resolve_variants([name], self.context.config)
        self.model, self.state = self.retriever.model, start_training(variant.method, self.context)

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
