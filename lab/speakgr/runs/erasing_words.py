"""Take removed passages' words back out of the SID embeddings that `ground_sids` put them in.

It works by projection, and not by undoing the initialisation. So it need not know which passages
were present at that time, it reaches what training has added along the same words, and it does
no harm when it is repeated.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from speakgr.model.grounding import Bags, passage_vectors, tf_idf
from speakgr.model.vocabulary import Vocabulary
from speakgr.utils.templates import Tokenizer

UNKNOWN_CODE = -1  # in the SID of a removed passage, where that is no longer known
CHANCE_COSINES = 3.0  # a cosine counts from this multiple of two random vectors', 1 / √hidden
SHORTEST = 1e-3  # a shorter direction is rounding error: the passage has a twin that stays


@dataclass(frozen=True)
class Passages:
    """The texts of some passages, and their SIDs in the same order."""

    texts: Sequence[str]
    sids: Tensor  # (passages, levels)


@torch.no_grad()
def erase_passages(
    tables: Iterable[Tensor],
    tokenizer: Tokenizer,
    vocabulary: Vocabulary,
    kept: Passages,
    removed: Passages,
) -> None:
    """Change the SID embeddings of each table in place. A table has a row for every token.

    A code that no kept passage uses becomes the mean of its level's used codes. Each used code
    loses the words of the removed passages that had it. It also loses those of any other removed
    passage that it points at or away from, since a code is initialised with what tells its
    passages from their neighbours.
    """
    bags = tf_idf(tokenizer, [*kept.texts, *removed.texts]) if removed.texts else None
    for table in tables:
        text = table[vocabulary.text_rows].cpu()
        origin = text.mean(0)
        rows = table[vocabulary.level_rows].cpu() - origin
        if bags and kept.texts and table.dim() == 2:  # the head's bias holds no words
            staying, leaving = _directions(text, bags, len(kept.texts))
            for level, codes, removed_codes in zip(rows, kept.sids.T, removed.sids.T, strict=True):
                _erase_words(level, staying, codes, leaving, removed_codes.repeat(2))
        reset_unused_codes(rows, kept.sids)
        table[vocabulary.level_rows] = (rows + origin).to(table)


def reset_unused_codes(rows: Tensor, sids: Tensor) -> None:
    """Give each code that no SID has the mean of its level's used codes, or zero if none is used.

    rows: (levels, codes, ...), changed in place. sids: (passages, levels).
    """
    for level, codes in zip(rows, sids.T, strict=True):
        is_used = codes.bincount(minlength=len(level)) > 0
        level[~is_used] = level[is_used].mean(0) if is_used.any() else 0


def _directions(text_rows: Tensor, bags: Bags, kept: int) -> tuple[Tensor, Tensor]:
    """Return the vectors of the first `kept` passages, and two for each of the others.

    The first of those two is made from all the passage's words, and the second from the words that
    no kept passage has. If a kept passage is much like it, the second is all that a code holds of
    it. The shapes are (kept, hidden) and (2 · removed, hidden).
    """
    ids, starts, weights = bags
    is_rare = ~torch.isin(ids, ids[: starts[kept]])
    whole = passage_vectors(text_rows, bags)
    rare = passage_vectors(text_rows, (ids, starts, weights * is_rare))
    return whole[:kept], torch.cat([whole[kept:], rare[kept:]])


def _erase_words(
    level: Tensor, kept: Tensor, codes: Tensor, removed: Tensor, removed_codes: Tensor
) -> None:
    """Project the removed passages' vectors out of one level's used codes, in place.

    What the codes have in common is treated apart from what tells them from each other, so that
    a vector which was added to all of them hides nothing.

    level: (codes, hidden). kept, removed: (vectors, hidden). Their codes: (vectors,).
    """
    used = codes.unique()
    common = level[used].mean(0)
    average = kept.mean(0)
    # Every code has a faint part of every passage, from the mean that was subtracted. Projecting
    # out very many would empty a code, and very many codes that all lack one direction show it.
    few = math.sqrt(len(common))
    are_few = len(removed) <= few
    for code in used:
        protected = torch.stack([average, kept[codes == code].mean(0)])
        surely = (removed_codes == code) | (are_few and len(used) <= few)
        level[code] = _without(level[code] - common, removed, protected, surely)
    level[used] += _without(common, removed, average[None], are_few)


def _without(row: Tensor, removed: Tensor, protected: Tensor, surely: Tensor | bool) -> Tensor:
    """Return `row` less its part along the `removed` vectors that it resembles or `surely` has.

    Its product with each `protected` vector stays as it is, and so a kept passage's words score
    the code as they did. row: (hidden,). removed, protected: (vectors, hidden). surely: (vectors,).
    """
    directions = removed - _projection(removed, protected)
    cosines = F.cosine_similarity(directions, row[None])
    is_held = (cosines.abs() > CHANCE_COSINES / math.sqrt(len(row))) | surely
    is_held &= directions.norm(dim=1) > SHORTEST
    return row - _projection(row, directions[is_held])


def _projection(vectors: Tensor, onto: Tensor) -> Tensor:
    """Return the part of `vectors` (..., hidden) in the span of `onto` (count, hidden)."""
    return vectors @ torch.linalg.pinv(onto) @ onto
