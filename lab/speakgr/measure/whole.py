"""A model that need not come apart into a backbone and a head, to measure its drift."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from speakgr.model.network import Wrapper
from speakgr.model.packing import Tokens
from speakgr.model.vocabulary import Vocabulary


@dataclass
class WholeModel(Wrapper):
    """Any causal model, measured through its own forward pass. Its states are its logits."""

    lm: Any
    vocabulary: Vocabulary
    autocast: bool = False

    def states(self, tokens: Tokens) -> Tensor:
        """For one sequence, all of which is wanted: (positions, rows)."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocast):
            logits = self.lm(input_ids=tokens.ids.to(self.device)).logits
        return logits[0, -tokens.ids.shape[1] :]  # prompt tuning puts positions before them

    def head(self, states: Tensor, rows: slice) -> Tensor:
        return states[:, rows].float()
