"""`speakgr add`: new or changed documents join a trained retriever, in a new run folder."""

import operator
import random
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from speakgr import runs
from speakgr.config import Config, flatten, with_overrides
from speakgr.data.collection import Collection, collect
from speakgr.data.merging import merge, split_old_from_new
from speakgr.data.pseudo_queries import make_pseudo_queries
from speakgr.data.readers.sources import load_corpus
from speakgr.data.splits import has_pseudo_queries
from speakgr.data.stages import Batches, Stage, stage_examples
from speakgr.errors import UserError
from speakgr.experiment.inputs import Inputs, inputs_for, read_given_rows
from speakgr.experiment.pipeline import Recipe, complete
from speakgr.experiment.variants import resolve_variants
from speakgr.measure.intervals import bootstrap
from speakgr.measure.retrieval import summarise
from speakgr.methods import Method
from speakgr.methods.combined import parts_of
from speakgr.methods.lora import Lora
from speakgr.methods.orbit import Orbit
from speakgr.methods.soup import Interpolate, Soup
from speakgr.model.embedding import load_embedder
from speakgr.runs.indexing import Index, load_index, load_quantiser, load_sids, write_index
from speakgr.runs.models import open_model
from speakgr.runs.results import read_measures
from speakgr.sids import quantise, quantise_beside
from speakgr.stored import read_removed, read_stored
from speakgr.utils import processes
from speakgr.utils.files import checksum, write_json, write_tensors

# The new run keeps its parent's settings, but for those that were about the parent's own corpus.
UNSET = (
    *("data.max_documents", "data.queries", "data.judgments", "pseudo_queries.file"),
    *("sids.file", "sids.embeddings", "train.steps"),
)
BRIEF = {
    "device": "auto",
    "train.min_steps": 20,
    "train.warmup_steps": 4,
    "evaluation.snapshots": [],
}
FROZEN = (
    *("sids.embedder", "sids.levels", "sids.codes", "model.query_template", "model.chat"),
    *("lora.rank", "lora.alpha", "crn.rank", "crn.gate"),
)


