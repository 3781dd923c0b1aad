"""A corpus made ready for training: its passages, its splits, and something to test on."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from speakgr.config import DataSettings, PseudoQuerySettings, SidSettings
from speakgr.data.held_out import with_held_out_text, without_held_out
from speakgr.data.passages import Ask, Passage, best_passages, cut_passages
from speakgr.data.pseudo_queries import Example, read_pseudo_queries
from speakgr.data.readers.corpus import Corpus, Texts
from speakgr.data.readers.markdown import without_markup
from speakgr.data.readers.sources import load_corpus
from speakgr.data.splits import PSEUDO_NOTE, Splits, split_queries
from speakgr.utils.sequences import grouped

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Collection:
    corpus: Corpus
    splits: Splits
    passages: list[Passage]  # a row of the SID table each
    given_pseudo_queries: Sequence[Example] = ()  # from pseudo_queries.file, by document

    @property
    def is_cut(self) -> bool:
        return len(self.passages) > len(self.corpus.documents)

    @property
    def held_out_texts(self) -> list[str]:
        return [self.corpus.queries[query] for query in self.splits.held_out]

    @cached_property
    def owners(self) -> list[str]:
        """The document of each row."""
        return [passage.document for passage in self.passages]

    @cached_property
    def rows_of(self) -> dict[str, list[int]]:
        """The rows of each document."""
        return grouped((document, row) for row, document in enumerate(self.owners))

    @cached_property
    def texts(self) -> Texts:
        return {passage.id: passage.text(self.corpus) for passage in self.passages}

    @cached_property
    def taught_texts(self) -> Texts:
        """What training sees of each passage: no held-out sentence, and no Markdown markup."""
        texts = self.texts | without_held_out(self.corpus, self.passages)
        return texts | {
            one.id: without_markup(texts[one.id]) for one in self.passages if one.heading
        }

    def _passages_for(self, asks: Iterable[tuple[str, Ask]]) -> dict[str, Iterator[str]]:
        """For each document, the passage of each of the queries that it is given with, in order."""
        found = {}
        for document, own in grouped(asks).items():
            ids = [self.passages[row].id for row in self.rows_of[document]]
            chosen = best_passages([self.texts[id_] for id_ in ids], own)
            found[document] = iter([ids[index] for index in chosen])
        return found

    @property
    def pseudo_queries_by_passage(self) -> list[Example]:
        found = self._passages_for((id_, (text, ())) for text, id_ in self.given_pseudo_queries)
        return [(text, next(found[id_])) for text, id_ in self.given_pseudo_queries]

    @property
    def taught(self) -> Corpus:
        return replace(self.by_passage, documents=self.taught_texts)

    @cached_property
    def by_passage(self) -> Corpus:
        """Each passage as a document, and each judgment as one of a passage."""
        corpus = self.corpus
        if not self.is_cut:
            return corpus
        found = self._passages_for(
            (id_, (corpus.queries[query], corpus.answers.get(query, ())))
            for query, grades in corpus.judgments.items()
            for id_ in grades
        )
        judgments = {
            query: {next(found[id_]): grade for id_, grade in grades.items()}
            for query, grades in corpus.judgments.items()
        }
        return replace(corpus, documents=self.texts, judgments=judgments)


def read_collection(
    data: DataSettings, pseudo: PseudoQuerySettings, sids: SidSettings
) -> Collection:
    whole = load_corpus(data.source, data.model_copy(update={"max_documents": None}))
    corpus = whole.first(data.max_documents) if data.max_documents else whole
    return collect(corpus, whole, data, pseudo, sids)


def collect(
    corpus: Corpus,
    whole: Corpus,
    settings: DataSettings,
    pseudo: PseudoQuerySettings,
    sids: SidSettings,
    taken: Sequence[str] = (),
) -> Collection:
    """`corpus` is the part of `whole` to keep. No passage gets one of the ids `taken`."""
    given = read_pseudo_queries(pseudo.file, whole) if pseudo.file else []
    given = [example for example in given if example[1] in corpus.documents]
    splits = split_queries(corpus, settings.split_seed)
    if not splits.test:
        log.warning(PSEUDO_NOTE)
        corpus = with_held_out_text(corpus, settings, pseudo.span_words)
        splits = split_queries(corpus, settings.split_seed)
    words = 0 if sids.file or sids.embeddings else settings.passage_words  # a row for each document
    passages = cut_passages(corpus, words, settings.passage_overlap, taken)
    if len(passages) > len(corpus.documents):
        log.info("Cut %d documents into %d passages.", len(corpus.documents), len(passages))
    return Collection(corpus, splits, passages, given)
