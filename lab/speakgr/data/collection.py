"""Prepare a corpus for training: cut it into passages, and split its queries."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from speakgr.config import DataSettings, PseudoQuerySettings, SidSettings
from speakgr.data import held_out
from speakgr.data.passages import Ask, Passage, best_passages, cut_passages
from speakgr.data.pseudo_queries import Example, read_pseudo_queries
from speakgr.data.readers.corpus import Corpus, Texts
from speakgr.data.readers.markdown import without_markup
from speakgr.data.readers.sources import load_corpus
from speakgr.data.splits import Splits, has_pseudo_queries, score_note, split_queries
from speakgr.utils.sequences import grouped

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Collection:
    """A collection is a corpus with its passages and its training, validation and test queries."""

    corpus: Corpus
    splits: Splits
    passages: list[Passage]  # a row of the SID table each
    given_pseudo_queries: Sequence[Example] = ()  # from pseudo_queries.file, by document

    @property
    def is_cut(self) -> bool:
        """Return whether any document was cut into more than one passage."""
        return len(self.passages) > len(self.corpus.documents)

    @property
    def held_out_texts(self) -> list[str]:
        """Return the text of each validation and test query."""
        return [self.corpus.queries[query] for query in self.splits.held_out]

    @cached_property
    def owners(self) -> list[str]:
        """Return the id of the document that each passage belongs to."""
        return [passage.document for passage in self.passages]

    @cached_property
    def rows_of(self) -> dict[str, list[int]]:
        """Return the row numbers of each document's passages."""
        return grouped((document, row) for row, document in enumerate(self.owners))

    @cached_property
    def texts(self) -> Texts:
        """Return the full text of each passage, by its id."""
        return {passage.id: passage.text(self.corpus) for passage in self.passages}

    @cached_property
    def shortened_texts(self) -> Texts:
        """Return each passage that holds any of a held-out sentence, without that sentence."""
        sentences = held_out.held_out_sentences(self.corpus).values()
        left = held_out.passages_without(sentences, self.corpus, self.passages)
        # A passage with nothing left stays whole, and its sentences are not scored.
        return {id_: text for id_, text in left.items() if text and text != self.texts[id_]}

    @property
    def shortened_documents(self) -> Texts:
        """Return each document that has held-out sentences, without them."""
        sentences = held_out.held_out_sentences(self.corpus).values()
        return held_out.documents_without(sentences, self.corpus)

    @cached_property
    def scored(self) -> Splits:
        """Return the splits without the queries whose text training or a scorer is shown."""
        return self.splits.without(self.shown_queries())

    def shown_queries(self, other_texts: Iterable[str] = ()) -> set[str]:
        """Return the held-out pseudo-queries that leak through this collection or `other_texts`."""
        sentences = held_out.held_out_sentences(self.corpus)
        others = chain(other_texts, (text for text, _ in self.given_pseudo_queries))
        unseen = set(
            held_out.unseen_sentences([*sentences.values()], self.corpus, self.passages, others)
        )
        pseudo_queries = (id_ for id_ in self.splits.held_out if has_pseudo_queries([id_]))
        return {id_ for id_ in pseudo_queries if sentences.get(id_) not in unseen}

    def without_queries(self, ids: set[str]) -> "Collection":
        """Return the collection without these queries. A held-out sentence then trains again."""
        queries = {id_: text for id_, text in self.corpus.queries.items() if id_ not in ids}
        judgments = {id_: own for id_, own in self.corpus.judgments.items() if id_ not in ids}
        corpus = replace(self.corpus, queries=queries, judgments=judgments)
        return replace(self, corpus=corpus, splits=self.splits.without(ids))

    @cached_property
    def taught_texts(self) -> Texts:
        """Return what training sees of each passage: no held-out sentence, and no markup."""
        texts = self.texts | self.shortened_texts
        for passage in self.passages:
            if passage.heading:  # only passages of Markdown have one
                texts[passage.id] = without_markup(texts[passage.id])
        return texts

    def _passages_for(self, asks: Iterable[tuple[str, Ask]]) -> dict[str, Iterator[str]]:
        """Match each (document, query) pair with the passage that the query is about.

        Each document gets an iterator of passage ids, in the order in which its queries came.
        """
        found = {}
        for document, own in grouped(asks).items():
            ids = [self.passages[row].id for row in self.rows_of[document]]
            chosen = best_passages([self.texts[id_] for id_ in ids], own)
            found[document] = iter([ids[index] for index in chosen])
        return found

    @property
    def pseudo_queries_by_passage(self) -> list[Example]:
        """Return the user's pseudo-queries, each with the id of the passage that it is about."""
        found = self._passages_for((id_, (text, ())) for text, id_ in self.given_pseudo_queries)
        return [(text, next(found[id_])) for text, id_ in self.given_pseudo_queries]

    @property
    def taught(self) -> Corpus:
        """Return `by_passage` with each passage's text as training sees it."""
        return replace(self.by_passage, documents=self.taught_texts)

    @cached_property
    def by_passage(self) -> Corpus:
        """Return a corpus whose documents are the passages, with the judgments moved to them."""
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
    """Read the corpus that `data.source` names, and prepare it for training."""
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
    """Cut `corpus` into passages and split its queries, holding out sentences if it has too few.

    `corpus` is the part of `whole` that is kept. A file of pseudo-queries may name any document of
    `whole`. `taken` holds ids that a new passage must not be given.
    """
    given = read_pseudo_queries(pseudo.file, whole, settings.encoding) if pseudo.file else []
    given = [(text, document) for text, document in given if document in corpus.documents]
    passages = passages_of(corpus, settings, sids, taken)
    if len(passages) > len(corpus.documents):
        log.info("Cut %d documents into %d passages.", len(corpus.documents), len(passages))
    splits = split_queries(corpus, settings.split_seed)
    if not splits.test and settings.held_out == "sentences":
        texts = (text for text, _ in given)
        corpus = held_out.with_held_out_sentences(corpus, passages, texts, settings.split_seed)
        splits = split_queries(corpus, settings.split_seed)
    if note := score_note(splits.test, is_scored=bool(splits.test)):
        log.warning(note)
    return Collection(corpus, splits, passages, given)


def passages_of(
    corpus: Corpus, settings: DataSettings, sids: SidSettings, taken: Sequence[str] = ()
) -> list[Passage]:
    """Cut the documents, unless the user gives a SID or an embedding for each whole one."""
    words = 0 if sids.file or sids.embeddings else settings.passage_words
    return cut_passages(corpus, words, settings.passage_overlap, taken)
