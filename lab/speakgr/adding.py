"""`speakgr add`: new or changed documents join a trained retriever, in a new run folder."""

import logging
import operator
import random
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from speakgr.config import Config, FlatSettings, flatten, setting_defaults, with_overrides
from speakgr.data.checksums import checksum
from speakgr.data.collection import Collection, collect
from speakgr.data.merging import changed_documents, listed, merge, read_offered, resolved
from speakgr.data.splits import has_pseudo_queries
from speakgr.data.stages import Batches, Stage, stage_examples
from speakgr.errors import UserError, intact
from speakgr.experiment.inputs import (
    Inputs,
    as_stored,
    data_checksums,
    holds_out_other_text,
    inputs_for,
    read_given_rows,
)
from speakgr.experiment.pipeline import Recipe, complete
from speakgr.experiment.tasks import Task
from speakgr.experiment.variants import resolve_variants
from speakgr.measure.intervals import bootstrap
from speakgr.measure.retrieval import PerQuery, summarise
from speakgr.methods import Method
from speakgr.methods.base import FOLDS_ADAPTER, MERGES
from speakgr.model import Retriever
from speakgr.model.vocabulary import token_tables
from speakgr.runs import upgrade
from speakgr.runs.erasing_words import Passages, erase_passages
from speakgr.runs.folder import (
    ADDED_FILE,
    MANIFEST_FILE,
    MEASURES_FILE,
    QUANTISER_FILE,
    REMOVED_FILE,
    RunFolder,
    locked,
)
from speakgr.runs.indexing import load_quantiser, without_held_out, write_index
from speakgr.runs.models import open_embedder, open_model
from speakgr.runs.paths import find_inputs, ways_to
from speakgr.runs.search import Search
from speakgr.sids import quantise, quantise_beside
from speakgr.stored import ERASED, passages_to_erase, read_removed, read_stored, unerased, without
from speakgr.utils import processes
from speakgr.utils.files import JsonObject, write_json, write_tensors

SOURCES_FILE = "sources.json"
# The new run keeps its parent's settings, but for those that were about the parent's own corpus.
UNSET = (
    "data.max_documents", "data.queries", "data.judgments", "pseudo_queries.file",
    "sids.file", "sids.embeddings", "train.steps",
)  # fmt: skip
BRIEF = {
    "device": "auto",
    "train.min_steps": 20,
    "train.warmup_steps": 4,
    "evaluation.snapshots": [],
}
FROZEN = (
    "sids.embedder", "sids.levels", "sids.codes", "model.query_template", "model.chat",
    "lora.rank", "lora.alpha", "crn.rank", "crn.gate", "sids.document_prompt",
)  # fmt: skip
log = logging.getLogger(__name__)


@dataclass
class Sources:
    """Where a run's documents came from."""

    paths: dict[str, Path]  # what `run` was given, under "run", and then what each `add` was
    run_ids: list[str]  # the documents from the first of those

    @classmethod
    def read(cls, run: RunFolder, documents: Iterable[str]) -> Self:
        if run.has(SOURCES_FILE):
            with intact(run.folder / SOURCES_FILE):
                saved = run.read(SOURCES_FILE)
                found = find_inputs(run.folder, saved["paths"])
                return cls({key: Path(path) for key, path in found.items()}, saved["run_ids"])
        path = resolved(run.config.data.source)
        return cls({upgrade.source_name(run, path): path} if path else {}, list(documents))

    def write(self, folder: Path) -> None:
        places = {key: ways_to(path, folder) for key, path in self.paths.items()}
        write_json(folder / SOURCES_FILE, {"paths": places, "run_ids": self.run_ids})

    def follow(self, given: Path, offered: Container[str], new: Sequence[str]) -> list[str]:
        """Take in that `given` holds the documents `offered`, and return those that it has lost.

        Only the run's own source loses any: another may be an inbox, which is emptied after use.
        """
        self.paths[str(given)] = given
        own = self.paths.get("run")
        ids = set(self.run_ids) - set(new)
        lost = []
        if own and given.is_relative_to(own):
            missing = (id_ for id_ in self.run_ids if id_ not in offered)
            lost = [id_ for id_ in missing if (own / id_).is_relative_to(given)]
            ids |= {id_ for id_ in new if given == own or (own / id_).exists()}
        self.run_ids = sorted(ids - set(lost))
        return lost


