"""Something to test on where there are no queries: text taken from the documents."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from speakgr.config import DataSettings
from speakgr.data.passages import Passage
from speakgr.data.readers.corpus import Corpus, Texts
from speakgr.data.splits import PSEUDO_PREFIX, SENTENCE_PREFIX, wording
from speakgr.utils.sequences import grouped
from speakgr.utils.spans import SENTENCE_END, WORD

SPLITS = ("test", "validation")
MOST_IN_A_SPLIT = 1000
SENTENCE_WORDS = range(4, 61)  # fewer say nothing, and more are likely a table or code
HELD_OUT_SHARE = 0.05  # of the sentences, since the model does not learn these
HIDDEN = "\udc00"  # no document holds half of a surrogate pair
Held = tuple[str, str, str, str]  # its split, its id, its text, and its document


def with_held_out_text(corpus: Corpus, settings: DataSettings, span_words: int) -> Corpus:
    """Whole sentences, or spans that training overlaps if the corpus has no two to spare."""
    rng = random.Random(settings.split_seed)
    held = _sentences(corpus, rng) if settings.held_out == "sentences" else []
    grown = corpus.only(corpus.documents)  # queries without a judgment have been reported
    grown.given_splits.clear()
    for split, id_, text, document in held or _spans(corpus, span_words, rng):
        grown.queries[id_] = text
        grown.judgments[id_] = {document: 1}
        grown.given_splits.setdefault(split, []).append(id_)
    return grown


def _sentences(corpus: Corpus, rng: random.Random) -> list[Held]:
    """Those that occur once, and do not begin a paragraph: so every passage keeps some text."""
    counts: Counter[int] = Counter()
    spare = []
    ids = list(corpus.documents)
    for document in rng.sample(ids, min(len(ids), 20 * MOST_IN_A_SPLIT)):
        for paragraph in re.split(r"\n\s*\n|\n(?=#)", corpus.documents[document]):
            sentences = [text.strip() for text in SENTENCE_END.split(paragraph)]
            counts.update(hash(wording(text)) for text in sentences)
            fit = (text for text in sentences[1:] if len(WORD.findall(text)) in SENTENCE_WORDS)
            spare += [(text, document) for text in fit]
    spare = [one for one in spare if counts[hash(wording(one[0]))] == 1]
    if len(spare) < len(SPLITS):
        return []
    wanted = max(int(HELD_OUT_SHARE * counts.total()), 2 * len(SPLITS))
    chosen = rng.sample(spare, min(wanted, len(spare), len(SPLITS) * MOST_IN_A_SPLIT))
    return [
        (SPLITS[number % len(SPLITS)], f"{SENTENCE_PREFIX}{number}:{document}", text, document)
        for number, (text, document) in enumerate(chosen)
    ]


def _spans(corpus: Corpus, span_words: int, rng: random.Random) -> Iterator[Held]:
    """They are shorter than the spans that train, so that a short document keeps its only one."""
    ids = list(corpus.documents)
    for split in SPLITS:
        for row in sorted(rng.sample(range(len(ids)), min(len(ids), MOST_IN_A_SPLIT))):
            words = WORD.findall(corpus.documents[ids[row]])
            length = max(min(len(words), span_words) * 4 // 5, 1)
            start = rng.randrange(len(words) - length + 1)
            text = "".join(words[start : start + length]).strip()
            yield split, f"{PSEUDO_PREFIX}{split}:{ids[row]}", text, ids[row]


def without_held_out(corpus: Corpus, passages: Sequence[Passage]) -> Texts:
    """The passages of each document that has held-out sentences, less any part of those."""
    sentences = grouped(
        (corpus.relevant(query)[0], text)
        for query, text in corpus.queries.items()
        if query.startswith(SENTENCE_PREFIX)
    )
    hidden = replace(corpus, documents={id_: corpus.documents[id_] for id_ in sentences})
    for id_, texts in sentences.items():
        for text in texts:  # the length stays, since passages are bounds
            hidden.documents[id_] = hidden.documents[id_].replace(text, HIDDEN * len(text))
    return {
        passage.id: re.sub(rf"{HIDDEN}+\s*", "", passage.text(hidden)).strip()
        or passage.text(corpus)  # it lies within one sentence
        for passage in passages
        if passage.document in sentences
    }
