"""One corpus, as people really have it."""

import csv
import gzip
import io
import json
import unicodedata

import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speakgr.config import DataSettings
from speakgr.data.prompts import Prompt, read_pool
from speakgr.data.readers import corpus as limits
from speakgr.data.readers.sources import load_corpus
from speakgr.data.splits import split_queries
from speakgr.errors import UserError

DOCUMENTS = {"3": "Bees, they say; dance.", "007": '"潮汐 由月球', "7": 'A pipe of 5"'}
ROWS = [{"id": 3 if id_ == "3" else id_, "text": text} for id_, text in DOCUMENTS.items()]
CSV = 'id,text\n3,"Bees, they say; dance."\n007,"""潮汐 由月球"\n7,A pipe of 5"\n'
TSV = "id\ttext\n" + "".join(f"{id_}\t{text}\n" for id_, text in DOCUMENTS.items())
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def load(folder, name, content, **settings):
    pack = gzip.compress if name.endswith(".gz") else bytes
    (folder / name).write_bytes(pack(content.encode()))
    return load_corpus(str(folder / name), DataSettings(**settings))


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", CSV),
        ("CAPITALS.CSV", CSV.replace("id,text", '"Doc ID", TEXT ,')),
        ("titled.csv", "Our notes, all of them\n\n" + CSV.replace("\n7,", "\n,\n\n7,")),
        (
            "semicolons.csv",
            "sep=;\n" + CSV.replace("id,", "id;").replace(',"', ';"').replace("7,A", "7;A"),
        ),
        ("lone-quotes.tsv", TSV),
        ("headless.tsv", "\n" + TSV.removeprefix("id\ttext\n") + "  \n"),
        ("tabs.txt", "Our notes\t\n\t\n" + TSV),
        ("titled.txt", "Our notes\n" + TSV),
        ("subtitled.txt", "Заметки\nExported on 3 May 2024\n\n" + TSV),
        ("headless.txt", TSV.removeprefix("id\ttext\n")),
        ("headless.csv", CSV.removeprefix("id,text\n")),
        ("dated.csv", "2024,Our notes\n" + CSV),
        ("tabs.csv", "Text\n" + TSV),
        ("lines.jsonl", "\n" + LINES),
        ("lines.json", LINES),
        ("untitled.jsonl", LINES.replace("{", '{"title": NaN, ')),
        ("list.json", json.dumps(ROWS, indent=1)),
        ("wrapped.json", json.dumps({"version": 2, "documents": ROWS})),
        ("pandas.json", pd.DataFrame(ROWS).to_json()),
        ("ragged.json", pd.DataFrame(ROWS).to_json()[:-1] + ', "notes": {"by": "me"}}'),
        ("indexed.json", pd.DataFrame(ROWS).set_index("id").to_json()),
        ("floats.jsonl", LINES.replace(": 3,", ": 3.0,")),
        ("keyed.json", json.dumps(DOCUMENTS)),
        ("objects.json", json.dumps({id_: {"Body": text} for id_, text in DOCUMENTS.items()})),
    ],
)
def test_every_form_gives_the_same_documents(tmp_path, name, content, marked):
    content = "\ufeff" + content.replace("\n", "\r\n") if marked else content
    assert load(tmp_path, name, content).documents == DOCUMENTS
    assert load(tmp_path, name + ".gz", content).documents == DOCUMENTS


def test_parquet(tmp_path):
    path = tmp_path / "corpus.parquet"
    pyarrow.parquet.write_table(
        pyarrow.table({"ID": [*DOCUMENTS], "Text": [*DOCUMENTS.values()]}), path
    )
    assert load_corpus(str(path)).documents == DOCUMENTS
    (tmp_path / "corpus.parquet.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert load_corpus(f"{path}.gz").documents == DOCUMENTS
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match="not a whole Parquet file"):
        load_corpus(str(path))


@given(
    st.lists(st.text(alphabet='ab ",;\n|潮', min_size=1).filter(str.strip), min_size=1),
    st.sampled_from(",;\t"),
)
def test_what_pythons_writer_writes_is_read_back(tmp_path_factory, texts, delimiter):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    corpus = load(tmp_path_factory.mktemp("csv"), "written.csv", file.getvalue())
    assert list(corpus.documents.values()) == [text.strip() for text in texts]


