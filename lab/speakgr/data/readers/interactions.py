"""Read which items each user took, in what order, and what those items are."""

import logging
import re
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

from speakgr.config import HISTORIES_SUFFIX, DataSettings, RecommendSettings, SidSettings
from speakgr.data.locating import locate, unpacked
from speakgr.data.readers.columns import Column, Records, select
from speakgr.data.readers.corpus import Corpus, respelt, warn_left_out
from speakgr.data.readers.given import read_index
from speakgr.data.readers.places import beginning, files_under, find_file, or_packed
from speakgr.data.readers.records import (
    SUFFIXES,
    as_id,
    as_words,
    peek,
    read_records,
    read_whole_json,
)
from speakgr.data.readers.steps import STEP_COLUMNS, USER, Steps, read_steps
from speakgr.data.readers.times import TIME_COLUMNS, read_moments, time_columns
from speakgr.data.reading import read_lines, suffix_of
from speakgr.errors import UserError
from speakgr.utils.files import SAMPLE_FOLDER
from speakgr.utils.sequences import grouped

ITEM_IDS = ("item", "item_id", "parent_asin", "asin", "product_id", "movie_id", "business_id")
EVENT_COLUMNS = {"user": USER, "item": Column(*ITEM_IDS, needed=True), **TIME_COLUMNS}
USER_AND_ITEM = {"user item": r"\S*\d\S*\t\S*\d\S*"}
SPACED = re.compile(r"[^\s,;]+")
ITEM_COLUMNS = {
    "id": Column("id", *ITEM_IDS, needed=True),
    "title": Column("title", "name", "item_title", "movie_title", "book_title", "item_name"),
    "brand": Column("brand"),
    "categories": Column("categories", "category", "genres"),
    "text": Column("text", "description"),
}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Interactions:
    """This holds the users' histories, and the catalogue of their items."""

    histories: dict[str, list[str]]  # user -> items, oldest first
    catalogue: Corpus  # an item is a document
    index: str | None  # the file of SIDs to use, if any


def read_interactions(
    data: DataSettings, recommend: RecommendSettings, sids: SidSettings
) -> Interactions:
    """Return the histories in `data.source`, with the items' text and any file of their SIDs."""
    if data.max_documents:
        raise UserError(
            "data.max_documents cannot cut histories. Set recommend.test_users instead."
        )
    path = _find_histories(data.source)
    name = unpacked(path).name

    def beside(own: str, other: str) -> str | None:
        """Return the histories' sibling file, whose suffix is `other` in place of `own`, if any."""
        found = or_packed(path.with_name(name.removesuffix(own) + other))
        return str(found) if name.endswith(own) and found.is_file() else None

    steps = read_histories(path, data.encoding)
    items = recommend.items or beside(HISTORIES_SUFFIX, ".item.json") or beside(".inter", ".item")
    index = sids.file
    if not index and recommend.use_index and not sids.embeddings:
        index = str(path) if steps.sids else beside(HISTORIES_SUFFIX, ".index.json")
    indexed = steps.sids
    if index and index != str(path):
        indexed = read_index(find_file(index, "sids.file"), data.encoding)
    if items:
        records = read_records(find_file(items, "recommend.items"), data.encoding, ITEM_COLUMNS)
    elif steps.titles:  # numbers in their own order, as the rows of embeddings are
        ids = sorted(steps.titles, key=lambda id_: (len(id_), id_))
        records = ((steps.places[id_], {"id": id_, "title": steps.titles[id_]}) for id_ in ids)
    elif index:
        records = ((index, {"id": id_}) for id_ in indexed)
    else:
        raise UserError(
            f"{path} comes with neither item text nor SIDs to use. Give a table of id and title "
            "as recommend.items, or an index as sids.file."
        )
    catalogue = _read_items(records, needs_text=not index)
    spelling = respelt(steps.places, catalogue.documents)
    unknown = [item for item in spelling if spelling[item] not in catalogue.documents]
    if unknown:
        raise UserError(
            f"{steps.places[unknown[0]]}: the item {unknown[0]!r} is not in {items or index}, "
            f"which lacks {len(unknown)} in all. Add them there, or remove their events."
        )
    if index:
        used = {*indexed, *spelling.values()}
        unused = [
            catalogue.places["document", id_] for id_ in catalogue.documents if id_ not in used
        ]
        warn_left_out("item(s) with no SID and no event", unused)
        catalogue = catalogue.only(id_ for id_ in catalogue.documents if id_ in used)
    histories = {user: [spelling[item] for item in own] for user, own in steps.histories.items()}
    return Interactions(histories, catalogue, index)


def read_histories(path: Path, encoding: str | None = None) -> Steps:
    """Return the histories in a JSON object by user, or in a table of events."""
    is_by_user = unpacked(path).name.endswith(HISTORIES_SUFFIX)
    steps = _read_by_user(path, encoding) if is_by_user else _read_table(path, encoding)
    if not steps.histories:
        raise UserError(f"{path} holds no events. Add some; see docs/recommendation.md.")
    return steps


