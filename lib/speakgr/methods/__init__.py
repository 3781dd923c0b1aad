"""Ways of keeping language, one short file each."""

from speakgr.methods.adaptive import Adaptive
from speakgr.methods.base import SFT, Context, Method, Step
from speakgr.methods.batch import Batch
from speakgr.methods.speakgr import SpeakGR

__all__ = ["SFT", "Adaptive", "Batch", "Context", "Method", "SpeakGR", "Step"]
