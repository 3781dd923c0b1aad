import gzip
import json

import pytest

from speakgr.data.readers.sources import load_corpus
from speakgr.errors import UserError
from speakgr.measure.retrieval import score_queries
from speakgr.utils.files import bundled
from support import write_records

DOCUMENTS = [
    {"_id": 3, "title": "Bees", "text": "They dance."},
    {"_id": "007", "text": '潮汐 "open quote\u2028and <a_1>'},
    {"_id": "7", "title": None, "text": "Glass flows when hot."},
]
QUERIES = [{"_id": "q1", "text": "Who dances?"}, {"_id": "q2", "text": "What flows?"}]
JUDGMENTS = {"q1": {"3": 1, "007": 0}, "q2": {"7": 2}}


def beir(folder, qrels="q1\t3\t1\n", documents=DOCUMENTS):
    write_records(folder / "corpus.jsonl", documents)
    write_records(folder / "queries.jsonl", QUERIES)
    (folder / "qrels").mkdir()
    (folder / "qrels/test.tsv").write_bytes(qrels.encode())
    return str(folder)


def squad(folder, *articles):
    path = folder / "squad.json"
    path.write_text(json.dumps({"data": articles}))
    return str(path)


def paragraph(context, *ids):
    return {"context": context, "qas": [{"id": id_, "question": f"{id_}?"} for id_ in ids]}


def test_beir_ids_stay_apart_and_titles_join_their_text(tmp_path):
    assert load_corpus(beir(tmp_path)).documents == {
        "3": "Bees They dance.",
        "007": DOCUMENTS[1]["text"],
        "7": "Glass flows when hot.",
    }


@pytest.mark.parametrize(
    "qrels",
    [
        "query-id\tcorpus-id\tscore\nq1\t3\t1\nq1\t007\t0\nq2\t7\t2\n",
        "query-id\tcorpus-id\trating\nq1\t3\t1\nq1\t007\t0\nq2\t7\t2\n",
        "query-id;corpus-id;score\nq1;3;1\nq1;007;0\nq2;7;2\n",
        "q1\t3\t1\nq1\t007\t0\nq2\t7\t2",
        "q1 0 3 1\nq1 0 007 0\nq2  Q0  7 2\n",
        "q1\t0\t3\t1\nq1\t0\t007\t0\nq2\t0\t7\t2E+00\n",
        '\ufeff"q1"\t"3"\t1.0\r\n\r\n\t\t\r\nq1\t007\t0\t\r\nq2\t7\t2\r\n',
    ],
)
def test_every_form_of_judgments_gives_the_same_metrics(tmp_path, qrels):
    corpus = load_corpus(beir(tmp_path, qrels))
    assert corpus.judgments == JUDGMENTS
    rankings = {"q1": ["007", "3"], "q2": ["7"]}
    assert score_queries(rankings, corpus.judgments, ["q1", "q2"])["mrr@10"] == [0.5, 1.0]


@pytest.mark.parametrize(
    ("qrels", "message"),
    [
        ("q1\t8\t1\nq2\t9\t1", "line 1: unknown document '8'"),
        ("q9\t3\t1", "line 1: unknown query 'q9'"),
        ("q1\t3\thigh", "line 1: the relevance is 'high'"),
        ("q1\t3\t0.5", "line 1: the relevance is '0.5'"),
        ("q1,3,1", "line 1: found 1 column"),
        ("q1\t3\t1\n\nq1\t3\t2", "line 3: an earlier line"),
        ("query-id\tcorpus-id\tscore\n", "holds no judgments"),
    ],
)
def test_bad_judgments_are_named_by_line(tmp_path, qrels, message):
    with pytest.raises(UserError, match=message):
        load_corpus(beir(tmp_path, qrels))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"_id": "3", "text": "again"}, "used twice"),
        ({"_id": "", "text": "x"}, "id is empty"),
        ({"_id": 9.5, "text": "x"}, "the id is 9.5"),
        ({"_id": "9", "text": ["x"]}, "one string"),
        ({"_id": "9", "text": "\ud83d"}, "surrogate"),
        ({"text": "x"}, "some records have an id"),
        (["9", "x"], "named fields"),
    ],
)
def test_bad_documents_are_named_by_line(tmp_path, record, message):
    with pytest.raises(UserError, match=rf"corpus\.jsonl, line 4: .*{message}"):
        load_corpus(beir(tmp_path, documents=[*DOCUMENTS, record]))


def test_a_judgment_of_what_is_not_there_is_left_out_and_counted(tmp_path, caplog):
    documents = [*DOCUMENTS, {"_id": "9", "text": None}]
    corpus = load_corpus(beir(tmp_path, "q1\t3\t1\nq2\t9\t1\nq5\t3\t1\nq2\t7\t-1", documents))
    assert corpus.judgments == {"q1": {"3": 1}, "q2": {"7": -1}}
    assert corpus.given_splits == {"test": ["q1", "q2"]}
    assert "Left out 2 judgment(s)" in caplog.text and "line 2: unknown document '9'" in caplog.text


def test_a_beir_folder_may_be_gzipped(tmp_path):
    plain = load_corpus(beir(tmp_path))
    for path in list(tmp_path.rglob("*.*")):
        path.with_name(path.name + ".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert load_corpus(str(tmp_path)) == plain


def test_an_empty_paragraph_goes_with_its_questions(tmp_path):
    article = {"title": "Bees", "paragraphs": [paragraph(" ", "a"), paragraph("Two.", "b")]}
    assert load_corpus(squad(tmp_path, article)).judgments == {"b": {"Bees#1": 1}}


def test_squad_paragraphs_get_distinct_ids_when_titles_repeat_or_lack(tmp_path):
    first = {"title": "Bees", "paragraphs": [paragraph("One.", "a", "b"), paragraph("Two.")]}
    again = {"title": "Bees", "paragraphs": [paragraph("Three.", 5)]}
    corpus = load_corpus(squad(tmp_path, first, again, {"paragraphs": [paragraph("Four.")]}))
    assert list(corpus.documents) == ["Bees#0", "Bees#1", "Bees#2", "article3#0"]
    assert corpus.judgments == {"a": {"Bees#0": 1}, "b": {"Bees#0": 1}, "5": {"Bees#2": 1}}
    assert corpus.first(2).queries == {"a": "a?", "b": "b?"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"data": [\n{]}', "line 2: not valid JSON"),
        (b"[1]", "record 1: found 1"),
        (b'{"data": []}', "holds no documents"),
        (b'{"data": [{"paragraphs": [{"qas": []}]}]}', 'article 1, paragraph 1: .* "context"'),
        (b'{"data": "\x81"}', "is not text"),
    ],
)
def test_bad_squad_files_are_named(tmp_path, content, message):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(UserError, match=rf"bad\.json.*{message}"):
        load_corpus(str(tmp_path / "bad.json"))


def test_every_answer_of_the_sample_stands_where_it_says():
    articles = json.loads((bundled("sample") / "corpus.json").read_text(encoding="utf-8"))["data"]
    found = [
        passage["context"].startswith(answer["text"], answer["answer_start"])
        for article in articles
        for passage in article["paragraphs"]
        for question in passage["qas"]
        for answer in question["answers"]
    ]
    assert found == [True] * 192
