"""Get the pseudo-queries for stage 2 from a file, or from spans of the passages."""

import json
import random
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from speakgr.config import PseudoQuerySettings
from speakgr.data.readers.corpus import Corpus, required
from speakgr.data.readers.places import find_file
from speakgr.data.readers.records import as_id
from speakgr.data.reading import read_jsonl
from speakgr.data.spans import questions, spans
from speakgr.data.writing import write_jsonl
from speakgr.errors import UserError

Example = tuple[str, str]  # a query's text, and the id of the document that it should find


def read_pseudo_queries(name: str, corpus: Corpus, encoding: str | None = None) -> list[Example]:
    """Return the pseudo-queries in a JSON Lines file.

    Each line is `{"_id": document id, "queries": [text, …]}`, or as `StoredExamples` writes it.
    """
    path = find_file(name, "pseudo_queries.file")
    examples = []
    for place, record in read_jsonl(path, encoding):
        if isinstance(record, dict) and record.keys() == {"document", "text"}:
            record = {"_id": record["document"], "queries": [record["text"]]}
        document = as_id(required(record, "_id", object, place), place)
        if document not in corpus.documents:  # a run names passages
            document = re.sub(r"#p\d+$", "", document)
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
    """This sequence reads its examples from disk, since a large corpus has millions.

    Memory holds only the offset at which each line starts.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            line_lengths = map(len, file)
            self.starts = array("q", accumulate(line_lengths, initial=0))[:-1]

    @staticmethod
    def write(path: Path, examples: Iterable[Example]) -> None:
        """Write `examples` as the JSON Lines file that this class reads."""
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
            for line in file:
                record = json.loads(line)
                yield record["text"], record["document"]


def cut_pseudo_queries(
    documents: Mapping[str, str], settings: PseudoQuerySettings, seed: int
) -> Iterator[Example]:
    """Return `settings.per_document` random spans of each document, as spans or as questions."""
    rng = random.Random(seed)
    cut = questions if settings.form == "questions" else spans
    return (
        (span, document)
        for document, text in documents.items()
        for span in cut(text, settings.span_words, settings.per_document, rng)
    )
