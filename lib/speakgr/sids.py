"""Semantic IDs: embeddings become codes through an RQ-VAE, and codes become tokens."""

from collections.abc import Iterable
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

COMMITMENT = 0.25  # β of VQ-VAE, the weight of the commitment loss
REVIVE_EVERY = 25  # steps without use after which a code counts as dead
INITIALISATION_ROWS = 20_000  # PCA and k-means see at most this many documents
CHUNK = 8192  # documents are processed this many at a time, to bound memory


class RQVAE(nn.Module):
    """An autoencoder whose latent is the sum of one vector from each level's codebook.

    Encoder and decoder are a fixed projection onto the principal components plus an MLP
    that starts at zero. Training therefore starts from residual k-means in a reduced
    space, which is already a good answer for a corpus too small to train an MLP on.
    """

    mean: Tensor
    scale: Tensor
    components: Tensor

    def __init__(self, dimensions: int, levels: int, codes: int, latent: int, hidden: int) -> None:
        """Make an untrained RQ-VAE for embeddings of `dimensions`. See `fit_quantiser`."""
        super().__init__()
        self.register_buffer("mean", torch.zeros(dimensions))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("components", torch.zeros(latent, dimensions))
        self.encoder = _zero_mlp(dimensions, hidden, latent)
        self.decoder = _zero_mlp(latent, hidden, dimensions)
        self.codebooks = nn.Parameter(torch.zeros(levels, codes, latent))

    def standardise(self, embeddings: Tensor) -> Tensor:
        """Centre the embeddings, and scale them to a mean squared norm of 1 over the corpus."""
        return (embeddings - self.mean) / self.scale

    def encode(self, embeddings: Tensor) -> Tensor:
        """Return the latents (documents, latent) of embeddings (documents, dimensions)."""
        chunks = (self.standardise(chunk) for chunk in embeddings.split(CHUNK))
        return torch.cat([inputs @ self.components.T + self.encoder(inputs) for inputs in chunks])

    def lookup(self, sids: Tensor) -> Tensor:
        """Return the code vectors (documents, levels, latent) of SIDs (documents, levels)."""
        levels, codes, _ = self.codebooks.shape
        return F.embedding(sids + codes * torch.arange(levels), self.codebooks.flatten(0, 1))

    def reconstruction_error(self, embeddings: Tensor, latents: Tensor) -> Tensor:
        """Return the squared error of decoding `latents`, relative to the corpus's variance."""
        decoded = latents @ self.components + self.decoder(latents)
        return _mean_squared_norm(decoded - self.standardise(embeddings))

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss and the SIDs (documents, levels) of a batch (documents, dimensions)."""
        latents = self.encode(embeddings)
        sids = quantise(latents, self.codebooks)
        vectors = self.lookup(sids)
        residuals = _residuals(latents, vectors.detach())
        straight_through = latents + (vectors.sum(1) - latents).detach()
        reconstruction_loss = self.reconstruction_error(embeddings, straight_through)
        codebook_loss = _mean_squared_norm(vectors - residuals.detach())
        commitment_loss = _mean_squared_norm(residuals - vectors.detach())
        return reconstruction_loss + codebook_loss + COMMITMENT * commitment_loss, sids


def _zero_mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Return an MLP whose output is zero until it is trained."""
    last = nn.Linear(hidden, outputs, bias=False)
    nn.init.zeros_(last.weight)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), last)


def _mean_squared_norm(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-1).mean()


def _residuals(latents: Tensor, vectors: Tensor) -> Tensor:
    """Return the residual that each level has to quantise: (documents, levels, latent)."""
    return latents[:, None] - (vectors.cumsum(1) - vectors)


def fit_quantiser(
    embeddings: Tensor,
    levels: int,
    codes: int,
    *,
    latent: int = 48,
    hidden: int = 256,
    steps: int = 200,
    batch_size: int = 1024,
    lr: float = 3e-4,
    seed: int = 0,
) -> RQVAE:
    """Train an RQ-VAE, on the CPU, on embeddings (documents, dimensions)."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)

        def draw(count: int) -> Tensor:
            return embeddings[torch.randperm(len(embeddings))[:count]]

        latent = min(latent, INITIALISATION_ROWS, *embeddings.shape)
        model = RQVAE(embeddings.shape[1], levels, codes, latent, hidden)
        _initialise(model, draw(INITIALISATION_ROWS), seed)
        optimiser = torch.optim.Adam(model.parameters(), lr=lr)
        used = torch.zeros(levels, codes, dtype=torch.bool)
        for step in range(1, steps + 1):
            batch = draw(batch_size)
            loss, sids = model(batch)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            used[torch.arange(levels), sids] = True
            if step % REVIVE_EVERY == 0:
                revive_codes(model, batch, ~used)
                used.zero_()
    return model.requires_grad_(False)


@torch.no_grad()
def _initialise(model: RQVAE, embeddings: Tensor, seed: int) -> None:
    """Set the projection by PCA, and each level's codebook by k-means on its residuals."""
    from sklearn.cluster import KMeans  # slow to import, and a search has no use for it

    model.mean.copy_(embeddings.mean(0))
    deviation = float(_mean_squared_norm(embeddings - model.mean).sqrt())
    model.scale.fill_(1.0 if deviation == 0 else deviation)
    directions = torch.linalg.svd(model.standardise(embeddings), full_matrices=False).Vh
    model.components.copy_(directions[: len(model.components)])
    residuals = model.encode(embeddings)
    for codebook in model.codebooks:
        # Rounding keeps k-means from hunting for clusters among copies of one point.
        points = residuals.round(decimals=4)
        clusters = min(len(codebook), len(points.unique(dim=0)))
        kmeans = KMeans(clusters, n_init=3, random_state=seed).fit(points.double().numpy())
        codebook[:clusters] = torch.from_numpy(kmeans.cluster_centers_)
        residuals = residuals - codebook[kmeans.labels_]


