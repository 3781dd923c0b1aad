"""Give a corpus its SIDs, and keep them in the run folder."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from sklearn.feature_extraction.text import HashingVectorizer
from torch import Tensor
from tqdm import tqdm

from speakgr.config import SidSettings
from speakgr.errors import UserError, loading
from speakgr.files import read_json, write_json, write_tensors
from speakgr.runs import EMBEDDINGS_FILE, SIDS_FILE
from speakgr.sids import CHUNK, RQVAE, diagnose, fit_quantiser, from_tokens, quantise, to_tokens

EMBEDDED_TOKENS = 2048  # Qwen3's embedder would read 32,768, which no card holds for a batch


@dataclass(frozen=True)
class Index:
    sids: Tensor  # (documents, levels)
    documents: Tensor  # (documents, dimensions), unit vectors
    queries: Tensor  # (held-out queries, dimensions), for the dense row and the reranker


def check_sid_space(documents: int, settings: SidSettings) -> None:
    if documents > (space := settings.codes**settings.levels):
        raise UserError(
            f"The corpus has {documents} documents, but {settings.levels} levels of "
            f"{settings.codes} codes give {space} SIDs. Raise sids.levels or sids.codes."
        )


def embed(
    name: str, documents: Sequence[str], queries: Sequence[str], device: str
) -> tuple[Tensor, Tensor]:
    """Unit vectors from a sentence-transformers model, or from word counts if `hashed`."""
    if name == "hashed":
        counter = HashingVectorizer(n_features=512, stop_words="english")

        def count(texts: list[str]) -> Any:
            return counter.transform(texts).toarray()

        return _in_chunks(count, documents), _in_chunks(count, queries)
    from sentence_transformers import SentenceTransformer

    with loading(f"the embedder {name} (sids.embedder)"):
        model = SentenceTransformer(name, device=device)
    model.max_seq_length = min(model.max_seq_length or EMBEDDED_TOKENS, EMBEDDED_TOKENS)
    return _in_chunks(model.encode_document, documents), _in_chunks(model.encode_query, queries)


def _in_chunks(encode: Callable[[list[str]], Any], texts: Sequence[str]) -> Tensor:
    """Fill one table, (texts, dimensions), so that no second copy of it ever exists."""
    table = torch.empty(0)
    starts = range(0, len(texts), CHUNK)
    for start in tqdm(starts, desc="embedding", disable=len(starts) < 2):
        vectors = F.normalize(torch.tensor(encode(list(texts[start : start + CHUNK]))).float())
        if start == 0:
            table = torch.empty(len(texts), vectors.shape[1])
        table[start : start + CHUNK] = vectors
    return table


def assign_sids(embeddings: Tensor, settings: SidSettings) -> tuple[RQVAE, Tensor, Tensor]:
    """The quantiser, the nearest codes, and the SIDs to train on: both (documents, levels)."""
    quantiser = fit_quantiser(
        embeddings,
        settings.levels,
        settings.codes,
        latent=settings.latent,
        steps=settings.steps,
        seed=settings.seed,
    )
    latents = quantiser.encode(embeddings)
    nearest = sids = quantise(latents, quantiser.codebooks)
    if settings.collisions == "resolve":
        sids = quantise(latents, quantiser.codebooks, unique=True)
    return quantiser, nearest, sids


def build_index(
    folder: Path,
    documents: dict[str, str],
    queries: Sequence[str],
    settings: SidSettings,
    device: str,
) -> None:
    """Embed and quantise. `sids.json` is written last, and marks the index as whole."""
    embeddings, query_embeddings = embed(settings.embedder, [*documents.values()], queries, device)
    quantiser, nearest, sids = assign_sids(embeddings, settings)
    write_tensors(folder / "quantiser.safetensors", quantiser.state_dict())
    write_tensors(folder / EMBEDDINGS_FILE, {"documents": embeddings, "queries": query_embeddings})
    diagnostics = {
        "nearest": asdict(diagnose(quantiser, embeddings, nearest)),
        "final": asdict(diagnose(quantiser, embeddings, sids)),
    }
    write_json(folder / "sid_diagnostics.json", diagnostics)
    write_json(folder / SIDS_FILE, dict(zip(documents, map(to_tokens, sids.tolist()), strict=True)))


def load_index(folder: Path) -> Index:
    sids = [from_tokens(tokens) for tokens in read_json(folder / SIDS_FILE).values()]
    return Index(torch.tensor(sids), **load_file(folder / EMBEDDINGS_FILE))
