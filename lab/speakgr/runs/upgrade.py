"""Read what earlier releases stored in today's format. No other module knows a run's age.

All but `fix_measures` works in memory, so a read-only folder opens as it is. The files' names are
spelt here as they were then.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import quote

from speakgr.config import SAMPLES, FlatSettings, flatten, setting_defaults, stored_config
from speakgr.data.reading import read_jsonl, read_lines
from speakgr.errors import UserError, intact
from speakgr.runs.identity import binding
from speakgr.runs.paths import absolute, input_names, located
from speakgr.utils.files import JsonObject, read_text, write_text

if TYPE_CHECKING:
    from speakgr.data.collection import Collection
    from speakgr.data.readers.corpus import Corpus

FORMAT_VERSION = 3

# What runs did before they had each of these settings. A new setting gets a line here, unless
# it is in the section of a new method. No line ever changes.
BEFORE: FlatSettings = {
    "task": "retrieval",
    "data.encoding": "cp1252",  # for a file that was not UTF-8
    "data.held_out": "spans",
    "data.markdown": False,
    "data.passage_overlap": 0.2,
    "data.passage_words": 0,
    "model.sid_start": "noise",
    "model.sid_shift": 0.0,
    "sids.per_code": 0,
    "sids.document_prompt": "document",
    "pseudo_queries.form": "spans",
    "pseudo_queries.max_tokens": 32,
    "train.constant_lr": None,
    "train.cosine_steps": None,
    "train.min_lr": 0.0,
    "train.optimiser": "adamw",
    "speak.passage_every": 0,
    "speak.positions": "sampled",
    "speak.text": "sampled",
    "adaptive.reference_steps": None,
    "nullspace.budget": None,
    "chat.search_shift": 0.0,
    "recommend.batch_of": "windows",
    "search.guided": False,
    "search.language": None,
    "evaluation.chat_prompts": 0,
    "evaluation.mechanism": False,
    "evaluation.reread": 0,
    "evaluation.untrained": False,
}
# Other values that a setting had by default, in any profile, up to version 0.2. Those runs did not
# record what they were asked for, so a default that has changed since gets a line here.
FORMER_DEFAULTS: dict[str, list[Any]] = {
    "data.source": ["sample"],
    "language.text": ["wikitext-2"],
    "model.bfloat16": [False, True],
    "model.query_template": ["Query: {query}\n"],
    "model.sid_start": ["documents"],
    "train.lr": [3e-4, 1e-3],
    "train.min_steps": [50, 100],
    "train.passes": [[1, 1, 1.5]],
    "train.steps": [[4, 32, 14], [2, 16, 6]],
    "train.warmup_steps": [10],
    "speak.rollout_every": [10, 12],
    "speak.max_tokens": [32],
    "speak.prompts": [6],
    "adaptive.epsilon": [0.2, 0.3, 0.6],
    "adaptive.alpha": [0.8],
    "adaptive.eta": [0.3],
    "adaptive.min_weight": [0.25],
    "adaptive.weight": [1.0],
    "adaptive.stage_2_weight": [None],
    "orbit.tau": [0.0015, 0.007],
    "soup.every": [2000],
    "soup.beta": [0.5],
    "weight_decay.strength": [0.1],
    "crn.lr": [3e-4],
    "evaluation.beams": [10],
    "evaluation.blocks": [16],
    "evaluation.side_blocks": [4],
    "evaluation.sample_tokens": [28],
}
WITHOUT_PROMPTS = ("hashed", "sentence-transformers/all-MiniLM-L6-v2")  # the default embedders
UNREAD_BY_BM25 = re.compile("[\u0900-\u17ff\u3040-\u9fff]")  # Indic and unspaced scripts
# Up to version 0.2, the checksum of a user's code had this name, and was taken in other ways.
FORMER_OWN_CODE = "its own code"


class StoredRun(Protocol):
    """What this module reads of a `RunFolder`, which calls it."""

    folder: Path

    @property
    def manifest(self) -> JsonObject: ...

    @property
    def trained(self) -> list[str]: ...

    def has(self, *path: str) -> bool: ...

    def read(self, name: str, has: str | int | None = None) -> Any: ...

    def measures(self, method: str) -> JsonObject: ...

    def history(self, method: str) -> list[JsonObject]: ...


def manifest(stored: JsonObject, folder: Path) -> JsonObject:
    """Return a stored manifest in today's format. Refuse one from a later format."""
    if (found := stored["format_version"]) > FORMAT_VERSION:
        raise UserError(
            f"{folder} has format version {found}, and this speakgr reads up to "
            f"{FORMAT_VERSION}. Upgrade speakgr, or choose another folder."
        )
    settings = flatten(stored["config"])
    added: JsonObject = {}
    if "asked" not in stored:
        is_wikitext = settings["language.text"] == "auto" and settings["data.source"] not in SAMPLES
        if not settings.pop("language.raw", False) and is_wikitext:
            settings["language.text"] = "wikitext-2"
        added["asked"] = [key for key, value in settings.items() if not _was_default(key, value)]
    if settings["sids.embedder"] in WITHOUT_PROMPTS:  # so that old and new seeds can be averaged
        settings.setdefault("sids.document_prompt", None)
    if "data.encoding" not in settings and settings.get("data.query_ids", "checked") == "checked":
        # Its judgments passed the check of their day, which today's might refuse, as ids.
        settings["data.query_ids"] = "as_written"
        added["asked"] = [key for key in (stored | added)["asked"] if key != "data.query_ids"]
    settings = BEFORE | settings
    if settings["task"] != "retrieval" and "search" not in stored["config"]:
        # Only retrieval reads that section, so other runs can be averaged with today's seeds.
        settings = {key: settings[key] for key in settings if not key.startswith("search.")}
    config = stored_config(settings)
    added["config"] = config.model_dump(mode="json")
    # Version 0.2 listed its edited modules among the checksums.
    added["checksums"] = {
        name: value
        for name, value in stored["checksums"].items()
        if not name.startswith("code of ")
    }
    if "paths" not in stored:
        added["paths"] = {key: _places(name, folder) for key, name in input_names(config).items()}
    return stored | added


