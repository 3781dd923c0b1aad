"""Give a corpus its SIDs, and keep them in the run folder."""

import logging
import math
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from speakgr.config import Config, SidSettings
from speakgr.data.collection import Collection
from speakgr.data.pieces import in_pieces
from speakgr.data.readers.places import find_file
from speakgr.errors import UserError, intact
from speakgr.model.embedding import Embedder
from speakgr.runs import identity
from speakgr.runs.folder import (
    DIAGNOSTICS_FILE,
    EMBEDDINGS_FILE,
    MANIFEST_FILE,
    PIECES_FOLDER,
    QUANTISER_FILE,
    REMOVED_FILE,
    SIDS_FILE,
    RunFolder,
)
from speakgr.runs.models import open_embedder
from speakgr.sids import CHUNK, RQVAE, code_use, diagnose, fit_quantiser, quantise, to_tokens
from speakgr.utils.files import JsonObject, read_tensors, write_json, write_tensors
from speakgr.utils.processes import on_first, rank

MOST_CODES = 1024  # that `sids.per_code` asks for; k-means and the embeddings grow with them
SPARE_ROOM = 4  # SIDs for each passage, in a space that has to grow; a full one scatters neighbours
# The parts of a run's identity that its vectors depend on.
EMBEDDED_FROM = (
    "the documents", "the passages", "the queries", "sids.embedder", "sids.document_prompt",
)  # fmt: skip
log = logging.getLogger(__name__)


def size_sid_space(passages: int, settings: SidSettings, place: str = "data.source") -> SidSettings:
    """Return the settings with enough codes for so many passages.

    The codebook grows with the corpus, unless the user has set its size. If that size is too small,
    the error names `place`.
    """
    space = settings.codes**settings.levels
    if passages > space and not settings.grow:
        raise UserError(
            f"{place}: there is no SID left. The corpus has {passages} documents or passages, but "
            f"{settings.levels} levels of {settings.codes} codes give {space} SIDs. Raise "
            "sids.levels or sids.codes."
        )
    codes = settings.codes
    if settings.grow and settings.per_code:
        codes = max(codes, min(math.ceil(passages / settings.per_code), MOST_CODES))
    if passages > codes**settings.levels:
        codes = math.ceil((SPARE_ROOM * passages) ** (1 / settings.levels))
    if codes > settings.codes:
        log.info("Raising sids.codes to %d, for %d passages.", codes, passages)
    return settings.model_copy(update={"codes": codes})


def fit_sid_space(
    collection: Collection, settings: SidSettings, given: np.ndarray | None
) -> SidSettings:
    """Return the settings with the levels and codes that the collection needs.

    `given` is what `sids.file` or `sids.embeddings` holds.
    """
    if settings.file and given is not None:
        return settings.model_copy(
            update={"levels": given.shape[1], "codes": max(int(given.max()) + 1, 2)}
        )
    # If the space is too small, the error points at the first document that does not fit.
    owners = collection.owners
    first_beyond = owners[min(settings.codes**settings.levels, len(owners) - 1)]
    place = collection.corpus.places.get(("document", first_beyond), "data.source")
    return size_sid_space(len(owners), settings, place)


def assign_sids(embeddings: Tensor, settings: SidSettings) -> tuple[RQVAE, Tensor, Tensor]:
    """Fit a quantiser, and return it with the nearest codes and the SIDs to train on.

    The last two are (documents, levels), and differ only if collisions are resolved.
    """
    quantiser = fit_quantiser(
        embeddings,
        settings.levels,
        settings.codes,
        latent=settings.latent,
        steps=settings.steps,
        seed=settings.seed,
    )
    latents = quantiser.encode(embeddings)
    nearest = quantise(latents, quantiser.codebooks)
    sids = nearest
    if settings.collisions == "resolve":
        sids = quantise(latents, quantiser.codebooks, unique=True)
    return quantiser, nearest, sids