def add_documents(
    run: str | Path,
    documents: str | Path,
    out: str | Path,
    method: str | Method | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Train on from `run`, which stays as it is, and return what `out/added.json` holds."""
    parent, folder = Path(run), Path(out)
    if parent.resolve() == folder.resolve():
        raise UserError(f"{folder} is the run to add to, and stays as it is. Choose another --out.")
    config = _settings(parent, str(documents), flatten(overrides or {}))
    [variant] = resolve_variants([method or runs.choose_method(parent, None)], config, parent)
    kinds = set(map(type, parts_of(variant.method)))
    if kinds & {Interpolate, Soup} or kinds >= {Orbit, Lora}:
        raise UserError(
            f"{variant.name} cannot train on: its merges would undo part of what it has already "
            "learnt. Choose another --method, or train again on all the documents."
        )
    source = parent / runs.choose_method(parent, variant.name)
    stored, removed = read_stored(parent), read_removed(parent)
    offered = load_corpus(config.data.source, config.data)
    old, changed = split_old_from_new(stored, removed, offered, config.data.source)
    new = collect(changed, offered, config.data, config.pseudo_queries, config.sids, [*old.texts])
    inputs = inputs_for(config, merge(old, new), _check_room(parent, old, new, config))
    checksums, recorded = inputs.checksums(), runs.read_manifest(parent)["checksums"]
    if checksums["model"] != recorded["model"]:
        raise UserError(
            f"{config.model.name} is not the model that {parent} began from. Set model.name."
        )
    before = read_measures(source / runs.MEASURES_FILE)

    def index() -> None:
        still_removed = {
            id_: sum_ for id_, sum_ in removed.items() if id_ not in new.corpus.documents
        }
        write_json(folder / runs.REMOVED_FILE, still_removed)
        _write_index(inputs, parent, stored, len(old.passages), folder)

    recipe = Recipe(
        checksums | {"run added to": checksum([recorded, before["items"]])},
        index,
        partial(_batches, inputs, old, new),
        lambda seed, sids: inputs.grounded(open_model(source, config), sids, len(old.passages)),
    )
    with runs.locked(folder):
        complete(inputs, recipe, [variant], folder)
        after = read_measures(folder / variant.name / runs.MEASURES_FILE)
        sids, tests = load_sids(folder, inputs.collection), inputs.splits.test
        untrained = inputs.score(inputs.search(open_model(source, config), sids, tests), tests)
        first_new = len(old.splits.test)
        added = {
            "method": variant.name,
            "steps": after["row"]["steps"],
            "old": _compare(old, slice(first_new), untrained, after["items"]),
            "new": _compare(new, slice(first_new, None), untrained, after["items"]),
            "fkl": {"before": before["row"]["fkl"], "after": after["row"]["fkl"]},
        }
        write_json(folder / runs.ADDED_FILE, added)
    return added


def _settings(parent: Path, documents: str, overrides: dict[str, Any]) -> Config:
    if processes.launched() > 1:
        raise UserError("speakgr add trains in one process. Start it without torchrun.")
    if frozen := [key for key in overrides if key in FROZEN]:
        raise UserError(
            f"{frozen[0]} is part of the trained model, and cannot change. Leave it out."
        )
    runs.require_task(parent, "retrieval")
    config = runs.read_config(parent)
    named = {"data.source": documents, "language.text": config.language_text}
    added = with_overrides(config, dict.fromkeys(UNSET) | BRIEF | named | overrides)
    for key, name in [("file", "SIDs"), ("embeddings", "embeddings")]:
        if getattr(config.sids, key) and not getattr(added.sids, key):
            raise UserError(
                f"{parent} was given its {name}. Give the new documents' as sids.{key}."
            )
    return added


def _check_room(
    parent: Path, old: Collection, new: Collection, config: Config
) -> np.ndarray | None:
    """Refuses new passages that the model has no SIDs for. Returns the rows that the user gave."""
    settings = config.sids
    given = read_given_rows(settings, list(new.corpus.documents))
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
    count, space = len(old.passages) + len(new.passages), settings.codes**settings.levels
    if count > space:
        raise UserError(
            f"{config.data.source} would bring {parent} to {count} passages, and its model has "
            f"{space} SIDs. Train a new run on all the documents."
        )
    return given


def _write_index(inputs: Inputs, parent: Path, stored: Collection, kept: int, folder: Path) -> None:
    """The first `kept` passages keep the SIDs and vectors that they have in `stored`."""
    collection, settings, given = inputs.collection, inputs.config.sids, inputs.given_rows
    row_of = {passage.id: row for row, passage in enumerate(stored.passages)}
    rows = [row_of[passage.id] for passage in collection.passages[:kept]]
    index = load_index(parent, stored)
    texts, device = list(collection.texts.values())[kept:], str(inputs.teacher.device)
    embed = load_embedder(settings.embedder, device, bfloat16=inputs.teacher.autocast)
    vectors, queries = embed(texts, collection.held_out_texts)
    if settings.file:
        sids = torch.tensor(given)
    else:
        quantiser = load_quantiser(parent)
        latents = quantiser.encode(vectors if given is None else torch.from_numpy(given))
        sids = quantise(latents, quantiser.codebooks)
        if settings.collisions == "resolve":
            sids = quantise_beside(latents, quantiser.codebooks, index.sids[rows])
        write_tensors(folder / runs.QUANTISER_FILE, quantiser.state_dict())
    whole = Index(
        torch.cat([index.sids[rows], sids]), torch.cat([index.documents[rows], vectors]), queries
    )
    write_index(folder, collection, whole)


def _batches(inputs: Inputs, old: Collection, new: Collection, config: Config) -> Batches:
    stages = _stages(inputs, old, new, config)
    return Batches(stages, inputs.collection.texts, config.train, config.seed)


def _stages(inputs: Inputs, old: Collection, new: Collection, config: Config) -> list[Stage]:
    """All the new examples, and at each stage as many old ones, so that those are not forgotten."""
    rng, texts = random.Random(config.seed), inputs.collection.taught_texts
    settings, device = config.pseudo_queries, str(inputs.teacher.device)
    make = partial(make_pseudo_queries, settings=settings, seed=config.seed, device=device)
    fresh = new.pseudo_queries_by_passage or list(make(new.taught_texts))
    rehearsed = rng.sample(list(old.texts), min(len(fresh), len(old.texts)))
    pseudo_queries = [*fresh, *make({id_: texts[id_] for id_ in rehearsed})]
    corpus, words = inputs.collection.taught, config.train.document_words
    stages = []
    for stage in stage_examples(corpus, inputs.splits, pseudo_queries, words):
        added = [at for at in stage.kept if stage.examples[at][1] in new.texts]
        others = [at for at in stage.kept if stage.examples[at][1] not in new.texts]
        stages.append(
            Stage(stage.examples, added + rng.sample(others, min(len(added), len(others))))
        )
    return stages


def _compare(
    part: Collection, queries: slice, before: dict[str, list[float]], after: dict[str, list[float]]
) -> dict[str, Any]:
    """Both models search the whole new table, for the test queries of one part of it."""
    found: dict[str, Any] = {
        "documents": len(part.corpus.documents),
        "queries": len(part.splits.test),
        "pseudo_queries": has_pseudo_queries(part.splits.test),
    }
    if part.splits.test:
        for name, items in [("before", before), ("after", after)]:
            found[name] = summarise({measure: items[measure][queries] for measure in before})
        pairs = after["mrr@10"][queries], before["mrr@10"][queries]
        found["mrr@10_change_interval"] = bootstrap(operator.sub, *pairs)
    return found