@torch.no_grad()
def revive_codes(model: RQVAE, embeddings: Tensor, dead: Tensor) -> None:
    """Move each dead code onto a residual that its level fits worst. dead: (levels, codes)."""
    latents = model.encode(embeddings)
    for level, codebook in enumerate(model.codebooks):
        vectors = model.lookup(quantise(latents, model.codebooks))
        residuals = _residuals(latents, vectors)[:, level]
        worst = (residuals - vectors[:, level]).norm(dim=1).argsort(descending=True, stable=True)
        revived = dead[level].nonzero()[: len(worst), 0]
        codebook[revived] = residuals[worst[: len(revived)]]


@torch.no_grad()
def quantise(latents: Tensor, codebooks: Tensor, *, unique: bool = False) -> Tensor:
    """At each level, take the code nearest to what the earlier levels left over.

    latents: (documents, latent). codebooks: (levels, codes, latent). Returns
    (documents, levels). With `unique`, a code takes no more documents than there are SIDs
    below it and the rest move to other codes, so that no two documents share a SID.
    """
    levels, codes, _ = codebooks.shape
    if unique and len(latents) > codes**levels:
        raise ValueError(
            f"{len(latents)} documents do not fit {levels} levels of {codes} codes, "
            f"which give {codes**levels} SIDs; add levels or codes"
        )
    sids = torch.zeros(len(latents), levels, dtype=torch.long)
    # Two documents have the same number here if their codes so far are the same.
    prefixes = torch.zeros(len(latents), dtype=torch.long)
    for level, codebook in enumerate(codebooks):
        nearest = (squared_distances(chunk, codebook).argmin(1) for chunk in latents.split(CHUNK))
        sids[:, level] = torch.cat(list(nearest))
        if unique:
            capacity = min(codes ** (levels - level - 1), len(latents))
            nodes = prefixes * codes + sids[:, level]
            for siblings in _crowded_prefixes(prefixes, nodes, capacity):
                distances = squared_distances(latents[siblings], codebook)
                sids[siblings, level] = _assign(distances, capacity)
            prefixes = (prefixes * codes + sids[:, level]).unique(return_inverse=True)[1]
        latents = latents - codebook[sids[:, level]]
    return sids


def squared_distances(latents: Tensor, codebook: Tensor) -> Tensor:
    """Return the squared distance from each latent to each code: (documents, codes)."""
    return torch.cdist(latents, codebook).square()


def _crowded_prefixes(prefixes: Tensor, nodes: Tensor, capacity: int) -> list[Tensor]:
    """Return the documents of each prefix under which some code has more than `capacity`.

    Both: (documents,), a number for each document's prefix, and for that prefix with its code.
    """
    _, node_of, counts = nodes.unique(return_inverse=True, return_counts=True)
    crowded = prefixes[counts[node_of] > capacity]
    documents = torch.isin(prefixes, crowded).nonzero()[:, 0]
    ordered, order = prefixes[documents].sort(stable=True)
    sizes = ordered.unique_consecutive(return_counts=True)[1]
    return list(documents[order].split(sizes.tolist()))


def _assign(distances: Tensor, capacity: int) -> Tensor:
    """Return a near code for each document, giving no code to more than `capacity` of them.

    distances: (documents, codes). The assignment is optimal at a capacity of 1, and else greedy.
    """
    if capacity == 1:
        from scipy.optimize import linear_sum_assignment

        return torch.from_numpy(linear_sum_assignment(distances.numpy())[1])
    documents, codes = distances.shape
    chosen = [-1] * documents
    taken = [0] * codes
    for pair in np.argsort(distances.numpy(), axis=None, kind="stable"):  # closest pairs first
        document, code = divmod(int(pair), codes)
        if chosen[document] < 0 and taken[code] < capacity:
            chosen[document] = code
            taken[code] += 1
    return torch.tensor(chosen)


@dataclass(frozen=True)
class Diagnostics:
    """How well a table of SIDs uses its codes and represents its documents."""

    codes_used: list[int]  # at each level
    collision_rate: float  # 1 − distinct SIDs / documents
    reconstruction_error: float  # 0 is perfect; 1 is no better than the mean embedding


@torch.no_grad()
def diagnose(model: RQVAE, embeddings: Tensor, sids: Tensor) -> Diagnostics:
    """Measure how well SIDs (documents, levels) fit embeddings (documents, dimensions)."""
    error = sum(
        len(chunk) * float(model.reconstruction_error(chunk, model.lookup(codes).sum(1)))
        for chunk, codes in zip(embeddings.split(CHUNK), sids.split(CHUNK), strict=True)
    )
    return Diagnostics(**code_use(sids), reconstruction_error=error / len(sids))


def code_use(sids: Tensor) -> dict[str, Any]:
    """Return the diagnostics that need no embeddings. sids: (documents, levels)."""
    return {
        "codes_used": [len(column.unique()) for column in sids.T],
        "collision_rate": (len(sids) - len(np.unique(sids.numpy(), axis=0))) / len(sids),
    }


def sid_token(level: int, code: int) -> str:
    """Return the token of a code. For level 1 and code 7 it is `<b_7>`."""
    return f"<{ascii_lowercase[level]}_{code}>"


def to_tokens(sid: Iterable[int]) -> list[str]:
    """Return a SID's tokens, such as `["<a_3>", "<b_7>"]` for `[3, 7]`."""
    return [sid_token(level, code) for level, code in enumerate(sid)]


def from_tokens(tokens: Iterable[str]) -> list[int]:
    """Return the codes of a SID's tokens. This reverses `to_tokens`."""
    return [int(token[3:-1]) for token in tokens]
