"""A Hugging Face model that retrieves and speaks. It needs no config and no run folder."""

from speakgr.model.constrained import SidLogitsProcessor
from speakgr.model.drift import drift_text
from speakgr.model.embedding import embed
from speakgr.model.grounding import ground_sids
from speakgr.model.network import SidModel
from speakgr.model.pretrained import load_original
from speakgr.model.retriever import Retriever, new_retriever
from speakgr.model.rollouts import Rollout, roll_out, speak_loss, stop_ids
from speakgr.model.shift import constant_direction, lower_logits
from speakgr.model.vocabulary import grow_vocabulary
from speakgr.utils.templates import make_template

__all__ = [
    "Retriever", "Rollout", "SidLogitsProcessor", "SidModel", "constant_direction", "drift_text",
    "embed", "ground_sids", "grow_vocabulary", "load_original", "lower_logits", "make_template",
    "new_retriever", "roll_out", "speak_loss", "stop_ids",
]  # fmt: skip
