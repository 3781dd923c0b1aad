"""CRN as a retriever: a frozen backbone, the SID rows, and a correction to the SID logits."""

from speakgr.correction import Correction, Placement
from speakgr.methods.base import CHOOSES_WEIGHTS, Context, Groups, Method
from speakgr.methods.lora import CANNOT_DRIFT, sid_rows_only


class Crn(Method):
    """Nothing that a text logit depends on is trained, so the FKL is zero in either mode."""

    sections = ("crn",)
    roles = (CHOOSES_WEIGHTS,)
    clashes = CANNOT_DRIFT
    needs_whole_weights = freezes_backbone = True

    def prepare(self, context: Context) -> Groups:
        model = context.student
        settings = context.config.crn
        if not model.correction:
            rows = model.vocabulary.sid_rows
            hidden = model.hidden_size
            at = Placement(first_row=rows.start)
            correction = Correction(
                hidden, settings.rank, rows.stop - rows.start, settings.gate, at
            )
            model.correction = correction.attach(model.lm)
        return [{"params": model.correction.parameters(), "lr": settings.lr}, sid_rows_only(model)]