def _find_histories(source: str) -> Path:
    """Return the one file of histories that `source` is, or that it holds."""
    path = SAMPLE_FOLDER / "shop" if source == "sample-shop" else locate(source)
    found = [path] if path else []
    if path and path.is_dir():
        files = files_under(path, "*")
        found = [file for file in files if unpacked(file).name.endswith(HISTORIES_SUFFIX)]
        found = found or [file for file in files if suffix_of(file) == ".inter"]
    if len(found) != 1 or suffix_of(found[0]) not in (*SUFFIXES, ".txt"):
        raise UserError(
            f"data.source: found no one file of histories at {source}, here or under SPEAKGR_DATA. "
            f"Give a {HISTORIES_SUFFIX}, .inter or .txt file, a table of user, item and time, or "
            "sample-shop."
        )
    return found[0]


def _read_by_user(path: Path, encoding: str | None) -> Steps:
    """Read a JSON object that maps each user to a list of items."""
    content = read_whole_json(path, encoding)
    remedy = 'Write it as {"user": [first item, second, …]}.'
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no object. {remedy}")
    steps = Steps()
    for user, items in content.items():
        place = f"{path}, user {user!r}"
        if not isinstance(items, list):
            raise UserError(f"{place}: found {items!r:.40}. {remedy}")
        steps.add(user, items, place)
    return steps


def _read_table(path: Path, encoding: str | None) -> Steps:
    """Read a table of events. Those of one time keep the file's order, and a repeat counts once."""
    if suffix_of(path) == ".txt" and not USER.find(re.split(r"[,;\t|\n]", beginning(path))):
        return _read_spaced(path, encoding)
    first, records = peek(read_records(path, encoding, EVENT_COLUMNS, USER_AND_ITEM))
    if STEP_COLUMNS["history_id"].find(first):
        return read_steps(records)
    rows = list(select(records, EVENT_COLUMNS | time_columns(first)))
    steps = Steps()
    for place, row in rows:
        row["user"] = as_id(row["user"], place)
        if not row["user"].strip() or not as_id(row["item"], place).strip():
            raise UserError(f"{place}: the user or the item is empty. Fill it in or remove it.")
        steps.add(row["user"], [row["item"]], place)
    if len(first) == 2:
        log.warning("%s has no times, so a user's first row is taken as the oldest.", path)
    elif rows:
        users = [row["user"] for _, row in rows]
        moments = grouped(zip(users, read_moments(rows), strict=True))
        for user, items in steps.histories.items():
            events = dict.fromkeys(zip(moments[user], items, strict=True))
            items[:] = [item for _, item in sorted(events, key=itemgetter(0))]
    return steps


def _read_spaced(path: Path, encoding: str | None) -> Steps:
    """Read lines of a user and one item, as in SASRec's files, or of a user and all their items."""
    split = ((place, SPACED.findall(line)) for place, line in read_lines(path, encoding))
    lines = [(place, words) for place, words in split if words]
    first_words = lines[0][1] if lines else []
    if len(first_words) == 2 and USER.find(first_words[:1]):  # a header
        del lines[0]
    has_pairs = len({words[0] for _, words in lines}) < len(lines)  # since a user recurs
    steps = Steps()
    for place, (user, *items) in lines:
        if has_pairs and len(items) != 1:
            raise UserError(
                f"{place}: found {len(items) + 1} column(s). Write a user and an item on each "
                "line, oldest first, or save a CSV file with the header user,item,time."
            )
        steps.add(user, items, place)
    return steps


def _read_items(records: Records, *, needs_text: bool) -> Corpus:
    """Return a corpus with a document for each item: its title, brand and categories.

    A description is used only if the title is missing, since scraped ones are often mostly markup.
    """
    catalogue = Corpus()
    bare = []
    for place, row in select(records, ITEM_COLUMNS):
        title = as_words(row.get("title"), "title", place)
        brand = as_words(row.get("brand"), "brand", place)
        categories = as_words(row.get("categories"), "categories", place)
        text = as_words(row.get("text"), "text", place)
        whole = ". ".join(filter(None, [title or text, brand, categories]))
        id_ = as_id(row["id"], place)
        if catalogue.documents.get(id_) != (whole or id_):  # Amazon's files repeat some lines
            catalogue.add_document(id_, whole or id_, place, title)
            if not whole:
                bare.append(place)
    if needs_text and bare:
        if len(bare) >= len(catalogue.documents):
            raise UserError(f"{bare[0]}: no item has any text. {ITEM_COLUMNS['title'].remedy}")
        log.warning("%d item(s) have only an id for text, the first at %s.", len(bare), bare[0])
    return catalogue
