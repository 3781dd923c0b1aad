"""Our own rival: an adapter that is on only while the model retrieves."""

from typing import Any, ClassVar

from speakgr.methods.base import Context, Method
from speakgr.methods.lora import add_adapter


class GatedLora(Method):
    """Speech is the original's exactly. The price: the caller must say which mode it wants."""

    sections: ClassVar[tuple[str, ...]] = ("lora",)
    needs_whole_weights = True

    def prepare(self, context: Context) -> list[dict[str, Any]]:
        return add_adapter(context, gated=True)
