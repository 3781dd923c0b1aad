"""The built-in methods, by name."""

from speakgr.experiment.chat import Chat
from speakgr.methods import (
    SFT,
    Adaptive,
    Crn,
    GatedLora,
    Interpolate,
    Lora,
    Method,
    Nullspace,
    Orbit,
    Replay,
    Soup,
    SpeakGR,
    WeightDecay,
)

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
