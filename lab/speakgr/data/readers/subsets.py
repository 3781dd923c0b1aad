"""Build the subsets of MS MARCO and Natural Questions that generative retrieval papers use."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

from speakgr.data.readers.columns import Cells
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.irds import entries
from speakgr.data.readers.places import fetching
from speakgr.data.reading import read_jsonl
from speakgr.data.writing import fill_in, write_jsonl

MS_MARCO = "irds:msmarco-document"
NQ = "google-research-datasets/natural_questions"
WORDS = 512  # of a document, which is as far as doc2query reads
VALIDATION_QUERIES = 1000  # neither dataset has any to spare, so they come from training's


def cut_ms300k() -> Corpus:
    """Return MS300K: the documents that answer a training query, and the queries judged on them.

    The dev queries among those are the test set.
    """
    corpus = Corpus(given_splits=defaultdict(list))
    wanted = {qrel.doc_id for _, qrel in entries(f"{MS_MARCO}/train", "qrels")}
    for _, page in entries(f"{MS_MARCO}/train", "docs"):
        if page.doc_id in wanted:
            words = f"{page.title} {page.body}".split(maxsplit=WORDS)[:WORDS]
            corpus.documents[page.doc_id] = " ".join(words) or page.url
    for part, split in [("train", "train"), ("dev", "test")]:
        for _, qrel in entries(f"{MS_MARCO}/{part}", "qrels"):
            if qrel.doc_id in corpus.documents:
                corpus.judgments.setdefault(qrel.query_id, {})[qrel.doc_id] = 1
        for _, (id_, text) in entries(f"{MS_MARCO}/{part}", "queries"):
            if id_ in corpus.judgments:
                corpus.queries[id_] = text
                corpus.given_splits[split].append(id_)
    return _with_validation(corpus)


def cut_nq320k(folder: Path) -> Corpus:
    """Return NQ320K, keeping the downloaded pieces in `folder`.

    As in NCI (arXiv 2206.02743), titles that BERT would spell alike are one article.
    """
    corpus = Corpus(given_splits=defaultdict(list))
    titles: dict[tuple[str, ...], str] = {}
    for part, split in [("train", "train"), ("validation", "test")]:
        for path in _stream_nq(part, folder):
            for _, (id_, question, title, text) in read_jsonl(path):
                words = BertPreTokenizer().pre_tokenize_str(BertNormalizer().normalize_str(title))
                title = titles.setdefault(tuple(word for word, _ in words), title)
                corpus.documents.setdefault(title, text)
                corpus.queries[id_] = question
                corpus.judgments[id_] = {title: 1}
                corpus.given_splits[split].append(id_)
    return _with_validation(corpus)


def _stream_nq(part: str, folder: Path) -> list[Path]:
    """Stream one split, and return a local file of the fields that we need for each shard."""
    import datasets

    def write(index: int) -> None:
        # All are read first, or a fault of the network would pass for one of the disk.
        write_jsonl(paths[index], [_nq_row(row) for row in stream.shard(count, index)])

    with fetching(NQ, f"put a copy of {NQ} under the folder that SPEAKGR_DATA names") as source:
        stream = datasets.load_dataset(source, "default", split=part, streaming=True)
        count = stream.num_shards
        paths = [folder / f"{part}-{index}-of-{count}.jsonl" for index in range(count)]
        fill_in(paths, write, f"nq320k, {part}")
    return paths


def _nq_row(row: Cells) -> list[str]:
    """Return a row's id, question, title and article text."""
    title = row["document"]["title"]
    text = " ".join([title, *_article(**row["document"]["tokens"])])
    return [row["id"], row["question"]["text"], title, text]


def _article(token: list[str], is_html: list[bool], **_: Any) -> Iterable[str]:
    """Return a page's words from its first paragraph on, without the two lists of its footer."""
    start = token.index("<P>") if "<P>" in token else 0
    lists = [at for at in range(start, len(token)) if token[at] == "</Ul>"]
    end = min(lists[-2:], default=len(token))
    return islice((token[at] for at in range(start, end) if not is_html[at]), WORDS)


def _with_validation(corpus: Corpus) -> Corpus:
    """Move evenly spaced training queries into a validation split, and return the corpus."""
    train = corpus.given_splits["train"]
    every = max(len(train) // VALIDATION_QUERIES, 10)
    corpus.given_splits["validation"] = train[every - 1 :: every]
    del train[every - 1 :: every]
    return corpus
