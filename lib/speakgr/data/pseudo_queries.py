"""Pseudo-queries for stage 2: from a file, a doc2query model, or the passages' own spans."""

import json
import random
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from speakgr.config import PseudoQuerySettings
from speakgr.data.readers.corpus import Corpus, required
from speakgr.data.readers.places import find_file
from speakgr.data.readers.records import as_id
from speakgr.errors import UserError, loading
from speakgr.utils.files import read_jsonl, write_jsonl
from speakgr.utils.spans import questions, spans

Example = tuple[str, str]  # a query's text, and the id of the document that it should find
DOC2QUERY_SAMPLES = 128  # drawn at once; each holds its own cache of its document


def read_pseudo_queries(name: str, corpus: Corpus) -> list[Example]:
    """JSON Lines of `{"_id": document id, "queries": [text, …]}`."""
    path = find_file(name, "pseudo_queries.file")
    examples = []
    for place, record in read_jsonl(path):
        document = as_id(required(record, "_id", object, place), place)
        if document not in corpus.documents:
            if document in corpus.empty:  # which has been reported
                continue
            raise UserError(f"{place}: unknown document {document!r}. Add it or remove this line.")
        for query in required(record, "queries", list, place):
            if not isinstance(query, str) or not query.strip():
                raise UserError(f"{place}: {query!r} is not a query. Write some text or remove it.")
            examples.append((query.strip(), document))
    if not examples:
        raise UserError(f"{path} holds no queries. Add some, or unset pseudo_queries.file.")
    return examples


class StoredExamples(Sequence[Example]):
    """Examples that stay on disk: a large corpus has millions. Memory holds where each starts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            self.starts = array("q", accumulate(map(len, file), initial=0))[:-1]

    @staticmethod
    def write(path: Path, examples: Iterable[Example]) -> None:
        write_jsonl(path, ({"document": document, "text": text} for text, document in examples))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        with self.path.open("rb") as file:
            file.seek(self.starts[index])
            record = json.loads(file.readline())
        return record["text"], record["document"]

    def __iter__(self) -> Iterator[Example]:
        with self.path.open("rb") as file:
            yield from ((record["text"], record["document"]) for record in map(json.loads, file))


def make_pseudo_queries(
    documents: Mapping[str, str], settings: PseudoQuerySettings, seed: int, device: str
) -> Iterator[Example]:
    if settings.model:
        return _doc2query(documents, settings.model, settings, seed, device)
    rng = random.Random(seed)
    cut = questions if settings.form == "questions" else spans
    return (
        (span, document)
        for document, text in documents.items()
        for span in cut(text, settings.span_words, settings.per_document, rng)
    )


def _doc2query(
    documents: Mapping[str, str], name: str, settings: PseudoQuerySettings, seed: int, device: str
) -> Iterator[Example]:
    """Sample from a sequence-to-sequence model, which reads a document's first 512 tokens."""
    import torch
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    with loading(f"the doc2query model {name} (pseudo_queries.model)"):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model = AutoModelForSeq2SeqLM.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False
        ).to(device)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    torch.manual_seed(seed)
    count = settings.per_document
    ids = list(documents)
    size = max(DOC2QUERY_SAMPLES // count, 1)
    for start in tqdm(range(0, len(ids), size), desc="doc2query"):
        batch = ids[start : start + size]
        inputs = tokenizer(
            [documents[id_] for id_ in batch],
            padding=True,
            truncation=True,
            max_length=512,
            split_special_tokens=True,
            return_tensors="pt",
        ).to(device)
        drawn = model.generate(
            inputs.input_ids,
            attention_mask=inputs.attention_mask,
            do_sample=True,
            num_beams=1,
            top_k=10,
            max_new_tokens=settings.max_tokens,
            num_return_sequences=count,
        )
        for row, query in enumerate(tokenizer.batch_decode(drawn, skip_special_tokens=True)):
            if query.strip():
                yield query.strip(), batch[row // count]
