"""A whole experiment: SIDs, training, evaluation and the report. Finished steps are reused."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torch import Tensor

from speakgr import runs
from speakgr.config import Config
from speakgr.data.histories import HistoryBatches
from speakgr.data.pseudo_queries import Example, StoredExamples, make_pseudo_queries
from speakgr.data.stages import Batches, stage_examples
from speakgr.experiment.evaluation import measure_baseline, measure_method, note_own_documents
from speakgr.experiment.fitting import finish_from, fit
from speakgr.experiment.inputs import Inputs, read_inputs
from speakgr.experiment.reuse import as_made_before, claim
from speakgr.experiment.variants import Request, Variant, resolve_variants
from speakgr.measure.machine import describe_hardware
from speakgr.model import Retriever
from speakgr.report import write_report
from speakgr.runs.indexing import build_index, load_index
from speakgr.runs.results import BASELINES, Row, sft_peer, write_results
from speakgr.stored import write_collection, write_queries
from speakgr.utils.files import read_json
from speakgr.utils.processes import on_first


@dataclass(frozen=True)
class Recipe:
    """What differs between a run from the original model and one that adds to another run."""

    checksums: dict[str, str]
    write_index: Callable[[], None]
    batches: Callable[[Config], Batches]  # given a method's own config
    new_student: Callable[[int, Tensor], Retriever]  # given a method's own seed, and the SIDs


def run(
    config: Config,
    out: str | Path,
    methods: Sequence[Request] = ("sft", "speakgr", "adaptive"),
) -> list[Row]:
    """Do whatever `out` does not hold yet, and return the rows of `results.json`."""
    folder = Path(out)
    config = as_made_before(config, folder)
    variants = resolve_variants(methods, config, folder)
    inputs = read_inputs(config)
    for variant in variants:
        variant.method.check(inputs.teacher, inputs.template.tokenizer)
    recipe = Recipe(
        inputs.checksums(),
        partial(_write_index, inputs, folder),
        partial(_batches, inputs, folder),
        inputs.new_student,
    )
    if on_first(runs.is_read_only, folder):
        on_first(claim, folder, inputs.config, variants, recipe.checksums, {})
        return read_json(folder / "results.json", has="rows")["rows"]
    with ExitStack() as held:
        on_first(held.enter_context, runs.locked(folder))
        return complete(inputs, recipe, variants, folder)


def complete(inputs: Inputs, recipe: Recipe, variants: list[Variant], folder: Path) -> list[Row]:
    """The caller holds the folder's lock."""
    unmeasured, untrained = on_first(_prepare, inputs, recipe, variants, folder)
    index = load_index(folder, inputs.collection)
    for name in BASELINES[inputs.config.task]:
        if name in unmeasured:
            measure_baseline(inputs, index, folder / name)
    rows = on_first(_publish, folder)  # and again after each method, in case a later one stops
    for variant in sorted(variants, key=lambda variant: variant.method.only_finishes):
        own = folder / variant.name
        peer = sft_peer(folder, variant.name) if variant.method.only_finishes else None
        if variant.name in untrained and peer and (folder / peer / runs.MODEL_FOLDER).exists():
            finish_from(inputs, folder / peer, index.sids, variant, own)
        elif variant.name in untrained:
            batches = recipe.batches(variant.config)
            fit(inputs, recipe.new_student, index.sids, batches, variant, own)
        if variant.name in unmeasured:
            measure_method(inputs, index, own)
            rows = on_first(_publish, folder)
    return rows


def _prepare(
    inputs: Inputs, recipe: Recipe, variants: list[Variant], folder: Path
) -> tuple[set[str], set[str]]:
    """Write what all methods share. Returns the rows that lack their measures, and their model."""
    claim(
        folder, inputs.config, variants, recipe.checksums, describe_hardware(inputs.teacher.device)
    )
    note_own_documents(inputs, folder)
    baselines = BASELINES[inputs.config.task]
    names = [*baselines, *(variant.name for variant in variants)]
    unmeasured = {name for name in names if not (folder / name / runs.MEASURES_FILE).exists()}
    methods = unmeasured - set(baselines)
    untrained = {name for name in methods if not (folder / name / runs.MODEL_FOLDER).exists()}
    model_bytes = sum(weight.nbytes for weight in inputs.teacher.parameters())
    runs.check_disk(folder, model_bytes, len(untrained))

    write_queries(folder, inputs.collection)  # every time, since answers may be given later
    if not (folder / runs.SIDS_FILE).exists():
        write_collection(folder, inputs.collection)
        recipe.write_index()
    return unmeasured, untrained


def _write_index(inputs: Inputs, folder: Path) -> None:
    config, given, device = inputs.config, inputs.given_rows, str(inputs.teacher.device)
    options = {"has_text_queries": not config.recommends, "bfloat16": inputs.teacher.autocast}
    build_index(folder, inputs.collection, config.sids, given, device, **options)


def _batches(inputs: Inputs, folder: Path, config: Config) -> Batches:
    collection = inputs.collection
    if config.recommends:
        return HistoryBatches(collection, config.train, config.seed)
    pseudo_queries: Sequence[Example] = collection.pseudo_queries_by_passage
    if not config.pseudo_queries.file:
        on_first(_write_pseudo_queries, inputs, folder / runs.PSEUDO_QUERIES_FILE)
        pseudo_queries = StoredExamples(folder / runs.PSEUDO_QUERIES_FILE)
    words = config.train.document_words
    stages = stage_examples(collection.taught, inputs.splits, pseudo_queries, words)
    return Batches(stages, collection.texts, config.train, config.seed)


def _write_pseudo_queries(inputs: Inputs, path: Path) -> None:
    if not path.exists():
        config, device = inputs.config, str(inputs.teacher.device)
        made = make_pseudo_queries(
            inputs.collection.taught_texts, config.pseudo_queries, config.seed, device
        )
        StoredExamples.write(path, made)


def _publish(folder: Path) -> list[Row]:
    rows = write_results(folder)
    write_report(folder)
    return rows