def test_quotes_over_several_lines_of_a_tsv_enclose_a_cell_unless_each_line_is_a_row(tmp_path):
    rows = load(tmp_path, "a.tsv", 'id\ttext\n1\t"opens\n2\tcloses"\n')
    assert rows.documents == {"1": '"opens', "2": 'closes"'}
    code = load(tmp_path, "a.tsv", 'id\ttext\n1\t"def f():\n\treturn"\n')
    assert code.documents == {"1": "def f():\n\treturn"}
    with pytest.raises(UserError, match=r"line 2: .* one cell or several rows"):
        load(tmp_path, "a.tsv", 'text\n"opens\nmiddle\ncloses"\n')


def test_columns_can_be_named_and_a_title_joins_its_text(tmp_path):
    content = "SKU,Name,Blurb,text\nx1,Bees,They hum.,unused\n"
    corpus = load(
        tmp_path, "shop.csv", content, id_column="sku", text_column="blurb", title_column="name"
    )
    assert (corpus.documents, corpus.titles) == ({"x1": "Bees They hum."}, {"x1": "Bees"})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            'id,text\n1,"two\nlines"\n1,again',
            r"line 4: the id '1' is used twice, first at .*line 2",
        ),
        ("a.csv", "id,text\n1, \n", "holds no documents"),
        ("a.csv", "id,text\n1,bees, wasps", "line 2: this row has more cells"),
        ("a.csv", 'id,text\n1,"open\n2,next', "line 2: a quote opens a cell"),
        ("a.csv", "id,text\n1,a\nid,text\n2,b", "line 3: the header stands here again"),
        ("a.csv", "id,text,text\n1,a,b", "line 1: 'text' heads two columns"),
        ("a.csv", "id,text,Text\n1,a,b", "both 'text' and 'Text'"),
        ("a.tsv", "sku\tblurb\n1\tBees hum.\n", "line 1: found no header.*data.text_column"),
        ("a.csv", "col1,col2\n1,Bees hum.\n", "found no header"),
        ("a.tsv", "1\tBees\tThey hum.\n", "found no header"),
        ("a.csv", "", "found no header"),
        (
            "a.json",
            '[{"id": 1, "text": "a"},\n\n {"id": "1", "text": "b"}]',
            "record 2: the id",
        ),
        ("a.json", '{"1": "a", "1": "b"}', "the key '1' is used twice"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        (
            "a.jsonl",
            '{"id": 1, "text": "a"}\n{"id": 2, "text": "b", "text": "c"}',
            "line 2: .*used twice",
        ),
        ("a.jsonl", '{"id": 1, "words": "a"}', "line 1: found no text among"),
        ("a.xlsx", "PK", "does not read this kind of file"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named_by_its_file_and_line(tmp_path, name, content, message):
    with pytest.raises(UserError, match=rf"{name}.*{message}"):
        load(tmp_path, name, content)


def test_a_folder_of_text_files(tmp_path, caplog):
    (tmp_path / "deep/.hidden").mkdir(parents=True)
    files = {"bee_notes.TXT": "Bees hum.", "deep/tide.md": "# Tides\n\nThey turn."}
    others = dict.fromkeys(["deep/.hidden/x.md", "~$e_notes.txt", "scan.pdf"], "No.")
    for name, text in (files | others).items():
        (tmp_path / name).write_text(text)
    corpus = load_corpus(str(tmp_path))
    assert (corpus.documents, list(corpus.titles.values())) == (files, ["bee notes", "Tides"])
    assert "Left out 1 file(s)" in caplog.text and "scan.pdf" in caplog.text


def test_what_is_too_large_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 2: 'a' has 10,000,001 characters"):
        load(tmp_path, "long.csv", "id,text\na," + "x" * (limits.MOST_CHARACTERS + 1))
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(4 * limits.MOST_CHARACTERS + 1)
    with pytest.raises(UserError, match="more than 40,000,000 bytes"):
        load_corpus(str(tmp_path / "huge.txt"))


def test_queries_bring_their_documents_answers_and_splits(tmp_path, caplog):
    queries = tmp_path / "queries.csv"
    queries.write_text(
        "Question,doc_id,Answer,split\nWho?,007,Bees,test\nwho,3,,train\nWhy?,7,,train\n"
    )
    corpus = load(tmp_path, "corpus.csv", CSV, queries=str(queries))
    assert (corpus.judgments["q1"], corpus.answers) == ({"007": 1}, {"q1": ["Bees"]})
    assert split_queries(corpus, seed=0).train == ["q3"]
    assert f"repeat a held-out one, the first at {queries}, line 3" in caplog.text


def test_judgments_may_be_a_table_and_must_name_known_documents(tmp_path):
    files = {"queries": tmp_path / "queries.tsv", "judgments": tmp_path / "judged.csv"}
    files["queries"].write_text("qid\tquery\na\tWho?\n")
    files["judgments"].write_text("Query ID;Doc ID;Score\na;007;2\n")
    settings = {key: str(path) for key, path in files.items()}
    assert load(tmp_path, "corpus.csv", CSV, **settings).judgments == {"a": {"007": 2}}
    files["judgments"].write_text("a,007,2\na,7,0\n")
    assert load(tmp_path, "corpus.csv", CSV, **settings).judgments == {"a": {"007": 2, "7": 0}}
    files["judgments"].write_text("query_id,doc_id\na,07\n")
    with pytest.raises(UserError, match=r"judged\.csv, line 2: unknown document '07', and no"):
        load(tmp_path, "corpus.csv", CSV, **settings)


def test_a_header_says_which_column_of_judgments_is_which(tmp_path):
    (tmp_path / "queries.csv").write_text("id,text\n3,Who?\n7,What?\n")
    settings = {"queries": str(tmp_path / "queries.csv"), "judgments": str(tmp_path / "judged.tsv")}
    (tmp_path / "judged.tsv").write_text("doc_id\tquery_id\trel\n3\t7\t0\n")
    assert load(tmp_path, "corpus.csv", CSV, **settings).judgments == {"7": {"3": 0}}
    (tmp_path / "judged.tsv").write_text("doc_id\tquery_id\tverdict\n3\t7\t0\n")
    with pytest.raises(UserError, match="line 2: found no relevance"):
        load(tmp_path, "corpus.csv", CSV, **settings)


def test_a_json_file_may_be_one_document(tmp_path):
    content = '{"_id": "a", "id": "other", "title": "Bees ", "text": "They hum."}'
    assert load(tmp_path, "one.json", content).documents == {"a": "Bees  They hum."}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ";"), ("a.csv", "\t"), ("a.txt", "\t")])
