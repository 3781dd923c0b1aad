"""Text is UTF-8, what a byte order mark declares, or what the user names in `data.encoding`."""

import bz2
import gzip
import json
import lzma

import pytest

from speakgr.cli import main
from speakgr.config import DataSettings, LanguageSettings, load_config
from speakgr.data.prompts import read_pool
from speakgr.data.prose import load_prose
from speakgr.data.readers.benchmarks import read_benchmarks
from speakgr.data.readers.given import read_embeddings, read_sids
from speakgr.data.readers.interactions import read_histories, read_interactions
from speakgr.data.readers.sources import load_corpus
from speakgr.data.reading import read_data_text
from speakgr.errors import UserError

TEXTS = {
    "cp1250": "Příliš žluťoučký kůň",
    "cp1251": "Пчёлы собирают нектар",
    "cp1252": "Crème brûlée – 5 €",
    "cp1254": "mayıs ayında",
    "shift_jis": "蜜蜂が飛ぶ",
}
TURKISH = DataSettings(encoding="cp1254")


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Return a function that writes a file in Windows-1254, in the working folder."""
    monkeypatch.chdir(tmp_path)

    def write_file(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode("cp1254"))
        return name

    return write_file


@pytest.mark.parametrize(("encoding", "text"), TEXTS.items())
@pytest.mark.parametrize(
    ("suffix", "pack"),
    [("", bytes), (".gz", gzip.compress), (".bz2", bz2.compress), (".xz", lzma.compress)],
)
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding, text, suffix, pack):
    path = tmp_path / f"a.txt{suffix}"
    path.write_bytes(pack(f"one\r\ntwo\rthree {text}\nfour".encode(encoding)))
    with pytest.raises(UserError, match=r"a\.txt.*, line 3: 'three .*data\.encoding") as refusal:
        read_data_text(path, None)
    assert "four" not in str(refusal.value)
    assert read_data_text(path, encoding) == f"one\ntwo\nthree {text}\nfour"


@pytest.mark.parametrize("named", [None, "cp1252", "utf-16-be"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        ("", "utf-8"),
        ("\ufeff", "utf-8"),
        ("\ufeff", "utf-16-le"),
        ("\ufeff", "utf-16-be"),
        ("\ufeff", "utf-32-le"),
        ("\ufeff", "utf-32-be"),
    ],
)
def test_the_setting_does_not_change_utf8_or_a_marked_file(tmp_path, named, mark, encoding):
    text = "\n".join(TEXTS.values())
    (tmp_path / "a.txt").write_bytes((mark + text).encode(encoding))
    assert read_data_text(tmp_path / "a.txt", named) == text


def test_utf16_without_a_mark_is_read_only_if_it_is_named(tmp_path):
    (tmp_path / "a.txt").write_bytes("Bees hum.".encode("utf-16-le"))
    with pytest.raises(UserError, match=r"line 1: .* is not text"):
        read_data_text(tmp_path / "a.txt", None)
    assert read_data_text(tmp_path / "a.txt", "utf-16-le") == "Bees hum."


@pytest.mark.parametrize(
    ("content", "named", "shown"),
    [
        ("\ufeffcafé\nIt".encode() + b"\x92s so.", "cp1252", "line 2: 'It�s so.'"),
        ("one\ntwo".encode("utf-16")[:-1], None, "line 2: 'tw�'"),
        (b"one\n\ntwo \x81", "cp1252", "line 3: 'two �'"),
        (b"a" * 999 + b"\xff" + b"b" * 999, None, "line 1: 'a{40}�b{39}'"),
        (b"one\n\x1b\0", "cp1252", r"line 2: '\\x1b\\x00'"),
    ],
    ids=["marked", "cut short", "not as named", "long line", "control characters"],
)
def test_a_damaged_line_is_shown(tmp_path, content, named, shown):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(UserError, match=shown):
        read_data_text(tmp_path / "a.txt", named)


@pytest.mark.parametrize("name", ["turkish", "base64", "iso2022_jp", "utf-7"])
def test_an_encoding_that_cannot_be_used_is_refused(name):
    with pytest.raises(UserError, match=rf"data\.encoding is '{name}'"):
        load_config(overrides={"data.encoding": name})


def test_the_remedy_works_on_the_command_line(write, capsys):
    command = ["inspect", write("a.csv", "id,text\na,mayıs")]
    assert main(command) == 2
    assert main([*command, "--set", "data.encoding=1254"]) == 0
    assert json.loads(capsys.readouterr().out)["first_documents"][0]["text"] == "mayıs"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("source.csv", "id,text\na,mayıs"),
        ("source.jsonl", '{"id": "a", "text": "mayıs"}'),
        ("source.json", '{"a": "mayıs"}'),
        ("source.jsonl", "{'id': 'a', 'text': 'mayıs'}"),
        ("source.trec", "<DOC><DOCNO>a</DOCNO>mayıs</DOC>"),
        ("source/a.md", "mayıs"),
        ("source/corpus.jsonl", '{"_id": "a", "text": "mayıs"}'),
    ],
)
def test_the_setting_reaches_documents(write, name, text):
    source = write(name, text).partition("/")[0]
    assert list(load_corpus(source, TURKISH).documents.values()) == ["mayıs"]


@pytest.mark.parametrize(
    ("queries", "judgments"),
    [
        (("q.csv", "id,text\nq1,mayıs"), ("j.csv", "query_id,doc_id\nq1,ılık")),
        (("q.txt", "mayıs"), ("j.json", '{"q1": {"ılık": 1}}')),
        (("topics", "<top><num>q1<title>mayıs</top>"), ("qrels", "q1 0 ılık 1")),
    ],
)
def test_the_setting_reaches_queries_and_judgments_beside_utf8(tmp_path, write, queries, judgments):
    (tmp_path / "a.csv").write_text("id,text\nılık,ılık su", encoding="utf-8")
    settings = DataSettings(queries=write(*queries), judgments=write(*judgments), encoding="cp1254")
    corpus = load_corpus("a.csv", settings)
    assert (corpus.queries, corpus.judgments) == ({"q1": "mayıs"}, {"q1": {"ılık": 1}})


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.txt", "7 ılık"), ("a.csv", "user,item\n7,ılık"), ("a.inter.json", '{"7": ["ılık"]}')],
)
def test_the_setting_reaches_histories(tmp_path, write, name, text):
    assert read_histories(tmp_path / write(name, text), "cp1254").histories == {"7": ["ılık"]}


def test_the_setting_reaches_items_sids_and_embeddings(write):
    write("a.item.json", '{"ılık": {"title": "mayıs"}}')
    index = write("a.index.json", '{"ılık": [3, 1]}')
    data = {"source": write("a.inter.json", '{"7": ["ılık"]}'), "encoding": "cp1254"}
    config = load_config(overrides={"data": data})
    found = read_interactions(config.data, config.recommend, config.sids)
    assert found.catalogue.documents == {"ılık": "mayıs"}
    assert read_sids(index, ["ılık"], "cp1254").tolist() == [[3, 1]]
    embeddings = write("a.csv", 'id,embedding\nılık,"[1, 2]"')
    assert read_embeddings(embeddings, ["ılık"], "cp1254").tolist() == [[1, 2]]


def test_the_setting_reaches_prose_prompts_and_benchmarks(write):
    write("prose/valid.txt", "= One =\n\nmayıs\n= Two =\n\nılık\n")
    write("prose/test.txt", "kış")
    other = write("other.jsonl", '{"text": "yağmur"}')
    prose = load_prose("prose", LanguageSettings(tuning_articles=1, other_text=other), "cp1254")
    assert "mayıs" in prose.prompts and (prose.test, prose.other) == ("kış", "yağmur")
    lines = write("lines.txt", "şimşek")
    assert load_prose("sample", LanguageSettings(drift_text=lines), "cp1254").test == "şimşek"
    assert read_pool(lines, "cp1254")[0].text == "şimşek"
    questions = write("a.csv", "question,answer\nAy?,mayıs")
    assert read_benchmarks([questions], 1, encoding="cp1254")[0].items[0].answers == ["mayıs"]
