"""Write pseudo-queries with a sequence-to-sequence model, from a document's first 512 tokens."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from speakgr.config import PseudoQuerySettings
from speakgr.data.pieces import in_pieces
from speakgr.data.pseudo_queries import Example
from speakgr.errors import loading, refuse_missing_folder
from speakgr.utils.sequences import batched

SAMPLES = 128  # queries in a batch; each holds its own cache of its document
DRAWS = 32  # batches in a stored piece, which is the most that a killed run can lose


def load_doc2query(name: str) -> tuple[Any, Any]:
    """Return the sequence-to-sequence model `name` and its tokenizer."""
    refuse_missing_folder(name)
    with loading(f"the doc2query model {name} (pseudo_queries.model)"):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model = AutoModelForSeq2SeqLM.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False
        )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return model, tokenizer


def doc2query(
    documents: Mapping[str, str],
    settings: PseudoQuerySettings,
    seed: int,
    device: torch.device,
    folder: Path,
) -> Iterator[Example]:
    """Sample `settings.per_document` pseudo-queries for each document, and drop the empty ones.

    Every process must call this. They share the work through files in `folder`.
    """
    model, tokenizer = load_doc2query(str(settings.model))
    model.to(device)
    count = settings.per_document
    size = max(SAMPLES // count, 1)

    def draw(number: int, texts: Sequence[str]) -> Tensor:
        """Return the sampled queries of one piece, of shape (texts × count, tokens).

        Each piece has its own seed, so the result does not depend on which process samples it.
        """
        torch.manual_seed(seed + number)
        drawn: list[Tensor] = []
        for batch in batched(texts, size):
            inputs = tokenizer(
                batch,
                padding=True,
                truncation=True,
                max_length=512,
                split_special_tokens=True,
                return_tensors="pt",
            ).to(device)
            drawn.extend(
                model.generate(
                    inputs.input_ids,
                    attention_mask=inputs.attention_mask,
                    do_sample=True,
                    num_beams=1,
                    top_k=10,
                    max_new_tokens=settings.max_tokens,
                    num_return_sequences=count,
                )
            )
        return pad_sequence(drawn, batch_first=True, padding_value=tokenizer.pad_token_id)

    key = [settings.model_dump(), seed]
    pieces = in_pieces(draw, list(documents.values()), size * DRAWS, folder, key)
    queries = (
        query.strip()
        for piece in pieces
        for query in tokenizer.batch_decode(piece, skip_special_tokens=True)
    )
    owners = (id_ for id_ in documents for _ in range(count))
    return ((query, id_) for query, id_ in zip(queries, owners, strict=True) if query)
