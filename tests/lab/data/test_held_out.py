"""Without queries, a score comes from sentences that nothing was shown, or there is none."""

import pytest
import torch

from speakgr.adding import add_documents
from speakgr.cli import main
from speakgr.config import DataSettings, load_config
from speakgr.course.lesson import open_lesson
from speakgr.data import held_out
from speakgr.data.collection import collect
from speakgr.data.readers.corpus import Corpus
from speakgr.data.splits import NO_SCORE_NOTE
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.model.embedding import embed
from speakgr.runs import indexing, open_run, search
from speakgr.runs.folder import RunFolder
from speakgr.serving import load_chat, load_run
from speakgr.serving.judging import search_file
from speakgr.stored import read_stored
from speakgr.utils.files import read_json, write_json
from support import read_records, write_records

BRIEF = {"language.text": "sample", "train.steps": [1, 1, 0], "evaluation.reread": 3}
SPARE = (
    "Owls hunt voles at dusk. The barn door stays open all night. Swallows nest under the eaves."
)
LONG = "the key of the shed lies under the blue pot by the gate"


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


def collected(documents, titles=None, **data):
    corpus = Corpus(documents, titles=titles or {}, in_markdown=True)
    config = load_config("laptop", {"data": data})
    return collect(corpus, corpus, config.data, config.pseudo_queries, config.sids)


@pytest.mark.parametrize(
    "documents",
    [
        {"a": "Bees hum all day long.", "b": "The tide turns twice a day."},
        {"a": "Bees", "b": "Hi. No. Yes!", "c": "?"},
        {"a": SPARE, "b": SPARE.upper().replace(".", "")},
    ],
)
def test_nothing_is_held_out_where_no_sentence_is_to_spare(documents):
    found = collected(documents)
    assert not found.splits.held_out and found.taught_texts == found.texts


@pytest.mark.parametrize(
    ("documents", "titles", "data"),
    [
        ({"a": "Note. Glass goes on Monday.", "b": "Mind: glass goes on Monday, early."}, {}, {}),
        ({"a": f"Note. Now {LONG}.", "b": f"{LONG}, said Ann."}, {}, {}),
        ({"a": "记下。潮汐由月球引力引起。", "b": "据说潮汐由月球引力引起的"}, {}, {}),
        ({"a.md": "## 1. Setting up the boiler\n\nOpen it."}, {}, {}),
        ({"a.md": "## 1. Setting up\nOpen the red valve first."}, {}, {}),
        ({"a": "St. Kilda lies far to the west."}, {"a": "St. Kilda"}, {}),
        ({"a": f"Note. Now {LONG}, or on the sill of the porch."}, {}, {"passage_words": 7}),
    ],
    ids=["inside", "mostly", "unspaced", "heading", "under a heading", "title", "a whole passage"],
)
def test_a_sentence_that_would_still_be_shown_is_not_held_out(documents, titles, data):
    found = collected(
        documents | {"spare": "Go. Owls hunt at dusk.\n\nSo. Bats do so too."}, titles, **data
    )
    assert sorted(found.held_out_texts) == ["Bats do so too.", "Owls hunt at dusk."]
    assert found.scored == found.splits


def test_no_scorer_and_no_sid_reads_a_held_out_sentence_but_a_search_does(tmp_path, monkeypatch):
    read = []
    quantised = []

    def reread(model, tokenizer, queries, results, reread=search.reread):
        read.extend(text for found in results for text in found.values())
        return reread(model, tokenizer, queries, results)

    def assign_sids(vectors, settings, assign=indexing.assign_sids):
        quantised.append(vectors)
        return assign(vectors, settings)

    monkeypatch.setattr(search, "reread", reread)
    monkeypatch.setattr(indexing, "assign_sids", assign_sids)
    data = {"source": corpus_file(tmp_path, 16), "passage_words": 20, "passage_overlap": 0.5}
    config = load_config("smoke", BRIEF | {"data": data, "sids.collisions": "rerank"})
    folder = tmp_path / "run"
    _, bm25, _, _, sft = run(config, folder, ["sft"])
    stored = read_stored(folder)
    held = {word for text in stored.held_out_texts for word in text.split()}
    assert read and not held & {word for text in read for word in text.split()}
    assert sft["guided_mrr@10"] == sft["mrr@10"]  # since BM25 finds no word of the queries
    assert bm25["recall@10"] == 0 and sft["queries"] == {"validation": 2, "test": 2}
    shown = embed(list(stored.taught_texts.values()), "hashed")
    torch.testing.assert_close(quantised[0], shown)
    torch.testing.assert_close(search.Search(folder, config, stored).for_scoring().vectors, shown)

    query = stored.splits.test[0]
    text = stored.corpus.queries[query]
    for baseline in ("bm25", "dense"):
        [found] = load_run(folder, baseline).search(text, k=1)
        assert [found.id] == stored.corpus.relevant(query) and text in found.passage
    asked = {
        "queries": str(folder / "test_queries.jsonl"),
        "judgments": str(folder / "test_qrels.trec"),
    }
    results, scored = search_file(load_run(folder, "bm25"), DataSettings(**asked), 1, 0)
    assert len(results) == 2 and scored is None


