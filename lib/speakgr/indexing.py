"""Give a corpus its SIDs, and keep them in the run folder."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from sklearn.feature_extraction.text import HashingVectorizer
from torch import Tensor

from speakgr.config import SidSettings
from speakgr.errors import UserError, loading
from speakgr.files import read_json, replacing, write_json
from speakgr.runs import EMBEDDINGS_FILE, SIDS_FILE
from speakgr.sids import diagnose, fit_quantiser, from_tokens, quantise, to_tokens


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
        vectors = [counter.transform(texts).toarray() for texts in (documents, queries)]
    else:
        from sentence_transformers import SentenceTransformer

        with loading(f"the embedder {name} (sids.embedder)"):
            model = SentenceTransformer(name, device=device)
        vectors = [model.encode_document(list(documents)), model.encode_query(list(queries))]
    document_vectors, query_vectors = (F.normalize(torch.tensor(v).float()) for v in vectors)
    return document_vectors, query_vectors


def build_index(
    folder: Path,
    documents: dict[str, str],
    queries: Sequence[str],
    settings: SidSettings,
    device: str,
) -> None:
    """Embed and quantise. `sids.json` is written last, and marks the index as whole."""
    embeddings, query_embeddings = embed(settings.embedder, [*documents.values()], queries, device)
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

    with replacing(folder / "quantiser.safetensors") as draft:
        save_file(quantiser.state_dict(), draft)
    with replacing(folder / EMBEDDINGS_FILE) as draft:
        save_file({"documents": embeddings, "queries": query_embeddings}, draft)
    diagnostics = {
        "nearest": asdict(diagnose(quantiser, embeddings, nearest)),
        "final": asdict(diagnose(quantiser, embeddings, sids)),
    }
    write_json(folder / "sid_diagnostics.json", diagnostics)
    write_json(folder / SIDS_FILE, dict(zip(documents, map(to_tokens, sids.tolist()), strict=True)))


def load_index(folder: Path) -> Index:
    sids = [from_tokens(tokens) for tokens in read_json(folder / SIDS_FILE).values()]
    return Index(torch.tensor(sids), **load_file(folder / EMBEDDINGS_FILE))
