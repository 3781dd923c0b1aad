"""The training methods: SpeakGR and its baselines, one file for each."""

from speakgr.methods.adaptive import Adaptive
from speakgr.methods.base import SFT, Context, Method, Step
from speakgr.methods.batch import Batch
from speakgr.methods.crn import Crn
from speakgr.methods.lora import GatedLora, Lora
from speakgr.methods.nullspace import Nullspace
from speakgr.methods.orbit import Orbit
from speakgr.methods.replay import Replay
from speakgr.methods.soup import Interpolate, Soup
from speakgr.methods.speakgr import SpeakGR
from speakgr.methods.weight_decay import WeightDecay

__all__ = [
    "SFT", "Adaptive", "Batch", "Context", "Crn", "GatedLora", "Interpolate", "Lora", "Method",
    "Nullspace", "Orbit", "Replay", "Soup", "SpeakGR", "Step", "WeightDecay",
]  # fmt: skip
