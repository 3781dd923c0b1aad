"""Histories, as the field publishes them and as shops export them."""

import csv
import gzip
import io
import json

import numpy as np
import pytest

from speakgr.config import load_config
from speakgr.data.readers.given import read_embeddings, read_sids
from speakgr.data.readers.interactions import read_interactions
from speakgr.errors import UserError

ITEMS = "id,title\n1,Rope\n2,Tent\n3,Stove\n"


def read(folder, files, **settings):
    """The first file is the source."""
    for name, text in files.items():
        pack = gzip.compress if name.endswith(".gz") else bytes
        (folder / name).write_bytes(pack(text.encode()))
    settings |= {"task": "recommendation", "data.source": str(folder / next(iter(files)))}
    if items := next((name for name in files if name.startswith("items")), None):
        settings["recommend.items"] = str(folder / items)
    config = load_config("smoke", settings)
    return read_interactions(config.data, config.recommend, config.sids)


def order(folder, columns, times):
    """Items 1, 2 and 3 have these times, and are written in another order."""
    rows = [f"u;{item};{times[item - 1]}" for item in (2, 3, 1)]
    events = "\n".join([f"user;item;{columns}", *rows])
    return read(folder, {"events.csv": events, "items.csv": ITEMS}).histories["u"]


@pytest.mark.parametrize(
    ("columns", "times"),
    [
        ("date;time", ["2021-06-30;12:10 AM", "2021-06-30;1:05 pm", "2021-07-01;9:00:00 AM"]),
        ("Time;Order Date", ["930;2021-06-30", "2215;2021-06-30", "0005;2021-07-01"]),
        ("date;timestamp", ["20210630;0930", "20210630;2215", "20210701;0005"]),
        ("date;hour;minute", ["2021-06-30;9;5", "2021-06-30;9;40", "2021-07-01;1;0"]),
        ("date;hour;AM/PM", ["2021-06-30;12;AM", "2021-06-30;11;AM", "2021-06-30;1;PM"]),
        ("Order Date;Order Time", ["2021-06-30;930", "2021-06-30;2215", "2021-07-01;5"]),
        ("date;Start Time", ["2021-06-30;9:00 A.M.", "2021-06-30;1:00 P.M.", "2021-07-01;1:00"]),
        ("Play Date;time", ["2021-06-30;930", "2021-06-30;2215", "2021-07-01;105"]),
        ("date;time;period", ["2021-06-30;9:10;AM", "2021-06-30;1:00;PM", "2021-06-30;2:00;PM"]),
        ("time;release_date", ["1;2021-06-30", "2;1999-01-01", "3;2005-01-01"]),
        ("unixReviewTime;reviewTime", ["1609459200;x", "1609459300;x", "1609459400;x"]),
        ("timestamp;date;state", ["1609459200;x;SP", "1609459300;x;AM", "1609459400;x;RJ"]),
        ("created_at", ["Fri 12/01/2024", "Fri 02/02/2024", "Tue 13/02/2024"]),
        ("timestamp", ["1625043600,25", "1625043600,5", "1625043601"]),
        ("year;month;day;time", ["2020;12;31;23:00", "2021;1;2;8:00", "2021;1;2;10:00"]),
        ("date;time", ["whenever;1609459200", "whenever;1609459300", "whenever;1609459400"]),
        ("time", ["2021-06-30 9:05:00.25", "2021-06-30 09:05:00.5", "2021-06-30T09:05:00,75"]),
        ("time", ["2021-06-30 12:00+05:00", "2021-06-30 08:00:00 UTC", "1625043600"]),
        ("date", ["2021/06/30", "20210701", "2 Jul 2021"]),
        ("date", ["30.06.2021", "01.07.2021", "02.07.2021"]),
        ("date", ["12/31/99", "1/2/00 9:00 AM", "2/1/00"]),
        ("date", ["01/06/2021", "02/06/2021", "03/06/2021"]),  # in this order either way
        ("timestamp", [1625043600000000001, 1625043600000000002, 1625043600000000003]),
    ],
)
def test_every_way_of_writing_a_time_gives_the_same_order(tmp_path, columns, times):
    assert order(tmp_path, columns, times) == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("columns", "times", "message"),
    [
        ("date", ["01/02/2021", "02/01/2021", "03/03/2021"], "which number is the day"),
        ("date", ["13/02/2021", "02/13/2021", "14/02/2021"], "line 2: the date is '02/13/2021'"),
        ("date", ["5 Mar", "6 Mar", "7 Mar"], "line 2: the date is '6 Mar'"),
        ("time", ["8:00", "9:00", "7:00"], "line 2: the time '9:00' has no date"),
        ("time", ["2021-06-30", "44378", "2021-07-02"], "line 3: .* not spelt as .* line 2"),
        ("time", [1625043600000, 1625043601, 1625043602], "line 4: .* not spelt as .* line 2"),
        ("when", [1, 2, 3], "found no time"),
    ],
)
def test_an_order_that_is_in_doubt_is_refused(tmp_path, columns, times, message):
    with pytest.raises(UserError, match=message):
        order(tmp_path, columns, times)