def _was_default(key: str, value: object) -> bool:
    """Return whether a setting had this value by default in some release up to 0.2."""
    return (key, value) in BEFORE.items() or value in FORMER_DEFAULTS.get(key, [])


def _places(name: str, folder: Path) -> list[str]:
    """Return the paths at which to look for an input whose place the run did not record.

    A run was most likely started from the working folder, or from a folder above its own.
    """
    if path := located(name):
        return [absolute(path)]
    return [str(root / name) for root in folder.resolve().parents]


def record(stored: JsonObject, run: StoredRun) -> JsonObject:
    """Return a method's `settings.json` in today's format."""
    settings = binding(setting_defaults() | BEFORE, stored["sections"]) | stored["settings"]
    added: JsonObject = {"settings": settings}
    if "version" not in stored:
        own = stored.get("source") or stored.get("code", {}).get(FORMER_OWN_CODE)
        added["code"] = {FORMER_OWN_CODE: own} if own else {}
        added["version"] = _first_version(run)
    return {"hardware": {}} | stored | added


def _first_version(run: StoredRun) -> str:
    """Return the version of speakgr that began the run."""
    return run.read("manifest.json")["versions"]["speakgr"]


def has_unknown_code(record: JsonObject) -> bool:
    """Return whether a user's method has only a checksum that today's cannot be compared with."""
    return FORMER_OWN_CODE in record["code"]


def same_hardware(*records: JsonObject) -> bool:
    """Return whether two methods were trained on the same hardware, as far as their records tell.

    An older record has fewer entries, or none.
    """
    one, other = (record["hardware"] for record in records)
    return bool(one) == bool(other) and all(one[key] == other[key] for key in one.keys() & other)


def source_name(run: StoredRun, path: Path) -> str:
    """Return the name of a run's `data.source` among its sources, if it has no `sources.json`.

    It is `run`, unless `add` made the folder before it wrote that file.
    """
    return str(path) if "run added to" in run.manifest["checksums"] else "run"


def row(stored: JsonObject, run: StoredRun) -> JsonObject:
    """Return a row in today's format, without any score that came from text which was shown."""
    if "version" not in stored:
        stored["version"] = _first_version(run)
    stored = _reshaped(stored, run)
    if not _has_leaked(stored, run):
        return stored

    def blanked(metrics: JsonObject) -> JsonObject:
        """Blank the retrieval metrics, whose names have an `@`, and drop their intervals."""
        blank = {key: None if "@" in key else value for key, value in metrics.items()}
        intervals = metrics.get("intervals", {}).items()
        return blank | {"intervals": {key: ends for key, ends in intervals if "@" not in key}}

    parts = {part: blanked(stored[part]) for part in ("validation", "versus_sft") if stored[part]}
    return blanked(stored) | parts | {"unreranked": None}


def items(measures: JsonObject, run: StoredRun) -> dict[str, list[float]]:
    """Return the `items` of a `measures.json`, without the scores that `row` leaves out."""
    has_leaked = _has_leaked(measures["row"], run)
    return {key: own for key, own in measures["items"].items() if not (has_leaked and "@" in key)}


