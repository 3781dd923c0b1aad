"""Add new or changed documents to a trained retriever, in a new run folder (`speakgr add`)."""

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
from speakgr.experiment.variants import resolve_variants, to_train
from speakgr.measure import launching
from speakgr.measure.intervals import bootstrap
from speakgr.measure.retrieval import PerQuery, summarise
from speakgr.methods import Method
from speakgr.methods.base import FOLDS_ADAPTER, MERGES
from speakgr.model import Retriever
from speakgr.model.vocabulary import token_tables
from speakgr.runs import upgrade
from speakgr.runs.added_sids import quantise_beside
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
from speakgr.sids import quantise
from speakgr.stored import ERASED, passages_to_erase, read_removed, read_stored, unerased, without
from speakgr.utils.files import JsonObject, write_json, write_tensors

SOURCES_FILE = "sources.json"
# The new run keeps its parent's settings, but for those that were about the parent's own corpus.
UNSET = (
    "data.max_documents", "data.queries", "data.judgments", "pseudo_queries.file",
    "sids.file", "sids.embeddings", "train.steps",
)  # fmt: skip
# These replace the parent's values, unless the user sets them.
BRIEF = {
    "device": "auto",
    "train.min_steps": 20,
    "train.warmup_steps": 4,
    "evaluation.snapshots": [],
    "evaluation.untrained": False,  # its student is trained, and added.json has its first scores
}
# These are part of the trained model, so the user cannot change them.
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
        """Return a run's sources. Without `sources.json`, all `documents` are from its own."""
        if run.has(SOURCES_FILE):
            with intact(run.folder / SOURCES_FILE):
                saved = run.read(SOURCES_FILE)
                found = find_inputs(run.folder, saved["paths"])
                return cls({key: Path(path) for key, path in found.items()}, saved["run_ids"])
        path = resolved(run.config.data.source)
        return cls({upgrade.source_name(run, path): path} if path else {}, list(documents))

    def write(self, folder: Path) -> None:
        """Write `sources.json` into a run folder."""
        places = {key: ways_to(path, folder) for key, path in self.paths.items()}
        write_json(folder / SOURCES_FILE, {"paths": places, "run_ids": self.run_ids})

    def follow(self, given: Path, offered: Container[str], new: Sequence[str]) -> list[str]:
        """Record a source's documents, and return the ids that have left it.

        The source is at `given`. It holds the ids `offered`, of which `new` are new or changed.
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
    """Continue training `run` on new documents, and return what `out/added.json` holds.

    The new run goes into `out`, and `run` stays as it is.
    """
    parent = RunFolder(run)
    folder = Path(out)
    if parent.folder.resolve() == folder.resolve():
        raise UserError(f"{folder} is the run to add to, and stays as it is. Choose another --out.")
    reading = _reading_settings(parent, RunFolder(folder))
    config = _settings(parent, str(documents), reading | flatten(overrides or {}))
    request = method or parent.choose_method()
    if not to_train([request], parent.folder):
        raise UserError(
            f"{request} is your own method, and its name alone cannot train it on more documents. "
            "Give its file, as in --method my_loss.py:MyLoss."
        )
    [variant] = resolve_variants([request], config, parent.folder)
    if not variant.method.trains_on or {MERGES, FOLDS_ADAPTER} <= set(variant.method.roles):
        raise UserError(
            f"{variant.name} cannot train on more documents: its merges would undo part of what it "
            "has already learnt. Choose another --method, or train again on all the documents."
        )
    start = parent.folder / parent.choose_method(variant.name)
    old, new, sources = _old_and_new(parent, config)
    given = _check_room(parent.folder, old, new, config)
    whole = _without_shown_queries(merge(old, new), old, new, parent.folder)
    erased = read_removed(folder)  # if `out` was begun before, and has lost some documents since
    sums = data_checksums(whole, given)
    # The model has trained on all of these, so no held-out sentence that they show may be scored.
    learnt = [*old.given_pseudo_queries, *new.given_pseudo_queries]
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
    # These scores identify the parent's model. They are read as stored, since `measures` may leave
    # some out.
    stored_items = parent.read(f"{variant.name}/{MEASURES_FILE}")["items"]

    def index() -> None:
        """Write the new run's removed documents, its sources and its SIDs."""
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
    """Return the parent's documents that stay, those that join them, and the sources of both.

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
    """Return the new run's config: the parent's, with a brief schedule and the `overrides`."""
    launching.require_one("speakgr add")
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
    """Refuse new passages that the model has no SIDs for. Return any given SIDs or embeddings."""
    settings = config.sids
    given = read_given_rows(config, list(new.corpus.documents))
    if settings.file and given is not None:
        if given.shape[1] != settings.levels or given.max() >= settings.codes:
            raise UserError(
                f"sids.file: {parent} has {settings.levels} levels of {settings.codes} codes. "
                "Give the new documents SIDs of those levels and codes."
            )
        return given
    if given is not None:
        width = len(load_quantiser(parent).mean)
        if given.shape[1] != width:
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
    """Write the new run's SIDs and vectors. The old passages come first, and keep theirs."""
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
    """Return batches of all the new examples and, at each stage, as many old ones.

    Rehearsing the old examples keeps the model from forgetting their documents.
    """
    rng = random.Random(config.seed)
    texts = inputs.collection.taught_texts
    make = Task(config, inputs.collection).pseudo_queries_for
    fresh = new.pseudo_queries_by_passage
    if not fresh:
        fresh = list(make({id_: texts[id_] for id_ in new.texts}, folder))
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
        own_before = {metric: [before[metric][at] for at in own] for metric in before}
        own_after = {metric: [after[metric][at] for at in own] for metric in before}
        found |= {"before": summarise(own_before), "after": summarise(own_after)}
        found["mrr@10_change_interval"] = bootstrap(
            operator.sub, own_after["mrr@10"], own_before["mrr@10"]
        )
    return found
