"""CRN as a retriever: the backbone is frozen, and a small network corrects the SID logits."""

from speakgr.correction import Correction, Placement
from speakgr.methods.base import CHOOSES_WEIGHTS, Context, Groups, Method
from speakgr.methods.lora import CANNOT_DRIFT, sid_embedding_group


class Crn(Method):
    """Train the SID embeddings and a correction to the SID logits.

    No text logit depends on either, so the FKL to the teacher stays zero.
    """

    sections = ("crn",)
    roles = (CHOOSES_WEIGHTS,)
    clashes = CANNOT_DRIFT
    needs_whole_weights = True
    freezes_backbone = True

    def prepare(self, context: Context) -> Groups:
        """Attach a correction, unless the student has one, and return the weights to train."""
        model = context.student
        settings = context.config.crn
        if not model.correction:
            sid_ids = model.vocabulary.sid_rows
            sid_tokens = sid_ids.stop - sid_ids.start
            placement = Placement(first_row=sid_ids.start)
            correction = Correction(
                model.hidden_size, settings.rank, sid_tokens, settings.gate, placement
            )
            model.correction = correction.attach(model.lm)
        correction_group = {"params": model.correction.parameters(), "lr": settings.lr}
        return [correction_group, sid_embedding_group(model)]