def _has_leaked(stored: JsonObject, run: StoredRun) -> bool:
    """Return whether a row was scored on the documents' own text by version 0.2 or before.

    Those tested on spans that training overlapped, or on sentences that every scorer could read.
    """
    if "queries" in stored or stored.get("mrr@10") is None or not run.has("splits.json"):
        return False
    return any(id_.startswith("pseudo:") for id_ in run.read("splits.json", has="test")["test"])


def _reshaped(stored: JsonObject, run: StoredRun) -> JsonObject:
    """Return a row in today's layout, in which the reranked metrics are the main ones."""
    if "unreranked" in stored or "validation" not in stored:  # today's, or a correction's
        return stored
    stored["unreranked"] = None
    if reranked := stored.pop("reranked", None):  # now the headline, but known for the test alone
        stored["unreranked"] = {key: stored[key] for key in reranked}
        stored |= reranked | {"intervals": stored["intervals"] | reranked["intervals"]}
        stored["validation"] |= dict.fromkeys(reranked.keys() - {"intervals"})
        stored["versus_sft"] = None
    for key, interval in stored["intervals"].items():
        if "@" in key and interval in ([0, 0], [1, 1]):  # as a bootstrap gives
            from speakgr.measure.intervals import proportion_interval

            interval[:] = proportion_interval([stored[key]] * len(run.read("splits.json")["test"]))
    if stored["steps"]:
        merged = [step["merged"] for step in run.history(stored["method"]) if "merged" in step]
        stored["merges"] = sum(bool(one) for one in merged) if merged else None
    return stored


def fix_measures(run: StoredRun, collection: "Collection") -> None:
    """Delete the measurements that were wrong, so that they are taken again.

    The caller holds the folder's lock.
    """
    from speakgr.measure.retrieval import own_documents, trec_qrels

    corpus = collection.corpus
    tests = collection.splits.test
    qrels = trec_qrels(corpus.judgments, tests)
    judged = run.folder / "test_qrels.trec"
    is_misspelt = judged.exists() and read_text(judged) != qrels
    # How a ranking's line begins if a query found the document that is the query itself.
    own = {f"{_spelt(id_)} Q0 {_spelt(id_)}" for id_ in own_documents(corpus, tests) if id_}
    for ranking in run.folder.glob("*/ranking.trec"):
        name = ranking.parent.name
        can_be_measured = name in run.trained or name not in run.manifest["methods"]
        if not (can_be_measured and run.has(name, "measures.json")):
            continue
        measures = run.measures(name)
        is_old = "removed" not in measures  # today's measurements always have that key
        was_wrong = is_old and (
            is_misspelt
            or measures["row"]["unreranked"]
            or any(line.rsplit(" ", 3)[0] in own for _, line in read_lines(ranking))
            or (name == "bm25" and any(map(UNREAD_BY_BM25.search, corpus.documents.values())))
        )
        if was_wrong or _has_leaked(run.read(f"{name}/measures.json")["row"], run):
            ranking.with_name("measures.json").unlink()
    if is_misspelt:
        write_text(judged, qrels)


def passages(run: StoredRun, corpus: "Corpus") -> list[JsonObject]:
    """Return the records of `passages.jsonl`. Format 1 had none, and left documents whole."""
    if run.manifest["format_version"] > 1:
        return [record for _, record in read_jsonl(run.folder / "passages.jsonl")]
    documents = corpus.documents.items()
    return [{"id": id_, "document": id_, "start": 0, "end": len(text)} for id_, text in documents]


def add_test_queries(run: StoredRun, corpus: "Corpus") -> list[str]:
    """Give `corpus` the only queries that format 1 kept, and return their ids."""
    with intact(run.folder / "test_qrels.trec"):
        for place, record in read_jsonl(run.folder / "test_queries.jsonl"):
            corpus.add_query(record["id"], record["text"], place)
        ids = {_spelt(id_): id_ for id_ in [*corpus.queries, *corpus.documents]}
        for place, line in read_lines(run.folder / "test_qrels.trec"):
            query, _, document, grade = line.split()
            query = query if query in corpus.queries else ids[query]
            document = document if document in corpus.documents else ids[document]
            corpus.judge_known([(query, document, int(grade), place)])
    return list(corpus.queries)


def _spelt(id_: str) -> str:
    """Spell an id as TREC files once did, where `a b` and `a%20b` looked the same."""
    return re.sub(r"\s", lambda space: quote(space[0]), id_)