def test_what_excel_saves(tmp_path, encoding, name, delimiter):
    content = f"id{delimiter}text\r\né{delimiter}Señor’s café\r\n"
    (path := tmp_path / name).write_bytes(content.encode(encoding))
    corpus = load_corpus(str(path), DataSettings(encoding="cp1252"))
    assert corpus.documents == {"é": "Señor’s café"}
    path.write_bytes(
        f"prompt{delimiter}chat\r\nOlé{delimiter}FALSE\r\nHi{delimiter}".encode(encoding)
    )
    assert read_pool(str(path), "cp1252") == [Prompt("Olé", chat=False), Prompt("Hi", chat=True)]


@pytest.mark.parametrize(
    "text",
    [
        "Bees\nThey hum.\n\nName\tDescription\nA\tB\n\nThey also dance.",
        "Bees hum. " * 30 + "\nName\tDescription\nA\tB\nC\tD",
        "1.\tHum.\n2.\tDance.",
        "Text",
        "Abstract\t" + "Hum" * 20,
    ],
)
def test_prose_with_tabs_is_one_document(tmp_path, text):
    assert load(tmp_path, "a.txt", text + "\n").documents == {"a.txt": text}


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        ('id\ttext\na\t"One\ntwo\nthree\nfour"\n', {}),
        ("id\ttext\na\tOne\nb\tTwo\nEnd of report\n", {}),
        ("id\ttext\na\t" + "Bees hum. " * 900 + "\nb\tTwo\n", {}),
        ("id\tтекст\na\tПчёлы\n", {"text_column": "текст"}),
    ],
    ids=["tall cell", "footer", "long row", "own column"],
)
def test_a_table_under_a_title_is_read_alike_as_txt_and_as_tsv(tmp_path, table, settings):
    txt, tsv = (load(tmp_path, name, "Notes\n" + table, **settings) for name in ("a.txt", "a.tsv"))
    assert "a" in txt.documents and txt.documents == tsv.documents


def test_a_table_of_prompts_may_have_a_title(tmp_path):
    (tmp_path / "a.txt").write_text("Our prompts\n\nprompt\tchat\nOnce upon\tfalse\n")
    assert read_pool(str(tmp_path / "a.txt")) == [Prompt("Once upon", chat=False)]


