"""Initialise each SID embedding from the words of the passages that have its code.

A model's last state tends to point at the tokens that it has just read, so such an embedding
scores queries about its passages before any training. RIPOR (arXiv 2311.09134) initialises its
embeddings from the quantiser's centroids, and GTI (2604.02324) grounds them by training.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from speakgr.model.retriever import Retriever
from speakgr.model.vocabulary import token_tables
from speakgr.utils.templates import Tokenizer, encode_text

FAINTEST = 1e-4  # a shorter centre is rounding error: its passages have nothing left to tell apart
Bags = tuple[Tensor, Tensor, Tensor]  # token ids end to end, each passage's start, their weights


@torch.no_grad()
def ground_sids(
    retriever: Retriever, texts: Sequence[str], sids: Tensor, trained_passages: int | None = None
) -> None:
    """Set the SID embeddings of the input and the head, in place. sids: (passages, levels).

    With E the text embeddings, m their mean and c a passage's token counts:

        v = unit(Σ_t log(1 + c_t) · log(N / df_t) · (E_t − m)), less its mean over the passages
        at each level:  centre(code) = the mean of v over the code's passages
                        embedding(code) = m + ‖std(E)‖ · unit(centre(code))
                        v ← v − centre(the passage's code)

    Passages without words take no part, and a code that has no centre keeps its embedding.

    For a trained model, `trained_passages` says how many of the first passages it knows. Their
    codes stay as they are, and the new codes are placed around those instead of around m. A new
    code thus gets whatever its level has in common, such as the shift of `lower_logits`.
    """
    vocabulary = retriever.model.vocabulary
    bags = tf_idf(retriever.template.tokenizer, texts)
    for table in token_tables(retriever.model.lm):
        if table.dim() == 1:  # the head's bias
            continue
        text = table[vocabulary.text_rows].cpu()
        mean = text.mean(0)
        size = text.std(0).norm()
        vectors = passage_vectors(text, bags)
        has_words = vectors.any(1)
        vectors = vectors[has_words]
        vectors -= vectors.mean(0)
        for rows, all_codes in zip(vocabulary.level_rows, sids.cpu().T, strict=True):
            codes = all_codes[has_words]
            sums = vectors.new_zeros(len(rows), len(mean)).index_add_(0, codes, vectors)
            centres = sums / codes.bincount(minlength=len(rows)).clamp(min=1)[:, None]
            vectors -= centres[codes]
            is_new = centres.norm(dim=1) > FAINTEST
            origin = mean
            if trained_passages is not None:
                known = all_codes[:trained_passages].unique()
                is_new[known] = False
                origin = table[rows[known] if len(known) else rows].cpu().mean(0)
            table[rows[is_new]] = (origin + size * F.normalize(centres[is_new])).to(table)


def passage_vectors(text_rows: Tensor, bags: Bags) -> Tensor:
    """Return each passage's weighted sum of centred embeddings, as a unit vector or as zero.

    text_rows: (text vocabulary, hidden). Returns (passages, hidden).
    """
    ids, starts, weights = bags
    centred = text_rows - text_rows.mean(0)
    sums = F.embedding_bag(ids, centred, starts, mode="sum", per_sample_weights=weights)
    return F.normalize(sums)


def tf_idf(tokenizer: Tokenizer, texts: Sequence[str]) -> Bags:
    """Return each passage's distinct token ids, weighted by their count and their rarity."""
    bags = [np.unique(encode_text(tokenizer, text), return_counts=True) for text in texts]
    ids = torch.from_numpy(np.concatenate([distinct for distinct, _ in bags])).long()
    counts = torch.from_numpy(np.concatenate([own_counts for _, own_counts in bags])).long()
    starts = torch.tensor([0, *accumulate(len(distinct) for distinct, _ in bags[:-1])])
    document_frequencies = ids.bincount()[ids]
    return ids, starts, counts.log1p() * (len(texts) / document_frequencies).log()
