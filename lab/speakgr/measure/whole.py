"""Measure the drift of a model that cannot be split into a backbone and a head."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from speakgr.model.network import Wrapper
from speakgr.model.packing import Tokens
from speakgr.model.vocabulary import Vocabulary


@dataclass
class WholeModel(Wrapper):
    """This wraps any causal model through its own forward pass, so its states are its logits."""

    lm: Any
    vocabulary: Vocabulary
    autocast: bool = False

    def states(self, tokens: Tokens) -> Tensor:
        """Return the logits at every position of one sequence, of shape (positions, vocabulary)."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocast):
            logits = self.lm(input_ids=tokens.ids.to(self.device)).logits
        return logits[0, -tokens.ids.shape[1] :]  # prompt tuning puts positions before them

    def head(self, states: Tensor, rows: slice) -> Tensor:
        """Return the logits of the tokens `rows`, in float32."""
        return states[:, rows].float()
