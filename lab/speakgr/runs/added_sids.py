"""Give SIDs to documents that are added to a run, without changing those of the others."""

from collections import Counter

import torch
from torch import Tensor

from speakgr.sids import squared_distances


@torch.no_grad()
def quantise_beside(latents: Tensor, codebooks: Tensor, taken: Tensor) -> Tensor:
    """Return distinct SIDs that are not in `taken`, choosing the nearest code that has room.

    latents: (documents, latent). codebooks: (levels, codes, latent). taken: (any, levels).
    Returns (documents, levels).
    """
    levels, codes, _ = codebooks.shape
    distinct = set(map(tuple, taken.tolist()))
    if len(distinct) + len(latents) > codes**levels:
        raise ValueError(f"{len(latents)} more documents do not fit the {codes**levels} SIDs")
    # The number of SIDs in use below each prefix.
    below = Counter(sid[:length] for sid in distinct for length in range(1, levels + 1))
    sids = []
    for residual in latents:
        sid: tuple[int, ...] = ()
        for level, codebook in enumerate(codebooks):
            by_distance = (
                squared_distances(residual[None], codebook)[0].argsort(stable=True).tolist()
            )
            room = codes ** (levels - level - 1)
            sid = next((*sid, code) for code in by_distance if below[(*sid, code)] < room)
            below[sid] += 1
            residual = residual - codebook[sid[-1]]
        sids.append(sid)
    return torch.tensor(sids)