def test_ms_marcos_files_have_no_header(tmp_path):
    (tmp_path / "queries.tsv").write_text("90\totters 2\n91\tquestion\n")
    (tmp_path / "qrels.tsv").write_text("90\t0\tD1\t1\n91\t0\tD2\t1\n")
    files = {"queries": str(tmp_path / "queries.tsv"), "judgments": str(tmp_path / "qrels.tsv")}
    pages = "D1\thttp://a.example\tOtters\tThey float.\nD2\thttp://b.example\t\tA, text, too\n"
    corpus = load(tmp_path, "docs.tsv", pages, **files)
    assert corpus.documents == {"D1": "Otters They float.", "D2": "A, text, too"}
    assert corpus.queries == {"90": "otters 2", "91": "question"}
    assert corpus.judgments == {"90": {"D1": 1}, "91": {"D2": 1}}


def test_an_empty_document_is_left_out_and_counted(tmp_path, caplog):
    corpus = load(tmp_path, "a.csv", "title,text,note\n,,x\nBees,,\n, ,y\n,Wasps,\n")
    assert corpus.documents == {"2": "Bees", "4": "Wasps"}
    assert f"2 empty document(s), the first at {tmp_path / 'a.csv'}, line 2" in caplog.text
    (notes := tmp_path / "notes").mkdir()
    (notes / "blank.md").write_text("\n")
    (notes / "full.md.gz").write_bytes(gzip.compress(b"Bees."))
    assert load_corpus(str(notes)).documents == {"full.md": "Bees."}
    assert "1 empty document(s)" in caplog.text


def test_dsis_rows_are_documents_and_their_queries(tmp_path):
    rows = (
        "5,Question: who hums\n5,Passage: Bees hum.\n6,document: Tides turn.\n6,query: what turns"
    )
    corpus = load(tmp_path, "train.csv", f"text_id,text\n{rows}")
    assert corpus.documents == {"5": "Bees hum.", "6": "Tides turn."}
    assert corpus.queries == {"q1": "who hums", "q4": "what turns"}
    assert corpus.judgments == {"q1": {"5": 1}, "q4": {"6": 1}}


def test_a_document_may_begin_as_a_question_does(tmp_path):
    corpus = load(tmp_path, "faq.csv", "id,text\n1,Question: Why? Because.\n")
    assert corpus.documents == {"1": "Question: Why? Because."}


def with_queries(folder, content, **settings):
    (folder / "queries.csv").write_text(content)
    return load(folder, "corpus.csv", CSV, queries=str(folder / "queries.csv"), **settings)


@pytest.mark.parametrize(
    ("column", "high", "low", "grades"),
    [
        ("relevance", 2, 0, (2, 0)),
        ("Score", "1.0", -2, (1, -2)),
        ("label", "Yes", "no", (1, 0)),
        ("label", "positive", "negative", (1, 0)),
        ("is_relevant", True, False, (1, 0)),
        ("Relevance Score", 3, -1, (3, -1)),
    ],
)
@pytest.mark.parametrize("has_ids", [False, True])
def test_a_query_may_have_a_row_for_each_grade(tmp_path, column, high, low, grades, has_ids):
    rows = [f"qid,query,doc_id,{column}", f"q1,Who?,3,{high}", f"q1,Who?,7,{low}"]
    content = "\n".join(row if has_ids else row.partition(",")[2] for row in rows)
    corpus = with_queries(tmp_path, content)
    assert corpus.judgments == {"q1": dict(zip("37", grades, strict=True))}
    assert corpus.relevant("q1") == ["3"]


@pytest.mark.parametrize(
    ("column", "high", "low", "message"),
    [
        ("score", 0.93, 0.01, "the relevance is '0.93'"),
        ("label", "good", "bad", "the relevance is 'good'"),
        ("similarity", 0.93, 0.01, "'similarity' could say which pairs are relevant"),
        ("is_match", True, False, "'is_match' could say which pairs are relevant"),
    ],
)
def test_grades_that_are_in_doubt_are_refused(tmp_path, column, high, low, message):
    with pytest.raises(UserError, match=f"line 2: {message}"):
        with_queries(tmp_path, f"query,doc_id,{column}\nWho?,3,{high}\nWho?,7,{low}")


