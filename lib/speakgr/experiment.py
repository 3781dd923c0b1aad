"""A whole experiment: SIDs, training, evaluation and the report. Finished steps are reused."""

import gc
import json
import logging
import shutil
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from speakgr import runs
from speakgr.checkpoints import load_checkpoint, save_checkpoint
from speakgr.config import Config
from speakgr.data.prompts import build_pool, encode_prompts
from speakgr.data.pseudo_queries import Example, make_pseudo_queries
from speakgr.data.stages import plan_batches, stage_examples
from speakgr.evaluation import Evaluation
from speakgr.files import read_jsonl, write_json, write_jsonl, write_text
from speakgr.indexing import Index, build_index, load_index
from speakgr.inputs import Inputs, read_inputs
from speakgr.measure.machine import describe_hardware, watch_memory
from speakgr.measure.rankers import rank_bm25, rank_dense
from speakgr.measure.retrieval import trec_qrels
from speakgr.methods import Context, Method
from speakgr.methods.variants import Variant, resolve_variants
from speakgr.report import write_report
from speakgr.results import BASELINES, Row, write_results
from speakgr.retriever import load_retriever, save_retriever
from speakgr.reuse import claim
from speakgr.snapshots import take_snapshot
from speakgr.training import TrainingState, start_training, train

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
    with runs.locked(folder):
        hardware = describe_hardware(inputs.teacher.device)
        claim(folder, config, variants, inputs.checksums(), hardware)
        unfinished = [variant for variant in variants if not _is_measured(folder / variant.name)]
        model_bytes = sum(weight.nbytes for weight in inputs.teacher.parameters())
        runs.check_disk(folder, model_bytes, len(unfinished))

        index = _index(inputs, folder)
        pseudo_queries = _pseudo_queries(inputs, folder) if unfinished else []
        for name in BASELINES:
            if not _is_measured(folder / name):
                _measure_baseline(inputs, index, folder / name)
        rows = _publish(folder)  # and again after each method, in case a later one stops
        for variant in unfinished:
            if not (folder / variant.name / runs.MODEL_FOLDER).exists():
                _train(inputs, index, pseudo_queries, variant, folder / variant.name)
            _measure_method(inputs, index, folder / variant.name)
            rows = _publish(folder)
    return rows


def _publish(folder: Path) -> list[Row]:
    rows = write_results(folder)
    write_report(folder)
    return rows


def _is_measured(folder: Path) -> bool:
    return (folder / runs.MEASURES_FILE).exists()


def _index(inputs: Inputs, folder: Path) -> Index:
    corpus, splits = inputs.corpus, inputs.splits
    if not (folder / runs.SIDS_FILE).exists():
        log.info("Giving SIDs to %d documents.", len(corpus.documents))
        documents = ({"id": id_, "text": text} for id_, text in corpus.documents.items())
        write_jsonl(folder / "documents.jsonl", documents)
        queries = ({"id": id_, "text": corpus.queries[id_]} for id_ in splits.test)
        write_jsonl(folder / "test_queries.jsonl", queries)
        write_text(folder / "test_qrels.trec", trec_qrels(corpus.judgments, splits.test))
        write_json(folder / "splits.json", asdict(splits))
        device = str(inputs.teacher.device)
        build_index(folder, corpus.documents, inputs.held_out_texts, inputs.config.sids, device)
    return load_index(folder)


def _pseudo_queries(inputs: Inputs, folder: Path) -> list[Example]:
    config, path = inputs.config, folder / runs.PSEUDO_QUERIES_FILE
    if config.pseudo_queries.file:
        return inputs.given_pseudo_queries
    if not path.exists():
        device = str(inputs.teacher.device)
        made = make_pseudo_queries(inputs.corpus, config.pseudo_queries, config.seed, device)
        write_jsonl(path, ({"document": document, "text": text} for text, document in made))
    return [(record["text"], record["document"]) for _, record in read_jsonl(path)]


