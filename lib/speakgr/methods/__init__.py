"""The training methods: SpeakGR and its baselines, one file for each."""

from speakgr.methods.adaptive import Adaptive
from speakgr.methods.base import SFT, Context, Method, Step
from speakgr.methods.batch import Batch
from speakgr.methods.chat import Chat
from speakgr.methods.crn import Crn
from speakgr.methods.lora import GatedLora, Lora
from speakgr.methods.nullspace import Nullspace
from speakgr.methods.orbit import Orbit
from speakgr.methods.replay import Replay
from speakgr.methods.soup import Interpolate, Soup
from speakgr.methods.speakgr import SpeakGR
from speakgr.methods.weight_decay import WeightDecay

__all__ = ["BUILT_IN", "SFT", "Adaptive", "Batch", "Context", "Method", "SpeakGR", "Step"]

# Each name that `--methods` takes, with the classes that train together under it.
BUILT_IN: dict[str, list[type[Method]]] = {
    "sft": [SFT],
    "speakgr": [SpeakGR],
    "adaptive": [Adaptive],
    "replay": [Replay],
    "orbit": [Orbit],
    "soup": [Soup],
    "interpolate": [Interpolate],
    "weight_decay": [WeightDecay],
    "lora": [Lora],
    "orbit_lora": [Orbit, Lora],
    "gated_lora": [GatedLora],
    "crn": [Crn],
    "nullspace": [Nullspace],
    "chat": [Chat],
}