def add_documents(
    run: str | Path,
    documents: str | Path,
    out: str | Path,
    method: str | Method | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> JsonObject:
    """Train on from `run`, which stays as it is, and return what `out/added.json` holds."""
    parent = RunFolder(run)
    folder = Path(out)
    if parent.folder.resolve() == folder.resolve():
        raise UserError(f"{folder} is the run to add to, and stays as it is. Choose another --out.")
    reading = _reading_settings(parent, RunFolder(folder))
    config = _settings(parent, str(documents), reading | flatten(overrides or {}))
    [variant] = resolve_variants([method or parent.choose_method()], config, parent.folder)
    if not variant.method.trains_on or {MERGES, FOLDS_ADAPTER} <= set(variant.method.roles):
        raise UserError(
            f"{variant.name} cannot train on: its merges would undo part of what it has already "
            "learnt. Choose another --method, or train again on all the documents."
        )
    start = parent.folder / parent.choose_method(variant.name)
    old, new, sources = _old_and_new(parent, config)
    given = _check_room(parent.folder, old, new, config)
    whole = _without_shown_queries(merge(old, new), old, new, parent.folder)
    erased = read_removed(folder)  # if `out` was begun before, and has lost some documents since
    sums = data_checksums(whole, given)
    learnt = [*old.given_pseudo_queries, *new.given_pseudo_queries]  # which no search may score
    whole = replace(whole, given_pseudo_queries=learnt)
    whole = without(whole, erased)
    if holds_out_other_text(folder, sums):
        whole, sums = as_stored(folder, whole, sums)
    inputs = inputs_for(config, whole, given, sums)
    old = without(old, erased)
    new = without(new, erased)
    checksums = inputs.checksums()
    recorded = parent.manifest["checksums"]
    if checksums["model"] != recorded["model"]:
        raise UserError(
            f"{config.model.name} is not the model that {run} began from. Set model.name."
        )
    before = parent.measures(variant.name)
    # As they are stored, since they identify the parent's model whichever of them are shown.
    stored_items = parent.read(f"{variant.name}/{MEASURES_FILE}")["items"]

    def index() -> None:
        removed = read_removed(parent.folder).items()
        still_removed = {id_: sum_ for id_, sum_ in removed if id_ not in new.corpus.documents}
        write_json(folder / ERASED, list(still_removed))  # the student starts without them
        write_json(folder / REMOVED_FILE, still_removed)
        sources.write(folder)
        _write_index(inputs, Search(parent.folder, config, old), folder)

    recipe = Recipe(
        checksums | {"run added to": checksum([recorded, stored_items])},
        index,
        partial(_batches, inputs, old, new, folder),
        partial(_student, inputs, start, old),
        trained_passages=len(old.passages),
    )
    with locked(folder):
        complete(inputs, recipe, [variant], folder)
        after = RunFolder(folder).measures(variant.name)
        search = Search(folder, config, inputs.collection)
        tests = inputs.collection.scored.test
        found = inputs.task.rank(search, open_model(start, config), tests)
        untrained = inputs.task.score(tests, found)
        added = {
            "method": variant.name,
            "steps": after["row"]["steps"],
            "old": _compare(old, whole, untrained, after["items"]),
            "new": _compare(new, whole, untrained, after["items"]),
            "fkl": {"before": before["row"]["fkl"], "after": after["row"]["fkl"]},
        }
        write_json(folder / ADDED_FILE, added)
    return added


def _old_and_new(parent: RunFolder, config: Config) -> tuple[Collection, Collection, Sources]:
    """What stays of the parent's documents, what joins them, and where all of them came from.

    A replaced document's queries go with it, since they may no longer be true of it.
    """
    source = config.data.source
    stored = read_stored(parent.folder)
    known = stored.corpus.documents
    sources = Sources.read(parent, known)
    offered = read_offered(config.data, list(sources.paths.values()))
    changed = changed_documents(offered, known, read_removed(parent.folder), source)
    path = resolved(source)
    # With max_documents, the source has more than it offers.
    held = known if config.data.max_documents else offered.documents
    lost = sources.follow(path, held, list(changed.documents)) if path else []
    deleted = [id_ for id_ in lost if id_ in known]
    if not changed.documents:
        remedy = f" It no longer has {listed(deleted)}: give `speakgr remove`." if deleted else ""
        raise UserError(f"{source} holds no new or changed document. Nothing was done.{remedy}")
    if deleted:
        log.info("Leaving out %s, which %s no longer has.", listed(deleted), source)
    old = without(stored, [*changed.documents, *deleted])
    new = collect(changed, offered, config.data, config.pseudo_queries, config.sids, [*old.texts])
    log.info("%d documents are new or changed.", len(changed.documents))
    return old, new, sources


def _without_shown_queries(
    whole: Collection, old: Collection, new: Collection, parent: Path
) -> Collection:
    """Return `whole` without the pseudo-queries that it shows, or that the parent trained on.

    A changed document repeats most of its former text. A removed one's text is no longer known,
    so none of it is held out when it comes back.
    """
    former = read_stored(parent, with_queries=False).corpus.documents
    left_out = [text for id_, text in former.items() if id_ not in old.corpus.documents]
    removed = read_removed(parent)
    sums = set(removed.values())
    offered = new.corpus.documents.items()
    returning = [text for id_, text in offered if id_ in removed or checksum(text) in sums]
    given = [text for text, _ in old.given_pseudo_queries]
    return whole.without_queries(whole.shown_queries([*left_out, *returning, *given]))


def _student(
    inputs: Inputs, start: Path, old: Collection, config: Config, sids: Tensor
) -> Retriever:
    """Return the parent's model, with SID embeddings that hold this run's documents alone."""
    student = open_model(start, inputs.config)
    model = student.model
    leaving = passages_to_erase(RunFolder(start.parent), old.corpus.documents)
    if leaving.texts or unerased(start.parent):
        kept = Passages(list(inputs.collection.taught_texts.values()), sids)
        tokenizer = student.template.tokenizer
        erase_passages(token_tables(model.lm), tokenizer, model.vocabulary, kept, leaving)
    return inputs.grounded(config, student, sids, len(old.passages))


def _reading_settings(parent: RunFolder, out: RunFolder) -> FlatSettings:
    """Return how to read the new files: as `out` began to, or else as the parent's user chose."""
    if out.has(MANIFEST_FILE):
        values = out.config.values()
    else:
        asked = parent.manifest["asked"]
        chosen = {key: value for key, value in parent.config.values().items() if key in asked}
        values = setting_defaults() | chosen
    return {key: values[key] for key in ("data.encoding", "data.query_ids")}


def _settings(parent: RunFolder, documents: str, overrides: FlatSettings) -> Config:
    processes.require_one("speakgr add")
    if frozen := [key for key in overrides if key in FROZEN]:
        raise UserError(
            f"{frozen[0]} is part of the trained model, and cannot change. Leave it out."
        )
    parent.require_task("retrieval")
    config = parent.config
    named = {"data.source": documents, "language.text": config.language_text}
    added = with_overrides(config, dict.fromkeys(UNSET) | BRIEF | named | overrides)
    for key, name in [("file", "SIDs"), ("embeddings", "embeddings")]:
        if getattr(config.sids, key) and not getattr(added.sids, key):
            raise UserError(
                f"{parent.folder} was given its {name}. Give the new documents' as sids.{key}."
            )
    return added


def _check_room(
    parent: Path, old: Collection, new: Collection, config: Config
) -> np.ndarray | None:
    """Refuses new passages that the model has no SIDs for. Returns the rows that the user gave."""
    settings = config.sids
    given = read_given_rows(config, list(new.corpus.documents))
    if settings.file and given is not None:
        if given.shape[1] != settings.levels or given.max() >= settings.codes:
            raise UserError(
                f"sids.file: {parent} has {settings.levels} levels of {settings.codes} codes. "
                "Keep to those."
            )
        return given
    if given is not None and given.shape[1] != (width := len(load_quantiser(parent).mean)):
        raise UserError(
            f"sids.embeddings: {parent} was given {width} dimensions. Use that embedder."
        )
    count = len(old.passages) + len(new.passages)
    space = settings.codes**settings.levels
    if count > space:
        raise UserError(
            f"{config.data.source} would bring {parent} to {count} passages, and its model has "
            f"{space} SIDs. Train a new run on all the documents."
        )
    return given


def _write_index(inputs: Inputs, old: Search, folder: Path) -> None:
    """The old passages come first, and keep their SIDs and vectors."""
    collection = inputs.collection
    settings = inputs.config.sids
    given = inputs.given_rows
    texts = list(collection.texts.values())[len(old.sids) :]
    embed = open_embedder(inputs.config)
    vectors, queries = embed(texts, collection.held_out_texts)
    documents = torch.cat([old.vectors, vectors])
    if settings.file:
        sids = torch.tensor(given)
    else:
        quantiser = load_quantiser(old.folder)
        vectors = without_held_out(documents, collection, embed)[len(old.sids) :]
        latents = quantiser.encode(vectors if given is None else torch.from_numpy(given))
        sids = quantise(latents, quantiser.codebooks)
        if settings.collisions == "resolve":
            sids = quantise_beside(latents, quantiser.codebooks, old.sids)
        write_tensors(folder / QUANTISER_FILE, quantiser.state_dict())
    write_index(folder, collection, torch.cat([old.sids, sids]), documents, queries)


def _batches(
    inputs: Inputs, old: Collection, new: Collection, folder: Path, config: Config
) -> Batches:
    """All the new examples, and at each stage as many old ones, so that those are not forgotten."""
    rng = random.Random(config.seed)
    texts = inputs.collection.taught_texts
    make = Task(config, inputs.collection).pseudo_queries_for
    fresh = new.pseudo_queries_by_passage or list(
        make({id_: texts[id_] for id_ in new.texts}, folder)
    )
    rehearsed = rng.sample(list(old.texts), min(len(fresh), len(old.texts)))
    pseudo_queries = [*fresh, *make({id_: texts[id_] for id_ in rehearsed}, folder)]
    words = config.train.document_words
    stages = []
    for stage in stage_examples(inputs.collection.taught, inputs.splits, pseudo_queries, words):
        added = [at for at in stage.kept if stage.examples[at][1] in new.texts]
        others = [at for at in stage.kept if stage.examples[at][1] not in new.texts]
        kept = added + rng.sample(others, min(len(added), len(others)))
        stages.append(Stage(stage.examples, kept))
    return Batches(stages, inputs.collection.texts, config.train, config.seed)


def _compare(part: Collection, whole: Collection, before: PerQuery, after: PerQuery) -> JsonObject:
    """Return both models' scores on the test queries of one `part`, searching the `whole`."""
    own = {
        at: query
        for at, query in enumerate(whole.scored.test)
        if whole.corpus.relevant(query)[0] in part.corpus.documents
    }
    found: JsonObject = {
        "documents": len(part.corpus.documents),
        "queries": len(own),
        "pseudo_queries": has_pseudo_queries(list(own.values())),
    }
    if own:
        before, after = (
            {measure: [items[measure][at] for at in own] for measure in before}
            for items in (before, after)
        )
        found |= {"before": summarise(before), "after": summarise(after)}
        pairs = after["mrr@10"], before["mrr@10"]
        found["mrr@10_change_interval"] = bootstrap(operator.sub, *pairs)
    return found