def _measure_baseline(inputs: Inputs, index: Index, folder: Path) -> None:
    log.info("Measuring %s.", folder.name)
    evaluation = Evaluation(inputs, folder)
    if folder.name == "base":
        evaluation.add_language(inputs.teacher)
    elif folder.name == "bm25":
        evaluation.add_ranking(
            rank_bm25([*inputs.corpus.documents.values()], inputs.held_out_texts)
        )
    else:
        evaluation.add_ranking(rank_dense(index.documents, index.queries))
    evaluation.save()


def _language_prompts(inputs: Inputs, config: Config) -> list[list[int]]:
    corpus, settings = inputs.corpus, config.speak
    pool = build_pool(
        inputs.prose.prompts,
        list(corpus.documents.values()),
        [corpus.queries[query] for query in inputs.splits.train],
        settings.pool_size,
        settings.prompt_words,
        config.seed,
    )
    return encode_prompts(inputs.template.tokenizer, pool)


def _train(
    inputs: Inputs, index: Index, pseudo_queries: list[Example], variant: Variant, folder: Path
) -> None:
    """Train from the checkpoint, or from the start, and save the model."""
    shutil.rmtree(folder / runs.RECORDED_FOLDER, ignore_errors=True)  # they were another model's
    gc.collect()  # the last method's model and optimiser must not count against this one
    config, retriever = variant.config, inputs.new_student()
    stages = stage_examples(
        inputs.corpus, inputs.splits, pseudo_queries, config.train.document_words
    )
    batches = plan_batches(stages, inputs.corpus, config.train, config.seed)
    prompts, tokenizer = _language_prompts(inputs, config), retriever.template.tokenizer
    context = Context(config, retriever.model, inputs.teacher, tokenizer, prompts)
    # A copy, so that the caller's object neither changes nor keeps the student alive.
    state = start_training(deepcopy(variant.method), context)
    checkpoint, history = folder / runs.CHECKPOINT_FILE, folder / runs.HISTORY_FILE
    if checkpoint.exists():
        load_checkpoint(state, checkpoint)
        log.info("Resuming %s after step %d.", variant.name, len(state.history))
    write_jsonl(history, state.history)

    with (
        watch_memory(retriever.model.device) as peak_memory,
        tqdm(desc=variant.name, initial=len(state.history), total=len(batches)) as progress,
        history.open("a", encoding="utf-8", buffering=1) as lines,
    ):

        def after_step(state: TrainingState) -> None:
            step, record = len(state.history), state.history[-1]
            is_power_of_two = step.bit_count() == 1  # most forgetting happens early
            every = config.evaluation.probe_every
            if step % every == 0 or step == len(batches) or (step < every and is_power_of_two):
                record |= inputs.drift_texts["probe"].measure(state.model).figures()
            if step in config.evaluation.snapshots:
                record["snapshot"] = take_snapshot(inputs, retriever, index.sids)
            record["peak_memory_mb"] = round(peak_memory())
            lines.write(json.dumps(record) + "\n")
            if step % config.train.checkpoint_every == 0 and step < len(batches):
                save_checkpoint(state, checkpoint)
            losses = {name: value for name, value in record.items() if name.endswith("_loss")}
            progress.set_postfix(losses, refresh=False)
            progress.update()

        train(state, retriever, index.sids, batches, config.train, after_step)
    save_retriever(retriever, folder / runs.MODEL_FOLDER)


def _measure_method(inputs: Inputs, index: Index, folder: Path) -> None:
    """Every figure comes from the saved model, as a user would load it."""
    log.info("Measuring %s.", folder.name)
    (folder / runs.CHECKPOINT_FILE).unlink(missing_ok=True)
    device, bfloat16 = inputs.teacher.device, inputs.config.model.bfloat16
    retriever = load_retriever(folder / runs.MODEL_FOLDER, device, bfloat16=bfloat16)
    evaluation = Evaluation(inputs, folder)
    evaluation.add_search(retriever, index)
    evaluation.add_language(retriever.model)
    history = [record for _, record in read_jsonl(folder / runs.HISTORY_FILE)]
    evaluation.row |= {
        "train_seconds": sum(record["seconds"] for record in history),
        "peak_memory_mb": max(record["peak_memory_mb"] for record in history),
        "steps": len(history),
    }
    evaluation.save()
