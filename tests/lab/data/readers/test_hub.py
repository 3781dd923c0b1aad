"""Each loader reads a small repository with the columns that its dataset's card lists."""

import json
from types import SimpleNamespace

import datasets
import pytest
from ir_datasets.datasets.msmarco_document import MsMarcoDocument
from ir_datasets.formats import GenericQuery, TrecQrel

from speakgr.cli import main
from speakgr.config import LanguageSettings
from speakgr.data.prose import load_prose
from speakgr.data.readers import subsets
from speakgr.data.readers.sources import load_corpus
from speakgr.data.splits import split_queries
from speakgr.errors import UserError


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKGR_DATA", str(tmp_path))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def make(name, subset, **splits):
        for split, rows in splits.items():
            datasets.Dataset.from_list(rows).to_parquet(tmp_path / name / f"{split}.parquet")
        files = [{"split": split, "path": f"{split}.parquet"} for split in splits]
        card = json.dumps({"configs": [{"config_name": subset, "data_files": files}]})
        (tmp_path / name / "README.md").write_text(f"---\n{card}\n---\n")

    return make


def question(id_, context, **title):
    answers = {"text": [context[:3]], "answer_start": [0]}
    return {"id": id_, **title, "context": context, "question": f"{id_}?", "answers": answers}


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("msmarco", "give ms300k"), ("nq", "give nq320k"), ("clients/acme", "hf:OWNER/NAME")],
)
def test_what_is_neither_a_path_nor_a_name_is_sent_nowhere(name, remedy, monkeypatch, capsys):
    asked = []
    monkeypatch.setattr(datasets, "load_dataset", lambda *given, **_: asked.append(given))
    assert main(["inspect", name]) == 2
    assert remedy in capsys.readouterr().err and not asked


def page(id_, title, text):
    tokens = {"token": text.split(), "is_html": [word[0] == "<" for word in text.split()]}
    document = {"title": title, "url": "", "html": text, "tokens": tokens}
    return {"id": id_, "document": document, "question": {"text": f"why {id_}", "tokens": ["why"]}}


def test_nq320k_has_an_article_for_each_title_without_the_pages_navigation(repository, monkeypatch):
    bee = "Jump to navigation <P> Bees hum </P> <Ul> wasps </Ul> <Ul> Edit </Ul> <Ul> Privacy </Ul>"
    train = [page(str(n), "BEE(insect)" if n else "Bée (insect)", bee) for n in range(40)]
    repository(subsets.NQ, "default", train=train, validation=[page("t", "Tide", "Tides turn")])
    monkeypatch.setattr(subsets, "VALIDATION_QUERIES", 2)
    corpus = load_corpus("nq320k")
    texts = ["Bée (insect) Bees hum wasps Edit", "Tide Tides turn"]
    assert corpus.documents == dict(zip(["Bée (insect)", "Tide"], texts, strict=True))
    splits = split_queries(corpus, seed=0)
    assert (len(splits.train), sorted(splits.validation), splits.test) == (38, ["19", "39"], ["t"])


def test_ms300k_has_the_whole_documents_that_training_queries_find(repository, monkeypatch):
    documents = [MsMarcoDocument(f"D{n}", "a.org", f"Title {n}", "One.\nTwo.") for n in range(3)]
    found = {"train": {"1": "D2", "2": "D0"}, "dev": {"3": "D1", "4": "D2"}}

    def load(name):
        own = found[name.removeprefix("msmarco-document/")]
        return SimpleNamespace(
            docs_iter=lambda: documents,
            queries_iter=lambda: [GenericQuery(id_, f"query {id_}") for id_ in own],
            qrels_iter=lambda: [TrecQrel(*pair, 1, "0") for pair in own.items()],
        )

    monkeypatch.setattr("ir_datasets.load", load)
    corpus = load_corpus("ms300k")
    assert corpus.documents == {"D0": "Title 0 One. Two.", "D2": "Title 2 One. Two."}
    assert corpus.judgments == {"1": {"D2": 1}, "2": {"D0": 1}, "4": {"D2": 1}}
    assert corpus.given_splits["test"] == ["4"]

    monkeypatch.setattr("ir_datasets.load", None)  # the subset was kept
    assert load_corpus("ms300k") == corpus


def test_squad_joins_its_splits_and_groups_questions_by_paragraph(repository):
    train = [question(id_, text, title="Bee") for id_, text in zip("abc", "xyx", strict=True)]
    validation = [question("d", "z", title="Tide")]
    repository("rajpurkar/squad", "plain_text", train=train, validation=validation)
    corpus = load_corpus("squad")
    assert corpus.documents == {"Bee#0": "x", "Bee#1": "y", "Tide#0": "z"}
    assert [corpus.relevant(id_) for id_ in "acd"] == [["Bee#0"], ["Bee#0"], ["Tide#0"]]


def test_xquads_own_file_comes_before_the_repository(repository, tmp_path):
    rows = [question(f"q{index}", f"Hub {index // 2}.") for index in range(200)]
    repository("google/xquad", "xquad.en", validation=rows)
    small = load_corpus("xquad-small")
    assert (list(small.documents)[-1], len(small.queries)) == ("xquad#79", 160)

    (tmp_path / "xquad").mkdir()
    content = {"data": [{"title": "Local", "paragraphs": [{"context": "Text.", "qas": []}]}]}
    (tmp_path / "xquad/xquad.en.json").write_text(json.dumps(content))
    assert load_corpus("xquad").documents == {"Local#0": "Text."}


@pytest.mark.parametrize(
    ("name", "subset", "prompts", "tuning"),
    [
        ("wikitext-2", "wikitext-2-v1", "Ash", "Oak"),
        ("wikitext-2-raw", "wikitext-2-raw-v1", "Fir", "Ash Oak"),
    ],
)
def test_wikitexts_rows_are_joined_into_articles(repository, name, subset, prompts, tuning):
    def articles(titles):
        lines = (("", f" = {title} = \n", "", f" {title} grows . \n") for title in titles.split())
        return [{"text": line} for article in lines for line in article]

    splits = {"train": "Fir", "validation": "Ash Oak", "test": "Elm"}
    repository("Salesforce/wikitext", subset, **{k: articles(v) for k, v in splits.items()})
    prose = load_prose(name, LanguageSettings(tuning_articles=1))
    for text, titles in [(prose.prompts, prompts), (prose.tuning, tuning), (prose.test, "Elm")]:
        assert text.split() == "".join(row["text"] for row in articles(titles)).split()


def test_a_failed_download_says_where_to_put_the_file(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(datasets, "load_dataset", offline)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"google/xquad.*SPEAKGR_DATA"):
        load_corpus("xquad")


def test_any_dataset_is_read_by_its_name_subset_and_split(repository):
    rows = [{"Doc ID": 7, "body": "Bees hum."}]
    repository("someone/notes", "en", test=rows, train=[{"Doc ID": 8, "body": "Tides turn."}])
    assert load_corpus("hf:someone/notes").documents == {"8": "Tides turn."}
    assert load_corpus("hf:someone/notes:en:test").documents == {"7": "Bees hum."}
    with pytest.raises(UserError, match=r"or hf:.*notes if it is a copy"):
        load_corpus("someone/notes")
    repository("someone/asked", "en", dev=[question("a", "Text.", title="Bee")])
    with pytest.raises(UserError, match=r'Unknown split "train".*dev'):
        load_corpus("hf:someone/asked")
    corpus = load_corpus("hf:someone/asked:en:dev")
    assert (corpus.judgments, corpus.answers) == ({"a": {"Bee#0": 1}}, {"a": ["Tex"]})
