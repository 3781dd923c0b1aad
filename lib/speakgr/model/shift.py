"""Keep SID tokens out of ordinary text, by subtracting one vector from all their embeddings.

Retrieval normalises within a SID level and the speak loss within V_text, so no loss lowers a SID
token against a text token. For the same reason, lowering all SID logits together changes no loss.
The head has no bias that could do it, but the model's last states have a nearly constant component.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from speakgr.model.network import SidModel
from speakgr.model.vocabulary import Rows
from speakgr.utils.sequences import batched
from speakgr.utils.templates import TokenIds

RIDGE = 0.03  # relative to the states' mean square; less fits better, but with a longer vector
SEQUENCES_IN_A_PASS = 16


@torch.no_grad()
def constant_direction(model: SidModel, sequences: Sequence[TokenIds]) -> Tensor:
    """Return a vector u whose product with each of the model's last states is about 1: (hidden,).

    It is the ridge regression of 1 on the states H of the sequences' n tokens:

        M = HᵀH / n        u = (M + RIDGE · mean(diag M) · I)⁻¹ · mean(H)

    A prefix that several sequences of one pass share counts once.
    """
    passes = []
    for some in batched(sequences, SEQUENCES_IN_A_PASS):
        tokens = model.pack(some, last=[len(ids) for ids in some])
        passes.append(model.states(replace(tokens, wanted=tokens.wanted.unique())))
    states = torch.cat(passes).cpu().double()
    moment = states.T @ states / len(states)
    ridge = RIDGE * moment.diag().mean() * torch.eye(len(moment))
    return torch.linalg.solve(moment + ridge, states.mean(0)).float()


@torch.no_grad()
def lower_logits(model: SidModel, rows: Rows, direction: Tensor, nats: float) -> None:
    """Lower some tokens' logits by about `nats`, by changing their rows of the head in place.

    direction: (hidden,), from `constant_direction`. Call this before training, since a tied head's
    rows are also the input embeddings.
    """
    if model.logit_cap:  # near the cap, all the lowered logits would be squeezed into one value
        nats = min(nats, model.logit_cap / 2)
    head = model.lm.get_output_embeddings().weight
    head[rows] -= (nats / model.logit_scale * direction).to(head)
