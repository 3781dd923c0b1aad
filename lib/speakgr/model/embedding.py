"""Embed documents and queries as unit vectors, a chunk at a time."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from speakgr.errors import UserError, loading
from speakgr.sids import CHUNK

# (documents, queries) -> a table of unit vectors for each of the two
Embedder = Callable[[Sequence[str], Sequence[str]], tuple[Tensor, Tensor]]
EMBEDDED_TOKENS = 2048  # Qwen3's embedder would read 32,768, which no card holds for a batch
DOCUMENT_PROMPTS = ("document", "passage", "corpus")  # the names that sentence-transformers allows


def load_embedder(
    name: str, device: str, *, bfloat16: bool = False, document_prompt: str | None = None
) -> Embedder:
    """Return a sentence-transformers model, or word counts if `name` is `hashed`.

    It runs in float32; with `bfloat16`, in the precision that its makers saved it in.
    `document_prompt` names its prompt for documents, by default the one that it declares for them.
    """
    if name == "hashed":
        from sklearn.feature_extraction.text import HashingVectorizer

        counter = HashingVectorizer(n_features=512, stop_words="english")

        def count_words(texts: list[str]) -> Any:
            return counter.transform(texts).toarray()

        return _embedder(count_words, count_words)
    from sentence_transformers import SentenceTransformer

    with loading(f"the embedder {name} (sids.embedder)"):
        model = SentenceTransformer(
            name,
            device=device,
            trust_remote_code=False,
            model_kwargs={} if bfloat16 else {"dtype": torch.float32},
        )
    model.max_seq_length = min(model.max_seq_length or EMBEDDED_TOKENS, EMBEDDED_TOKENS)
    prompt_name = document_prompt or _declared_for_documents(model.prompts)
    if prompt_name not in model.prompts:
        raise UserError(
            f"sids.document_prompt: {name} has no prompt named {prompt_name!r}. Choose one of "
            f"{', '.join(model.prompts)}, or leave the setting out."
        )
    return _embedder(partial(model.encode_document, prompt_name=prompt_name), model.encode_query)


def _embedder(encode_documents: Callable[..., Any], encode_queries: Callable[..., Any]) -> Embedder:
    """Return an embedder that applies each of these functions to its texts, in chunks."""
    return lambda documents, queries: (
        _in_chunks(encode_documents, documents),
        _in_chunks(encode_queries, queries),
    )


def _declared_for_documents(prompts: Mapping[str, str | None]) -> str:
    """Return the name of the first prompt for documents that is not empty.

    sentence-transformers gives every model an empty `document` prompt, which hides the other two.
    """
    return next((name for name in DOCUMENT_PROMPTS if prompts.get(name)), DOCUMENT_PROMPTS[0])


def _in_chunks(encode: Callable[[list[str]], Any], texts: Sequence[str]) -> Tensor:
    """Return unit vectors (texts, dimensions), encoding a chunk at a time to bound memory."""
    table = torch.empty(0)
    for start in range(0, len(texts), CHUNK):
        vectors = F.normalize(torch.tensor(encode(list(texts[start : start + CHUNK]))).float())
        if start == 0:
            table = torch.empty(len(texts), vectors.shape[1])
        table[start : start + CHUNK] = vectors
    return table


def embed(texts: Sequence[str], name: str, device: str = "cpu") -> Tensor:
    """Return documents as unit vectors, (texts, dimensions), from the embedder of this name."""
    return load_embedder(name, device)(texts, [])[0]
