"""Read SQuAD JSON: a paragraph is a document, and a question is judged against its paragraph."""

from collections import Counter
from typing import Any

from speakgr.data.readers.corpus import Corpus, required
from speakgr.data.readers.records import as_answers, as_id, numbered


def is_squad(content: Any) -> bool:
    """Return whether the content of a JSON file has SQuAD's layout."""
    match content:
        case {"data": list(articles)}:
            return any(isinstance(one, dict) and "paragraphs" in one for one in articles)
    return False


def parse_squad(articles: list[Any], source: str) -> Corpus:
    """Return the corpus of SQuAD articles.

    A document's id is `title#n`, where n counts that title's paragraphs from 0.
    """
    corpus = Corpus(in_paragraphs=True)
    seen: Counter[str] = Counter()
    for number, article in enumerate(articles, start=1):
        paragraphs = required(article, "paragraphs", list, f"{source}, article {number}")
        title = str(article.get("title") or f"article{number}")
        for place, paragraph in numbered(f"{source}, article {number}, paragraph", paragraphs):
            document = f"{title}#{seen[title]}"
            seen[title] += 1
            context = required(paragraph, "context", str, place)
            corpus.add_document(document, context, place, title.replace("_", " "))
            questions = required(paragraph, "qas", list, place)
            if not context.strip():  # an empty paragraph is left out, and its questions with it
                continue
            for question in questions:
                query = as_id(required(question, "id", object, place), place)
                text = required(question, "question", str, place)
                corpus.add_query(query, text, place, as_answers(question.get("answers")))
                corpus.judgments[query] = {document: 1}
    return corpus
