"""Run a whole experiment: SIDs, training, evaluation and the report. Finished steps are reused."""

import gc
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torch import Tensor

from speakgr.config import Config
from speakgr.data.checksums import Checksums
from speakgr.data.doc2query import load_doc2query
from speakgr.data.stages import Batches
from speakgr.errors import UserError
from speakgr.experiment.evaluation import measure_baseline, measure_method
from speakgr.experiment.fitting import fit
from speakgr.experiment.inputs import Inputs, read_inputs
from speakgr.experiment.reuse import as_made_before, begin_training, claim
from speakgr.experiment.variants import Request, Variant, resolve_variants, to_train
from speakgr.methods import Method
from speakgr.methods.checks import check_retrieval_loss
from speakgr.model import Retriever
from speakgr.report import write_report
from speakgr.runs import upgrade
from speakgr.runs.folder import (
    MEASURES_FILE,
    PIECES_FOLDER,
    PSEUDO_QUERIES_FILE,
    SIDS_FILE,
    RunFolder,
    check_disk,
    is_read_only,
    locked,
)
from speakgr.runs.indexing import build_index
from speakgr.runs.results import Row, baselines_of, sft_peer, write_results
from speakgr.runs.search import Search
from speakgr.runs.version import VERSION
from speakgr.stored import erase_removed, read_removed, write_collection, write_queries
from speakgr.utils.files import JsonObject, read_json
from speakgr.utils.processes import on_first


@dataclass(frozen=True)
class Recipe:
    """What differs between a run from the base model and one that adds to another run."""

    checksums: Checksums
    write_index: Callable[[], None]  # every process calls it
    batches: Callable[[Config], Batches]  # given a method's own config
    new_student: Callable[[Config, Tensor], Retriever]  # given a method's own config, and the SIDs
    trained_passages: int = 0  # that student has already been trained on this many first passages


def run(
    config: Config,
    out: str | Path,
    methods: Sequence[Request] = ("sft", "speakgr", "adaptive"),
) -> list[Row]:
    """Do whatever `out` does not hold yet, and return the rows of `results.json`."""
    folder = Path(out)
    config = as_made_before(config, folder)
    variants = resolve_variants(to_train(methods, folder), config, folder)
    inputs = read_inputs(config, folder)
    for variant in variants:
        with variant.active():
            _check_early(variant.method, inputs)
    recipe = Recipe(
        inputs.checksums(),
        partial(build_index, folder, inputs.collection, inputs.config, inputs.given_rows),
        partial(inputs.task.batches, folder),
        inputs.new_student,
    )
    with ExitStack() as held:
        if on_first(is_read_only, folder):
            on_first(claim, folder, inputs.config, variants, recipe.checksums)
        else:
            on_first(held.enter_context, locked(folder))
            complete(inputs, recipe, variants, folder)
        return list(RunFolder(folder).rows.values())


def _check_early(method: Method, inputs: Inputs) -> None:
    """Refuse a method that cannot train this model, before any long work."""
    method.check(inputs.teacher, inputs.template.tokenizer)
    space = inputs.config.sids
    try:
        check_retrieval_loss(deepcopy(method), space.levels, space.codes, inputs.teacher.device)
    except UserError:
        raise
    except Exception:  # the loss may need what `prepare` sets, and the first step checks it again
        return


def complete(inputs: Inputs, recipe: Recipe, variants: list[Variant], folder: Path) -> None:
    """Train and evaluate the unfinished methods. The caller holds the folder's lock."""
    run = RunFolder(folder)
    untrained = on_first(_prepare, inputs, recipe, variants, run)
    if not on_first(run.has, SIDS_FILE):
        on_first(write_collection, folder, inputs.collection)
        recipe.write_index()
    search = Search(folder, inputs.config, inputs.collection)
    for name in baselines_of(inputs.config):
        if not run.has(name, MEASURES_FILE):
            measure_baseline(inputs, search, folder / name)
    for name in run.trained:
        if name not in run.finished:
            measure_method(inputs, search, folder / name)
    on_first(_publish, run)  # and again after each method, in case a later one stops
    # A method that only finishes comes last, so that it can take over the model of an SFT.
    for variant in sorted(variants, key=lambda variant: variant.method.only_finishes):
        if variant.name not in untrained:
            continue
        own = folder / variant.name
        on_first(begin_training, run, variant.name, untrained[variant.name])
        gc.collect()  # the last method's model and optimiser must not count against this one
        peer = _model_to_take_over(run, variant)
        with variant.active():
            batches = recipe.batches(variant.config)
            fit(
                inputs,
                recipe.new_student,
                recipe.trained_passages,
                search,
                batches,
                variant,
                own,
                peer,
            )
            measure_method(inputs, search, own)
        on_first(_publish, run)
    on_first(shutil.rmtree, folder / PIECES_FOLDER, ignore_errors=True)


def _model_to_take_over(run: RunFolder, variant: Variant) -> str | None:
    """Return the SFT whose trained model the variant can finish in place of training its own."""
    # An SFT model may have learnt documents that were removed since.
    if not variant.method.only_finishes or read_removed(run.folder):
        return None
    peer = sft_peer(run, variant.name)
    if peer and peer in run.trained and run.record(peer)["version"] == VERSION:
        return peer
    return None


def _prepare(
    inputs: Inputs, recipe: Recipe, variants: list[Variant], run: RunFolder
) -> dict[str, JsonObject]:
    """Make the folder ready, and return the records of the methods that lack a model, by name."""
    folder = run.folder
    records = claim(folder, inputs.config, variants, recipe.checksums)
    erase_removed(folder)
    _set_aside_outdated(folder)
    upgrade.fix_measures(run, inputs.collection)
    untrained = {name: record for name, record in records.items() if name not in run.trained}
    model_bytes = sum(weight.nbytes for weight in inputs.teacher.parameters())
    check_disk(folder, model_bytes, len(untrained))
    write_queries(folder, inputs.collection)  # every time, since answers may be given later
    generator = inputs.config.pseudo_queries.model
    will_generate = untrained and inputs.task.has_text_queries
    if generator and will_generate and not run.has(PSEUDO_QUERIES_FILE):
        load_doc2query(generator)  # so that a wrong name is refused before the corpus is embedded
    return untrained


def _set_aside_outdated(folder: Path) -> None:
    """Rename the measurements from before a removal, so that they are taken again.

    They were taken with other documents and other test queries.
    """
    if removed := sorted(read_removed(folder)):
        for path in folder.glob(f"*/{MEASURES_FILE}"):
            if read_json(path).get("removed") != removed:
                path.replace(path.with_name("measures-before-removal.json"))


def _publish(run: RunFolder) -> None:
    """Write the run's results and its report."""
    write_results(run)
    write_report(run.folder)