def test_columns_that_are_no_grades_are_passed_over(tmp_path):
    corpus = with_queries(tmp_path, ",query,doc_id,topic,year\n0,Who?,3,bees,1\n1,Why?,7,pipes,2")
    assert corpus.judgments == {"q1": {"3": 1}, "q2": {"7": 1}}


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        ("{'text': ['bees'], 'answer_start': [0]}", ["bees"]),
        ("{'text': array(['bees', 'all'], dtype=object), 'at': array([0, 5])}", ["bees", "all"]),
        ("['bees' 'all']", ["bees", "all"]),
        ("[1, 2]", ["[1, 2]"]),
        ("{1, 2}", ["{1, 2}"]),
    ],
)
def test_every_answer_of_every_row_is_kept(tmp_path, cell, answers):
    corpus = with_queries(tmp_path, f'id,query,doc_id,answers\na,Who?,3,"{cell}"\na,Who?,3,they')
    assert corpus.answers == {"a": [*answers, "they"]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("nested.json", '{"q1": {"3": 1, "7": 0}}'),
        (
            "columns.json",
            '{"qid": {"0": "q1", "1": "q1"}, "doc": {"0": 3, "1": 7.0}, "rel": {"0": 1, "1": 0}}',
        ),
        ("floats.csv", "qid,doc_id,rel\nq1,3.0,1.0\nq1,7.0,0.0"),
    ],
)
def test_questions_on_lines_with_judgments_as_programs_save_them(tmp_path, name, content):
    (tmp_path / "questions.txt").write_text("Who, if anyone?\n\nWhy?\n")
    (tmp_path / name).write_text(content)
    files = {"queries": str(tmp_path / "questions.txt"), "judgments": str(tmp_path / name)}
    corpus = load(tmp_path, "corpus.csv", CSV, **files)
    assert corpus.queries == {"q1": "Who, if anyone?", "q2": "Why?"}
    assert corpus.judgments == {"q1": {"3": 1, "7": 0}}


@pytest.mark.parametrize(("on_disk", "judged"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_a_judged_file_is_found_as_macos_or_windows_spells_it(tmp_path, on_disk, judged):
    (tmp_path / "notes/food").mkdir(parents=True)
    (tmp_path / "notes/food" / unicodedata.normalize(on_disk, "café.txt")).write_text("Open.")
    rows = unicodedata.normalize(judged, "query,doc_id\nWhen?,food\\café.txt")
    (tmp_path / "q.csv").write_text(rows, encoding="utf-8")
    corpus = load_corpus(str(tmp_path / "notes"), DataSettings(queries=str(tmp_path / "q.csv")))
    assert corpus.relevant("q1") == list(corpus.documents)


def test_an_answer_that_pandas_left_empty_is_none(tmp_path):
    (path := tmp_path / "q.jsonl").write_text('{"query": "Who?", "doc_id": 3, "answer": NaN}')
    assert load(tmp_path, "corpus.csv", CSV, queries=str(path)).answers == {}


def test_judgments_that_count_from_0_do_not_shift_documents_without_ids(tmp_path):
    (tmp_path / "q.csv").write_text("query,doc_id\nWhat turns?,1\nWho hums?,0")
    with pytest.raises(UserError, match="line 3: this names document 0"):
        load(tmp_path, "a.csv", "text\nBees.\nTides.", queries=str(tmp_path / "q.csv"))


def test_a_header_alone_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"queries\.csv holds no queries"):
        with_queries(tmp_path, "id,text,doc_id\n")
    (tmp_path / "judged.csv").write_text("query_id,doc_id\n")
    with pytest.raises(UserError, match=r"judged\.csv holds no judgments"):
        with_queries(tmp_path, "id,text\na,Who?", judgments=str(tmp_path / "judged.csv"))


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "q,0,3,1\nq,0,7,0"), ("a.txt", "q 0 3\t1\nq 0 7\t0")]
)
def test_trecs_four_columns_under_other_delimiters(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    corpus = with_queries(tmp_path, "id,text,split\nq,Who?,valid", judgments=str(tmp_path / name))
    assert corpus.judgments == {"q": {"3": 1, "7": 0}}
    assert corpus.given_splits == {"validation": ["q"]}


def test_dsis_documents_may_all_come_first_and_recur(tmp_path):
    rows = [f"{number},document: Bee {number}" for number in [*range(1001), 5]]
    corpus = load(tmp_path, "train.csv", "\n".join(["text_id,text", *rows, "5,query: who"]))
    assert (len(corpus.documents), corpus.judgments) == (1001, {"q1003": {"5": 1}})
