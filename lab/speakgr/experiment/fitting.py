"""Train one method into its folder, with its history, probes and checkpoints."""

import logging
import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from statistics import fmean

from torch import Tensor
from tqdm import tqdm

from speakgr.config import Config
from speakgr.data.writing import append_jsonl, write_jsonl
from speakgr.experiment.inputs import Inputs
from speakgr.experiment.snapshots import take_snapshot
from speakgr.experiment.stopping import holding_signals
from speakgr.experiment.tracking import tracked
from speakgr.experiment.variants import Variant
from speakgr.measure.distance import distances
from speakgr.measure.machine import watch_memory
from speakgr.methods.batch import Batch
from speakgr.model import Retriever
from speakgr.model.sharding import gathered
from speakgr.runs.checkpoints import load_checkpoint, save_checkpoint
from speakgr.runs.conversing import with_switch
from speakgr.runs.folder import CHECKPOINT_FILE, HISTORY_FILE, MODEL_FOLDER, RunFolder
from speakgr.runs.models import open_model
from speakgr.runs.saving import save_retriever
from speakgr.runs.search import Search
from speakgr.training.loop import Record, TrainingState, start_training, train
from speakgr.utils import processes

PAPERS_PROBE = 25  # the step at which the paper reports the collapse
LAST_STEPS = 50  # enough that their mean loss says more of the model than of the batches
log = logging.getLogger(__name__)


def fit(
    inputs: Inputs,
    new_student: Callable[[Config, Tensor], Retriever],
    trained_passages: int,
    search: Search,
    batches: Sequence[Batch],
    variant: Variant,
    folder: Path,
    peer: str | None,
) -> None:
    """Train from the checkpoint, or from the start, and save the model.

    The student that `new_student` returns has been trained on the first `trained_passages`. `peer`
    names a finished SFT. If it is given, its model and history are taken over, and only the
    method's `finish` hook is left to run.
    """
    config = variant.config
    sids = search.sids
    if peer:
        start = open_model(folder.with_name(peer), config)
        trained_passages = len(sids)
    else:
        start = new_student(config, sids)
    retriever = inputs.task.adapt(start, sids)
    if variant.method.converses:
        # Finding the direction is slow, and a model that has its search token needs none.
        direction = None if retriever.model.vocabulary.switch else inputs.shift_direction
        retriever = with_switch(retriever, config.chat.search_shift, direction)
    context = inputs.context(config, retriever, sids, trained_passages)
    # A copy, so that the caller's object neither changes nor keeps the student alive.
    state = start_training(deepcopy(variant.method), context)
    checkpoint = folder / CHECKPOINT_FILE
    history = folder / HISTORY_FILE
    if peer:
        state.history = RunFolder(folder.parent).history(peer)
    elif checkpoint.exists():
        load_checkpoint(state, checkpoint)
        log.info("Resuming %s after step %d.", variant.name, len(state.history))

    steps = len(batches)
    done = len(state.history)
    if config.train.warmup_steps > steps:
        log.warning(
            "%s has %d steps, and a warm-up of %d, so it never reaches its learning rate. "
            "Lower train.warmup_steps.",
            variant.name,
            steps,
            config.train.warmup_steps,
        )
    if done >= steps:  # a checkpoint too has enough steps, if documents were removed since
        state.method.finish(state.model)
        state.history[-1].pop("snapshot", None)  # the last snapshot must be of this model
        state.history[-1] |= _probe(inputs, retriever, search, done, done)
    processes.on_first(write_jsonl, history, state.history)
    with (
        holding_signals(folder) as stop_if_asked,
        watch_memory(retriever.model.device) as peak_memory,
        tqdm(
            desc=variant.name, initial=done, total=steps, disable=processes.rank() > 0
        ) as progress,
        tracked(config.train.tracker, folder, config.model_dump(), state.history) as track,
    ):

        def after_step(state: TrainingState) -> None:
            """Probe and log the step, and save a checkpoint if one is due."""
            step = len(state.history)
            record = state.history[-1]
            record |= _probe(inputs, retriever, search, step, steps)
            record["peak_memory_mb"] = round(max(processes.gather(peak_memory())))
            processes.on_first(append_jsonl, history, record)
            track(record)
            if step < steps:  # after the last, the model itself is saved
                stop_if_asked(partial(save_checkpoint, state, checkpoint))
                if step % config.train.checkpoint_every == 0:
                    save_checkpoint(state, checkpoint)
            losses = {name: value for name, value in record.items() if name.endswith("_loss")}
            progress.set_postfix(losses, refresh=False)
            progress.update()

        train(state, retriever, sids, batches, config.train, after_step)
        _warn_if_never_merged(variant.name, state.history)
        _warn_if_at_chance(variant.name, state.history, inputs.config.sids.codes)
        save_retriever(retriever, folder / MODEL_FOLDER)


def _warn_if_never_merged(name: str, history: list[Record]) -> None:
    """Warn if a method that merges at some distance from the base model never got that far."""
    checked = [record for record in history if {"distance", "merged"} <= record.keys()]
    if checked and not any(record["merged"] for record in checked):
        log.warning(
            "%s never merged, so it is plain fine-tuning. Set orbit.tau below %.3g, its distance.",
            name,
            checked[-1]["distance"],
        )


def _warn_if_at_chance(name: str, history: list[Record], codes: int) -> None:
    """Warn if the retrieval loss ended at ln(codes), which is the loss of a blind guess."""
    if len(history) < LAST_STEPS:
        return
    loss = fmean(record["retrieval_loss"] for record in history[-LAST_STEPS:])
    if math.isclose(loss, math.log(codes), rel_tol=0.05):
        log.warning(
            "%s has not learnt to retrieve: its loss ended at %.2f, and a blind guess has %.2f. "
            "Its learning rate is too high or too low, so try another train.lr.",
            name,
            loss,
            math.log(codes),
        )


def _probe(inputs: Inputs, retriever: Retriever, search: Search, step: int, steps: int) -> Record:
    """Return the drift probe and the snapshot for a step's record, if the step has them."""
    settings = inputs.config.evaluation
    # Most forgetting happens early, so the powers of two are probed as well.
    is_early = step < settings.probe_every and (step.bit_count() == 1 or step == PAPERS_PROBE)
    is_probed = is_early or step % settings.probe_every == 0 or step == steps
    if not is_probed and step not in settings.snapshots:
        return {}
    with gathered(retriever.model):
        drift = inputs.drift_texts["probe"].measure(retriever.model).figures()
        record: Record = {}
        if is_probed:
            record |= drift | distances(retriever.model, inputs.teacher)
        if step in settings.snapshots:
            record["snapshot"] = drift | take_snapshot(inputs, retriever, search)
    return record