EVENTS = [("7", "3", 20), ("8", "2", 5), ("7", "1", 10), ("7", "2", 30)]
REVIEWS = "".join(
    json.dumps({"reviewerID": user, "asin": item, "unixReviewTime": time}) + "\n"
    for user, item, time in EVENTS
)
RECBOLE = "user_id:token\titem_id:token\ttimestamp:float\n" + "".join(
    "\t".join(map(str, event)) + "\n" for event in EVENTS
)


@pytest.mark.parametrize(
    "files",
    [
        {"reviews.json.gz": REVIEWS, "items.csv.gz": ITEMS + "1,Rope\n"},
        {
            "reviews.jsonl": REVIEWS,
            "items.json.gz": "{'asin': '1', 'title': 'Rope', 'brand': None}\n"
            "{'asin': '2', 'title': 'Tent'}\n{'asin': '3', 'title': 'Stove'}\n",
        },
        {
            "yelp.inter": RECBOLE.replace("item_id", "business_id"),
            "yelp.item": ITEMS.replace("id,title", "business_id:token,item_name:token_seq"),
        },
        {
            "S.inter": RECBOLE,
            "S.item": ITEMS.replace("id,title", "item_id:token,movie_title:token_seq"),
        },
        {"pairs.txt": "7 1\n8 2\n7 3\n\n7  2\n", "items.csv": ITEMS},
        {"pairs.txt": "user_id item_id\n7 1\n8 2\n7 3\n7 2\n", "items.csv": ITEMS},
        {"pairs.tsv": "7\t1\n8\t2\n7\t3\n7\t2\n", "items.csv": ITEMS},
        {"lists.txt.gz": "7 1 3 2\n8 2\n", "items.csv": ITEMS},
        {"floats.csv": "user,item\n7,1.0\n8,2.0\n7,3.0\n7,2.0\n", "items.csv": ITEMS},
        {"table.txt": RECBOLE, "items.csv": ITEMS},
        {
            "S.inter.json.gz": '{"7": [1, 3, 2], "8": [2]}',
            "S.item.json.gz": '{"1": "Rope", "2": "Tent", "3": "Stove"}',
        },
    ],
    ids=lambda files: next(iter(files)),
)
def test_every_layout_gives_the_same_histories(tmp_path, files):
    found = read(tmp_path, files)
    assert found.histories == {"7": ["1", "3", "2"], "8": ["2"]}
    assert found.catalogue.documents == {"1": "Rope", "2": "Tent", "3": "Stove"}


def test_ratings_without_a_header_are_not_taken_for_items(tmp_path):
    with pytest.raises(UserError, match="line 1: found 4 column"):
        read(tmp_path, {"u.txt": "7 1 3 2\n7 2 3 1\n", "items.csv": ITEMS})


def test_an_item_without_text_is_known_by_its_id_unless_all_are(tmp_path, caplog):
    found = read(tmp_path, {"a.txt": "7 1 4\n", "items.csv": ITEMS + "4,\n"})
    assert found.catalogue.documents["4"] == "4" and "1 item(s) have only an id" in caplog.text
    with pytest.raises(UserError, match="no item has any text"):
        read(tmp_path, {"a.txt": "7 1 4\n", "items.csv": "id,price\n1,5\n4,6\n"})


