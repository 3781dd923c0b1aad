"""The linear classifier by which a chat model decides whether to search. It is not in the paper.

The `chat` method, which fits it before and after training, is in the lab's `experiment/chat.py`.
"""

import torch
from torch import Tensor

MARGIN = 6.0  # the log-odds for or against the search token that the fit aims for
RIDGE = 1e-4  # the penalty on the change to the search token's embedding


def fit_switch(states: Tensor, odds: Tensor, signs: Tensor) -> Tensor:
    """Return a small change to the search token's row of the head that separates the turns.

    It minimises a squared hinge loss on sign · log-odds, with a ridge penalty on the change.
    states: (turns, hidden). odds: (turns,), the current log-odds of a search. signs: (turns,),
    1 where a search is due and −1 elsewhere. Returns (hidden,).
    """
    states, odds, signs = (part.cpu().double() for part in (states, odds, signs))
    ridge = RIDGE * states.square().sum(1).mean()
    change = states.new_zeros(states.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([change], max_iter=300, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        """Compute the loss and its gradient, as L-BFGS asks."""
        optimiser.zero_grad()
        shortfall = (MARGIN - signs * (odds + states @ change)).relu()
        loss = shortfall.square().mean() + ridge * change.square().sum()
        loss.backward()
        return loss

    optimiser.step(closure)
    return change.detach()