def build_index(
    folder: Path, collection: Collection, config: Config, given: np.ndarray | None
) -> None:
    """Embed the passages on every process, give them SIDs, and write both into `folder`.

    `given` is what `sids.file` or `sids.embeddings` holds.
    """
    log.info("Giving SIDs to %d passages.", len(collection.passages))
    vectors = torch.empty(0)
    queries = torch.empty(0)
    made = _embedded_beside(config.sids.file, folder) if config.sids.file else {}
    if made:
        vectors = made["documents"]
        queries = made["queries"]
    elif not config.recommends or given is None:
        embed = open_embedder(config)
        pieces = in_pieces(
            lambda _, texts: embed(texts, [])[0],
            list(collection.texts.values()),
            CHUNK,
            folder / PIECES_FOLDER / "embedding",
            [config.sids.embedder, config.sids.document_prompt, config.model.bfloat16],
        )
        if rank() == 0:
            vectors = torch.cat(list(pieces))
            if given is None:  # no SID may depend on a sentence that it is tested on
                given = without_held_out(vectors, collection, embed).numpy()
            query_texts = [] if config.recommends else collection.held_out_texts
            _, queries = embed([], query_texts)
    on_first(_quantise, folder, collection, config, given, vectors, queries)


def without_held_out(vectors: Tensor, collection: Collection, embed: Embedder) -> Tensor:
    """Return the passages' `vectors` (passages, dimensions), made without held-out sentences."""
    if not (shortened := collection.shortened_texts):
        return vectors
    rows = [row for row, id_ in enumerate(collection.texts) if id_ in shortened]
    shortened_vectors, _ = embed(list(shortened.values()), [])
    return vectors.index_copy(0, torch.tensor(rows), shortened_vectors)


def _embedded_beside(sids_file: str, folder: Path) -> dict[str, Tensor]:
    """Return the vectors of the run that `sids.file` lies in, if this run needs the same ones.

    Otherwise the dict is empty.
    """
    other = RunFolder(find_file(sids_file, "sids.file").parent)
    is_run = other.has(MANIFEST_FILE) and other.has(EMBEDDINGS_FILE)
    if not is_run or other.has(REMOVED_FILE):
        return {}
    ours = identity.of_run(RunFolder(folder).manifest)
    theirs = identity.of_run(other.manifest)
    if any(ours.get(key) != theirs.get(key) for key in EMBEDDED_FROM):
        return {}
    return read_tensors(other.folder / EMBEDDINGS_FILE, copies=False)[0]


def _quantise(
    folder: Path,
    collection: Collection,
    config: Config,
    given: np.ndarray | None,
    vectors: Tensor,
    queries: Tensor,
) -> None:
    """Write the index, with the SIDs of `sids.file` or else those of a newly fitted quantiser."""
    if config.sids.file:
        write_index(folder, collection, torch.tensor(given), vectors, queries)
        return
    embeddings = vectors if given is None else torch.from_numpy(given)
    quantiser, nearest, sids = assign_sids(embeddings, config.sids)
    write_tensors(folder / QUANTISER_FILE, quantiser.state_dict())
    diagnostics = {
        "nearest": asdict(diagnose(quantiser, embeddings, nearest)),
        "final": asdict(diagnose(quantiser, embeddings, sids)),
    }
    write_index(folder, collection, sids, vectors, queries, diagnostics)


def write_index(
    folder: Path,
    collection: Collection,
    sids: Tensor,
    documents: Tensor,
    queries: Tensor,
    diagnostics: JsonObject | None = None,
) -> None:
    """Write the SIDs (passages, levels), and the unit vectors of passages and held-out queries.

    `sids.json` is written last, and marks the index as whole.
    """
    write_tensors(folder / EMBEDDINGS_FILE, {"documents": documents, "queries": queries})
    counts: JsonObject = code_use(sids) | {"reconstruction_error": None}
    for level, used in enumerate(counts["codes_used"], start=1):
        if used == 1 and len(sids) > 1:
            log.warning(
                "Every SID has the same code at level %d, so that level tells no documents apart. "
                "Lower sids.levels or sids.codes.",
                level,
            )
    write_json(folder / DIAGNOSTICS_FILE, diagnostics or {"nearest": counts, "final": counts})
    tokens = map(to_tokens, sids.tolist())
    write_json(folder / SIDS_FILE, dict(zip(collection.texts, tokens, strict=True)))


def load_quantiser(folder: Path) -> RQVAE:
    """Return the quantiser that a run has saved, with its weights frozen."""
    weights, _ = read_tensors(folder / QUANTISER_FILE)
    with intact(folder / QUANTISER_FILE):
        hidden, dimensions = weights["encoder.0.weight"].shape
        levels, codes, latent = weights["codebooks"].shape
        quantiser = RQVAE(dimensions, levels, codes, latent, hidden)
        quantiser.load_state_dict(weights)
    return quantiser.requires_grad_(False)