def steps_table(history, ends):
    """MiniOneRec's rows for these steps, with three items of history at most."""
    writer = csv.writer(file := io.StringIO())
    spell = {"title": "it's, {}".format, "id": int, "sid": "<a_{}><b_0>".format}
    writer.writerow(["user_id", *(f"{at}item_{name}" for name in spell for at in ("history_", ""))])
    for end in ends:
        window = [list(map(how, history[max(end - 3, 0) : end + 1])) for how in spell.values()]
        writer.writerow(["A1", *(cell for own in window for cell in (own[:-1], own[-1]))])
    return file.getvalue()


@pytest.mark.parametrize("ends", [range(1, 8), range(3, 8), [6, 4, 7, 5, 3], [1, 3, 4, 5, 6, 7, 7]])
def test_minionerecs_steps_join_into_histories_and_bring_titles_and_sids(tmp_path, ends):
    history = [10, 2, 2, 0, 3, 2, 1, 4]
    found = read(tmp_path, {"train.csv": steps_table(history, ends)})
    assert found.histories == {"A1": list(map(str, history))}
    assert list(found.catalogue.documents.values()) == [f"it's, {n}" for n in (0, 1, 2, 3, 4, 10)]
    assert read_sids(found.index, ["10", "0"]).tolist() == [[10, 0], [0, 0]]


def test_steps_that_do_not_join_are_reported(tmp_path, caplog):
    table = steps_table(range(12), [2, 11]).replace(",11,", ",11.0,")
    found = read(tmp_path, {"test.csv": table}, **{"recommend.use_index": False})
    assert (found.histories, found.index) == ({"A1": ["8", "9", "10", "11"]}, None)
    assert "do not join" in caplog.text
    with pytest.raises(UserError, match=r"line 2: history_item_id is '\[0 1\]'"):
        read(tmp_path, {"test.csv": table.replace("[0, 1]", "[0 1]")})


def test_an_item_with_no_sid_is_left_out_unless_a_user_took_it(tmp_path, caplog):
    files = {"S.inter.json": '{"u": [3, 1]}', "S.index.json": '{"3": [0], "1": [1]}'}
    assert list(read(tmp_path, files | {"items.csv": ITEMS}).catalogue.documents) == ["1", "3"]
    assert "Left out 1 item(s)" in caplog.text
    found = read(tmp_path, files | {"S.inter.json": '{"u": [2]}', "items.csv": ITEMS})
    with pytest.raises(UserError, match="lacks 1 document"):
        read_sids(found.index, list(found.catalogue.documents))


def test_rows_of_embeddings_that_could_be_in_either_order_are_refused(tmp_path):
    np.save(name := str(tmp_path / "e.npy"), np.eye(11))
    numbers = list(map(str, range(11)))
    for ids in (numbers, list("kjihgfedcba")):
        assert (read_embeddings(name, ids) == np.eye(11)).all()
    files = [f"{letter}.txt" for letter in "abcdefghijk"]
    for ids in (sorted(numbers), numbers[::-1], sorted(f"d{n}" for n in numbers), files):
        with pytest.raises(UserError, match="Give a table of id and embedding"):
            read_embeddings(name, ids)


@pytest.mark.parametrize("sid", [[464, 45123, 50], [151_643], list(range(9000, 9030))])
def test_token_ids_are_not_taken_for_sids(tmp_path, sid):
    (tmp_path / "s.json").write_text(json.dumps({"a": [1, 2], "b": sid}))
    with pytest.raises(UserError, match=r"'b' has the SID .* token ids"):
        read_sids(str(tmp_path / "s.json"), ["a", "b"])


def test_sids_of_unequal_length_are_padded_and_stay_apart(tmp_path):
    (tmp_path / "s.json").write_text('{"a": [1, 2], "b": [1, 2, 0], "c": [0]}')
    found = read_sids(str(tmp_path / "s.json"), ["a", "b", "c"])
    assert found.tolist() == [[1, 2, 3], [1, 2, 0], [0, 3, 3]]


def test_embeddings_in_a_csv_and_sids_as_one_string(tmp_path):
    (tmp_path / "e.csv").write_text('item_id,embedding\nb,"[0, 1]"\na,"[1, 0.5]"\n')
    assert read_embeddings(str(tmp_path / "e.csv"), ["a", "b"]).tolist() == [[1, 0.5], [0, 1]]
    (tmp_path / "s.json").write_text('{"a": "<a_4><b_0>"}')
    assert read_sids(str(tmp_path / "s.json"), ["a"]).tolist() == [[4, 0]]
