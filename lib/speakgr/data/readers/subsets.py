"""The subsets of MS MARCO and Natural Questions that papers on generative retrieval use."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

from speakgr.data.readers.corpus import Corpus

WORDS = 512  # of a document, which is as far as doc2query reads
VALIDATION_QUERIES = 1000  # neither dataset has any to spare, so they come from training's
Rows = Callable[[str], Iterable[dict[str, Any]]]  # a split's name -> its rows


def cut_ms300k(rows: Rows) -> Corpus:
    """The documents that answer a training query, and the dev queries that one of them answers."""
    corpus = Corpus()
    wanted = {row["doc_id"] for row in rows("train qrels")}
    for row in rows("train docs"):
        if row["doc_id"] in wanted:
            words = f"{row['title']} {row['body']}".split(maxsplit=WORDS)[:WORDS]
            corpus.documents[row["doc_id"]] = " ".join(words) or row["url"]
    for split, name in [("train", "train"), ("dev", "test")]:
        relevant: dict[str, list[str]] = {}
        for row in rows(f"{split} qrels"):
            if row["doc_id"] in corpus.documents:
                relevant.setdefault(row["query_id"], []).append(row["doc_id"])
        for row in rows(f"{split} queries"):
            if row["query_id"] in relevant:
                _add_query(corpus, name, row["query_id"], row["text"], relevant[row["query_id"]])
    return _with_validation(corpus)


def cut_nq320k(rows: Rows) -> Corpus:
    """As NCI (arXiv 2206.02743) has it: titles that BERT would spell alike are one article."""
    corpus = Corpus()
    normaliser = BertNormalizer()
    splitter = BertPreTokenizer()
    titles: dict[tuple[str, ...], str] = {}
    for split, name in [("train", "train"), ("validation", "test")]:
        for row in rows(split):
            title = row["document"]["title"]
            words = splitter.pre_tokenize_str(normaliser.normalize_str(title))
            title = titles.setdefault(tuple(word for word, _ in words), title)
            if title not in corpus.documents:
                corpus.documents[title] = " ".join([title, *_article(**row["document"]["tokens"])])
            _add_query(corpus, name, row["id"], row["question"]["text"], [title])
    return _with_validation(corpus)


def _article(token: list[str], is_html: list[bool], **_: Any) -> Iterable[str]:
    """A page's words from its first paragraph on, less the two lists of its footer."""
    start = token.index("<P>") if "<P>" in token else 0
    lists = [at for at in range(start, len(token)) if token[at] == "</Ul>"]
    end = min(lists[-2:], default=len(token))
    return islice((token[at] for at in range(start, end) if not is_html[at]), WORDS)


def _with_validation(corpus: Corpus) -> Corpus:
    """Spread evenly over training's, whatever order those come in."""
    train = corpus.given_splits["train"]
    every = max(len(train) // VALIDATION_QUERIES, 10)
    corpus.given_splits["validation"] = train[every - 1 :: every]
    del train[every - 1 :: every]
    return corpus


def _add_query(corpus: Corpus, split: str, id_: str, text: str, relevant: list[str]) -> None:
    corpus.queries[id_] = text
    corpus.judgments[id_] = dict.fromkeys(relevant, 1)
    corpus.given_splits.setdefault(split, []).append(id_)
