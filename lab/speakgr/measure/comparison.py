"""Run a teacher and a student over the same blocks, and compute the metrics of `mechanism`."""

import pandas as pd
import torch
from torch import Tensor

from speakgr.measure.mechanism import linear_cka, residual_drift, shared_mass, split_excess_nll
from speakgr.model import SidModel
from speakgr.model.drift import reading
from speakgr.utils.files import JsonObject

# In many models the first position's state is so long that it outweighs all the others.
POSITIONS = {"all": slice(None), "all but the first": slice(1, None)}
DETAILED_POSITIONS = 24


def measure_mechanism(teacher: SidModel, student: SidModel, blocks: Tensor) -> JsonObject:
    """Return what a method's `mechanism.json` holds. blocks: (blocks, tokens)."""
    return compare_outputs(teacher, student, blocks) | compare_layers(teacher, student, blocks)


@torch.no_grad()
def compare_outputs(teacher: SidModel, student: SidModel, blocks: Tensor) -> JsonObject:
    """Return the mean leakage, within-text change and shared mass, overall and `by_block`.

    The means are over every position that has a next token. blocks: (blocks, tokens).
    """
    means = []
    for block in blocks.to(student.device):
        tokens = reading(block.tolist())
        teacher_logits = teacher(tokens, "speak")
        states = student.states(tokens)
        text_logits = student.head(states, student.vocabulary.text_rows)
        sid_logits = student.head(states, student.vocabulary.sid_rows)
        leakage, within_text = split_excess_nll(teacher_logits, text_logits, sid_logits, block[1:])
        shared = shared_mass(teacher_logits, text_logits)
        means.append(torch.stack([leakage, within_text, shared]).mean(1).tolist())
    found = pd.DataFrame(means, columns=["leakage", "within_text", "shared_mass"])
    return found.mean().to_dict() | {"by_block": found.to_dict("list")}


@torch.no_grad()
def compare_layers(teacher: SidModel, student: SidModel, blocks: Tensor) -> JsonObject:
    """Return how far each layer's hidden states have moved from the teacher's.

    Layer 0 is the embedding, and the last follows the final norm. `longest` is the greatest norm of
    a state, the teacher's and then the student's. blocks: (blocks, tokens).
    """
    layers = list(zip(_states(teacher, blocks), _states(student, blocks), strict=True))
    drifts = [residual_drift(*pair) for pair in layers]
    summaries = {}
    for name, kept in POSITIONS.items():
        pairs = [(before[:, kept], after[:, kept]) for before, after in layers]
        summaries[name] = {
            "drift": [float(drift[:, kept].mean()) for drift in drifts],
            "cka": [
                linear_cka(before.flatten(0, 1), after.flatten(0, 1)) for before, after in pairs
            ],
            "longest": [[_greatest_norm(before), _greatest_norm(after)] for before, after in pairs],
        }
    by_position = {
        "drift": [_opening(drift) for drift in drifts],
        "teacher_norm": [_opening(before.norm(dim=-1)) for before, _ in layers],
    }
    by_block = [drift.mean(1).tolist() for drift in drifts]
    return {"layers": summaries, "by_position": by_position, "drift_by_block": by_block}


def _states(model: SidModel, blocks: Tensor) -> list[Tensor]:
    """Return each layer's states, in the model's own precision: (blocks, tokens, hidden)."""
    by_block = []
    with torch.autocast(model.device.type, torch.bfloat16, enabled=model.autocast):
        for block in blocks.to(model.device):
            output = model.backbone("speak")(block[None], output_hidden_states=True)
            by_block.append([states.float().cpu() for states in output.hidden_states])
    return [torch.cat(layer) for layer in zip(*by_block, strict=True)]


def _greatest_norm(states: Tensor) -> float:
    return round(float(states.norm(dim=-1).max()), 1)


def _opening(values: Tensor) -> list[float]:
    """Return the mean over blocks at each of the first positions. values: (blocks, tokens)."""
    return [round(value, 4) for value in values.mean(0)[:DETAILED_POSITIONS].tolist()]