def scores(folder):
    table = open_run(folder).table()
    return [name for name in table if "@" in name]


def test_a_run_with_nothing_to_test_on_reports_no_score_and_still_works(tmp_path, capsys):
    folder = tmp_path / "run"
    options = ["--profile=smoke", "--data", corpus_file(tmp_path, 1), "--methods=sft,chat"]
    options += ["--set=train.steps=[1,1,0]", "--set=sids.collisions=rerank", "--out", str(folder)]
    options += ["--set=evaluation.snapshots=[1]", "--set=language.text=sample"]
    assert main(["run", *options, "--dry-run"]) == main(["run", *options]) == 0
    assert NO_SCORE_NOTE in capsys.readouterr().out
    assert not scores(folder) and RunFolder(folder).rows["chat"]["fkl"] > 0
    card = (folder / "chat/model/README.md").read_text()
    assert NO_SCORE_NOTE in card and "MRR" not in card and "Drift" in card
    assert NO_SCORE_NOTE in (folder / "report.html").read_text()
    assert len(load_run(folder, "sft", "cpu").search("w1")) == 5
    assert isinstance(load_chat(folder, device="cpu").say("w1?", max_tokens=2).text, str)
    assert main(["benchmarks", str(folder), "sample", "--items=2", "--methods=sft"]) == 0

    more = write_records(tmp_path / "more.jsonl", [{"id": "new", "text": SPARE}])
    added = add_documents(folder, more, tmp_path / "more", "sft", {"train.steps": [1, 0, 0]})
    assert "after" not in added["old"] and added["new"]["queries"] == 1


def test_the_notebooks_refuse_a_corpus_without_scores_before_they_train(tmp_path):
    with pytest.raises(UserError, match=r"Set data\.queries"):
        open_lesson("smoke", corpus_file(tmp_path, 1), methods="sft", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_add_scores_no_sentence_that_the_parent_learnt_or_a_new_document_repeats(tmp_path):
    source = corpus_file(tmp_path, 3)
    run(load_config("smoke", BRIEF | {"data.source": source}), tmp_path / "run", ["sft"])
    parent = read_stored(tmp_path / "run")
    repeated, *others = parent.splits.test
    documents = parent.corpus.documents
    edited = next(id_ for id_ in documents if id_ not in parent.shortened_documents)
    changes = [
        {"id": edited, "text": f"{documents[edited]} This sentence alone is new."},
        {"id": "quote", "text": parent.corpus.queries[repeated]},
    ]
    more = write_records(tmp_path / "more.jsonl", changes)
    add_documents(tmp_path / "run", more, tmp_path / "more", overrides=BRIEF)
    child = read_stored(tmp_path / "more")
    kept = [parent.corpus.queries[id_] for id_ in [*others, *parent.splits.validation]]
    assert sorted(child.held_out_texts) == sorted([*kept, "This sentence alone is new."])


def test_a_stored_run_keeps_its_queries_and_shows_only_the_scores_that_hold(tmp_path, monkeypatch):
    documents = [
        {"id": "a", "text": SPARE},
        {"id": "b", "text": "Yes, swallows nest under the eaves"},
    ]
    source = str(write_records(tmp_path / "docs.jsonl", documents))
    config, folder = load_config("smoke", BRIEF | {"data.source": source}), tmp_path / "run"
    with monkeypatch.context() as patch:  # as version 0.2 chose and scored them
        patch.setattr(held_out, "unseen_sentences", lambda sentences, *_: sentences)
        run(config, folder, ["sft"])
    for path in folder.glob("*/measures.json"):
        measures = read_json(path)
        measures["row"].pop("queries", None)
        write_json(path, measures)
    rows = [read_json(path)["row"] for path in folder.glob("*/measures.json")]
    write_json(folder / "results.json", {"rows": rows})
    assert not scores(folder) and list(RunFolder(folder).measures("sft")["items"]) == ["fkl"]

    queries = (folder / "queries.jsonl").read_text()
    rows = run(config, folder, ["sft"])
    assert (folder / "queries.jsonl").read_text() == queries and queries.count("pseudo:") == 2
    assert [sum(row["queries"].values()) for row in rows[1:]] == [1, 1, 1, 1]
