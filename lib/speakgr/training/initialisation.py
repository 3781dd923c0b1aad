"""Apply a method's own initialisation of the SID embeddings."""

import torch
from torch import Tensor

from speakgr.methods import Context, Method
from speakgr.methods.checks import check_sid_embeddings
from speakgr.methods.combined import overrides, parts_of
from speakgr.model.vocabulary import token_tables


@torch.no_grad()
def initialise_sids(method: Method, context: Context) -> None:
    """Write what `method.initialise_sids` returns into the student's embedding and head."""
    if not any(overrides(part, "initialise_sids") for part in parts_of(method)):
        return
    vocabulary = context.student.vocabulary
    sid_ids = vocabulary.level_rows
    is_new = _new_codes(context)
    for table in token_tables(context.student.lm):
        if table.dim() == 1:  # the head's bias
            continue
        current = table[sid_ids]
        # A view would let the hook change the text embeddings, which must equal the teacher's.
        text_embeddings = table[vocabulary.text_rows].clone()
        embeddings = method.initialise_sids(context, current, text_embeddings)
        check_sid_embeddings(method, embeddings, current.shape)
        table[sid_ids[is_new]] = embeddings.to(table)[is_new]


def _new_codes(context: Context) -> Tensor:
    """Return a mask of the codes to initialise: (levels, codes).

    A new student needs all of them. A trained one needs only those that no passage had until now.
    """
    vocabulary = context.student.vocabulary
    is_new = torch.zeros(vocabulary.levels, vocabulary.codes, dtype=torch.bool)
    if context.sids is None or context.trained_passages == 0:
        return is_new.fill_(True)
    for level, codes in enumerate(context.sids.cpu().T):
        is_new[level, codes[context.trained_passages :]] = True
        is_new[level, codes[: context.trained_passages]] = False
    return is_new
