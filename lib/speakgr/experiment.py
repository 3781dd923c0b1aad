"""A whole experiment: SIDs, training, evaluation and the report. Finished steps are reused."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from speakgr import runs
from speakgr.config import Config
from speakgr.data.pseudo_queries import Example, StoredExamples, make_pseudo_queries
from speakgr.data.stages import Batches, stage_examples
from speakgr.evaluation import measure_baseline, measure_method
from speakgr.files import write_json, write_jsonl, write_text
from speakgr.fitting import fit
from speakgr.indexing import build_index, load_index
from speakgr.inputs import Inputs, read_inputs
from speakgr.measure.machine import describe_hardware
from speakgr.measure.retrieval import trec_qrels
from speakgr.methods import Method
from speakgr.methods.variants import Variant, resolve_variants
from speakgr.processes import on_first
from speakgr.report import write_report
from speakgr.results import BASELINES, Row, write_results
from speakgr.reuse import claim

log = logging.getLogger(__name__)


def run(
    config: Config,
    out: str | Path,
    methods: Sequence[str | Method] = ("sft", "speakgr", "adaptive"),
) -> list[Row]:
    """Do whatever `out` does not hold yet, and return the rows of `results.json`."""
    folder = Path(out)
    variants = resolve_variants(methods, config)
    inputs = read_inputs(config)
    with ExitStack() as held:
        on_first(held.enter_context, runs.locked(folder))
        unmeasured, untrained = on_first(_prepare, inputs, variants, folder)
        index = load_index(folder)
        for name in BASELINES:
            if name in unmeasured:
                measure_baseline(inputs, index, folder / name)
        rows = on_first(_publish, folder)  # and again after each method, in case a later one stops
        for variant in variants:
            if variant.name in untrained:
                batches = _batches(inputs, variant.config, folder)
                fit(inputs, inputs.new_student, index.sids, batches, variant, folder / variant.name)
            if variant.name in unmeasured:
                measure_method(inputs, index, folder / variant.name)
                rows = on_first(_publish, folder)
    return rows


def _prepare(inputs: Inputs, variants: list[Variant], folder: Path) -> tuple[set[str], set[str]]:
    """Write what all methods share. Returns the rows that lack their measures, and their model."""
    config, device = inputs.config, inputs.teacher.device
    claim(folder, config, variants, inputs.checksums(), describe_hardware(device))
    names = [*BASELINES, *(variant.name for variant in variants)]
    unmeasured = {name for name in names if not (folder / name / runs.MEASURES_FILE).exists()}
    methods = unmeasured - set(BASELINES)
    untrained = {name for name in methods if not (folder / name / runs.MODEL_FOLDER).exists()}
    model_bytes = sum(weight.nbytes for weight in inputs.teacher.parameters())
    runs.check_disk(folder, model_bytes, len(untrained))

    if not (folder / runs.SIDS_FILE).exists():
        _index(inputs, folder)
    path = folder / runs.PSEUDO_QUERIES_FILE
    if untrained and not config.pseudo_queries.file and not path.exists():
        documents, settings = inputs.corpus.documents, config.pseudo_queries
        StoredExamples.write(
            path, make_pseudo_queries(documents, settings, config.seed, str(device))
        )
    return unmeasured, untrained


def _index(inputs: Inputs, folder: Path) -> None:
    corpus, splits = inputs.corpus, inputs.splits
    log.info("Giving SIDs to %d documents.", len(corpus.documents))
    documents = ({"id": id_, "text": text} for id_, text in corpus.documents.items())
    write_jsonl(folder / "documents.jsonl", documents)
    queries = ({"id": id_, "text": corpus.queries[id_]} for id_ in splits.test)
    write_jsonl(folder / "test_queries.jsonl", queries)
    write_text(folder / "test_qrels.trec", trec_qrels(corpus.judgments, splits.test))
    write_json(folder / "splits.json", asdict(splits))
    device = str(inputs.teacher.device)
    build_index(folder, corpus.documents, inputs.held_out_texts, inputs.config.sids, device)


def _batches(inputs: Inputs, config: Config, folder: Path) -> Batches:
    pseudo_queries: Sequence[Example] = inputs.given_pseudo_queries
    if not config.pseudo_queries.file:
        pseudo_queries = StoredExamples(folder / runs.PSEUDO_QUERIES_FILE)
    corpus, settings = inputs.corpus, config.train
    stages = stage_examples(corpus, inputs.splits, pseudo_queries, settings.document_words)
    return Batches(stages, corpus.documents, settings, config.seed)


def _publish(folder: Path) -> list[Row]:
    rows = write_results(folder)
    write_report(folder)
    return rows
