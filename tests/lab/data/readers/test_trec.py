"""TREC's collections, from their files and through ir_datasets."""

import gzip

import pytest

from speakgr.config import DataSettings
from speakgr.data.readers.sources import load_corpus
from speakgr.errors import UserError
from support import write_records

OTTERS = "Otters They float & sleep, if 1 < 2."
TOPICS = "".join(f"<top><num>{n}</num><title>topic {n}</title></top>\n" for n in (1, 3, 8))


@pytest.mark.parametrize(
    "markup",
    [
        "<DOC>\n<DOCNO> a-1 </DOCNO>\n<HEAD>Otters</HEAD>\n<TEXT>\nThey float & sleep,\n"
        "if 1 < 2.\n</TEXT>\n</DOC>\n",
        "<?xml version='1.0' encoding='utf-8'?><all><doc><docno>a-1</docno><title>Otters</title>"
        "<author>Anon</author><text>Otters They float &amp; sleep, if 1 &lt; 2.</text></doc></all>",
        "<Doc><DocNo>a-1</DocNo><HEADLINE><P>Otters</P></HEADLINE><!-- note --><TEXT><P>They "
        "<F P=1>float</F> &</P><P><b>sleep</b>, <![CDATA[if 1 < 2.]]></P></TEXT></Doc>",
        "<DOC><DOCNO> a-1 <FILEID> 7 <TITLE> Otters <DATE> 1988 "
        "<TEXT> They float & sleep, if 1 < 2.",
        f"<DOC>\n<DOCNO>a-1</DOCNO>\n{OTTERS}\n</DOC>",
        f"<DOC>\n<DOCNO> a-1\n{OTTERS}\n</DOC>",
    ],
    ids=["capitals", "xml", "nested", "never closed", "no fields", "open id"],
)
def test_every_form_of_markup_gives_the_same_document(tmp_path, markup):
    (tmp_path / "part1").write_text(markup + "\n<DOC><DOCNO>b</DOCNO><TEXT>Next.</TEXT></DOC>")
    assert load_corpus(str(tmp_path / "part1")).documents == {"a-1": OTTERS, "b": "Next."}


def collection(folder, topics, qrels):
    (folder / "disk").mkdir()
    (folder / "disk/1.txt").write_text("<DOC><DOCNO>a</DOCNO><TEXT>Otters.</TEXT></DOC>")
    (folder / "disk/2.gz").write_bytes(gzip.compress(b"<doc><docno>b</docno>Eels.</doc>"))
    for name, text in {"topics": topics, "qrels": qrels, "README.txt": "Ours."}.items():
        (folder / name).write_text(text)
    return str(folder)


@pytest.mark.parametrize(
    "topics",
    [
        "<top>\n<head> Tipster\n<num> Number: 051\n<dom> Domain: Zoo\n<title> Topic: sea\notters\n"
        "<desc> Description:\nNot this.\n<narr> Narrative:\nNor this.\n</top>\n",
        "<TOP><NUM>51</NUM><DESC>Description: sea otters</DESC><NARR>No.</NARR></TOP>",
        '<topics><topic number="51"><query>sea otters</query><question>No.</question></topic>',
        "<topics><topic><number>51</number><title>sea otters</title></topic></topics>",
    ],
)
def test_a_folder_holds_documents_topics_and_judgments(tmp_path, caplog, topics):
    corpus = load_corpus(collection(tmp_path, topics, "51 0 a 2\n51 0 b -2\n"))
    [(query, text)] = corpus.queries.items()
    assert (corpus.documents, text) == ({"a": "Otters.", "b": "Eels."}, "sea otters")
    assert (corpus.judgments, corpus.given_splits) == (
        {query: {"a": 2, "b": -2}},
        {"test": [query]},
    )
    assert "README.txt" in caplog.text


@pytest.mark.parametrize("named", [False, True])
def test_judgments_that_may_count_the_queries_are_refused_until_the_user_says(tmp_path, named):
    source = collection(tmp_path, TOPICS, "1 0 a 1\n2 0 a 1\n3 0 b 1\n")
    files = {"queries": f"{source}/topics", "judgments": f"{source}/qrels"} if named else {}

    def answers(**settings):
        corpus = load_corpus(source, DataSettings(**files, **settings))
        return {corpus.queries[query]: corpus.relevant(query) for query in corpus.judgments}

    with pytest.raises(UserError, match=r"qrels, line 2: .*data\.query_ids=by_position"):
        answers()
    assert answers(query_ids="as_written") == {"topic 1": ["a"], "topic 3": ["b"]}
    assert answers(query_ids="by_position") == {
        "topic 1": ["a"],
        "topic 3": ["a"],
        "topic 8": ["b"],
    }


def judge_by_numbers(folder, ids, judged, query_ids="checked"):
    """Return the position, from 1, of the query that each judged number is taken for."""
    numbers = judged.split()
    documents = [{"id": f"d{number}", "text": "Bees."} for number in numbers]
    queries = [{"id": id_, "text": str(position)} for position, id_ in enumerate(ids.split(), 1)]
    (folder / "qrels").write_text("".join(f"{number} 0 d{number} 1\n" for number in numbers))
    settings = DataSettings(
        queries=str(write_records(folder / "q.jsonl", queries)),
        judgments=str(folder / "qrels"),
        query_ids=query_ids,
    )
    corpus = load_corpus(str(write_records(folder / "d.jsonl", documents)), settings)
    return [int(corpus.queries[query]) for query in corpus.judgments]


