import pytest

from speakgr.config import load_config
from speakgr.data.collection import read_collection
from speakgr.data.splits import SENTENCE_PREFIX
from speakgr.experiment import run
from speakgr.stored import read_stored
from support import read_records, write_records


def corpus_file(folder, sentences):
    """No word occurs twice, so a shared word is a shared place."""
    words = (f"w{number}" for number in range(10**6))
    texts = (
        " ".join(" ".join(next(words) for _ in range(7)) + "." for _ in range(sentences))
        for _ in range(5)
    )
    records = [{"id": id_, "text": text} for id_, text in enumerate(texts)]
    return str(write_records(folder / "docs.jsonl", records))


@pytest.mark.parametrize("form", ["spans", "questions"])
def test_no_word_of_a_held_out_sentence_trains_and_all_the_others_can(form, tmp_path):
    data = {"source": corpus_file(tmp_path, 16), "passage_words": 20}
    run(
        load_config("smoke", {"data": data, "pseudo_queries.form": form}), tmp_path / "run", ["sft"]
    )
    stored = read_stored(tmp_path / "run")

    def words(texts):
        return {word.strip(".?") for text in texts for word in text.split()}

    assert [len(text.split()) for text in stored.held_out_texts] == [7] * 4
    held, taught = words(stored.held_out_texts), words(stored.taught.documents.values())
    assert taught == words(stored.corpus.documents.values()) - held
    made = [record["text"] for record in read_records(tmp_path / "run/pseudo_queries.jsonl")]
    assert not held & words(made) and all(t.endswith("?") == (form != "spans") for t in made)


def test_documents_of_one_sentence_keep_it_and_are_tested_on_spans(tmp_path):
    config = load_config("smoke", {"data.source": corpus_file(tmp_path, 1)})
    found = read_collection(config.data, config.pseudo_queries, config.sids)
    assert found.taught_texts == found.texts and len(found.splits.test) == 5
    assert not any(query.startswith(SENTENCE_PREFIX) for query in found.splits.held_out)