@pytest.mark.parametrize(
    ("ids", "as_written"),
    [
        ("2 1 3 7 9", [2, 1, 3]),
        ("0 1 2 3", [2, 3, 4]),
        ("001 010 002 003", [1, 3, 4]),
        ("1 extra 2 3", [1, 3, 4]),
    ],
)
def test_positions_that_are_all_ids_too_are_refused_until_the_user_says(tmp_path, ids, as_written):
    with pytest.raises(UserError, match=r"qrels, line \d: .*data\.query_ids=by_position"):
        judge_by_numbers(tmp_path, ids, "1 2 3")
    assert judge_by_numbers(tmp_path, ids, "1 2 3", "as_written") == as_written
    assert judge_by_numbers(tmp_path, ids, "1 2 3", "by_position") == [1, 2, 3]


@pytest.mark.parametrize(
    ("ids", "judged", "positions"),
    [
        ("1 2 3 7 9", "1 2 3", [1, 2, 3]),  # both readings agree
        ("3 1 2", "1 2 3", [2, 3, 1]),  # the queries are only out of order
        ("0 1 2", "0 1 2", [1, 2, 3]),
        ("1 2 4 8 9", "1 2 4", [1, 2, 3]),  # the judgments have the ids' own gap
        ("9 1 2", "1 2 9", [2, 3, 1]),
    ],
)
def test_judgments_with_no_sign_of_positions_give_ids(tmp_path, ids, judged, positions):
    assert judge_by_numbers(tmp_path, ids, judged) == positions


def test_a_document_without_an_id_is_named_by_its_line(tmp_path):
    (tmp_path / "a.trec").write_text("<DOC>\n<DOCNO>a</DOCNO>x\n</DOC>\n<DOC>y</DOC>")
    with pytest.raises(UserError, match="line 4: this entry has no <docno>"):
        load_corpus(str(tmp_path / "a.trec"))


@pytest.fixture
def register(tmp_path, monkeypatch):
    monkeypatch.setenv("IR_DATASETS_HOME", str(tmp_path / "home"))
    import ir_datasets

    monkeypatch.setattr(ir_datasets, "registry", ir_datasets.util.Registry())
    files = {"docs": "a\tOtters.\nb\tEels.\nc\t\n", "queries": "q\twho\n", "qrels": "q 0 b 1\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    dataset = ir_datasets.create_dataset(*(tmp_path / name for name in files))
    return lambda name: ir_datasets.registry.register(name, dataset)


@pytest.mark.parametrize(
    ("name", "split"), [("zoo", "test"), ("zoo/train", "train"), ("zoo/dev/small", "validation")]
)
def test_a_dataset_of_ir_datasets_is_read_by_its_name(register, name, split):
    register(name)
    corpus = load_corpus(f"irds:{name}")
    assert (corpus.documents, corpus.queries) == ({"a": "Otters.", "b": "Eels."}, {"q": "who"})
    assert (corpus.judgments, corpus.given_splits) == ({"q": {"b": 1}}, {split: ["q"]})


def test_a_dataset_that_is_unknown_or_cannot_be_had_is_named(register, tmp_path):
    with pytest.raises(UserError, match="has no dataset 'zoo'"):
        load_corpus("irds:zoo")
    register("zoo")
    (tmp_path / "qrels").unlink()
    with pytest.raises(UserError, match="Cannot load irds:zoo"):
        load_corpus("irds:zoo")


def test_our_own_qrels_are_read_back_with_the_spaces_in_their_ids(tmp_path):
    documents = write_records(tmp_path / "d.jsonl", [{"id": "a b", "text": "Bees hum."}])
    queries = write_records(tmp_path / "q.jsonl", [{"id": "q 1", "text": "Who hums?"}])
    (tmp_path / "qrels.trec").write_text("q%201 0 a%20b 1\n")
    settings = DataSettings(queries=str(queries), judgments=str(tmp_path / "qrels.trec"))
    assert load_corpus(str(documents), settings).judgments == {"q 1": {"a b": 1}}


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<PAGE>4</PAGE><TEXT>slack water</TEXT><LENGTH>2</LENGTH>", "slack water"),
        ("<TEXT>if x<y the tide turns</TEXT>", "if x<y the tide turns"),
        ("<TEXT>m<n and so n>m, <eel@sea.example></TEXT>", "m<n and so n>m, <eel@sea.example>"),
        ("<TEXT>half&hyph;tide&blank;rock</TEXT>", "half-tide rock"),
        ("<html><p>ebb<br>flow<hr noshade>H<sub>2</sub>O</html>slack", "ebb flow H2O slack"),
        ("<script>for(i=0;i<n;i++){}</script><a href='x'>Neap</a>s", "Neaps"),
    ],
)
def test_words_are_neither_lost_to_a_tag_nor_joined_across_one(tmp_path, markup, text):
    (tmp_path / "a.trec").write_text(f"<DOC><DOCNO>a</DOCNO>{markup}</DOC>")
    assert load_corpus(str(tmp_path / "a.trec")).documents == {"a": text}
