"""Train each variant for `speakgr correct`, and measure it with its correction switched on."""

import logging
import math
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from tqdm import tqdm

from speakgr.benchmarking import score_models
from speakgr.config import Config, load_config, with_overrides
from speakgr.correcting import tuition
from speakgr.correcting.marks import changes, first_lines, mark, marks_by_part
from speakgr.correction import load_correction
from speakgr.data.checksums import checksum
from speakgr.data.pairs import Pair, read_pairs, with_unseen
from speakgr.data.prose import load_prose
from speakgr.data.readers.benchmarks import read_benchmarks
from speakgr.data.tokens import encode_within
from speakgr.data.writing import write_jsonl
from speakgr.errors import UserError, intact
from speakgr.experiment.reuse import as_made_before, begin_training, claim
from speakgr.experiment.stopping import holding_signals
from speakgr.experiment.variants import Variant, assigned, distinct
from speakgr.measure import launching
from speakgr.measure.answers import says
from speakgr.measure.benchmarks import check_lengths, replies
from speakgr.measure.intervals import mean_interval
from speakgr.methods import Method
from speakgr.model import Retriever, Rollout, SidModel, adapter
from speakgr.model.drift import DriftText, cut_blocks
from speakgr.runs import upgrade
from speakgr.runs.checkpoints import load_checkpoint, save_checkpoint
from speakgr.runs.folder import (
    ADAPTER_FOLDER,
    AGAIN,
    CHANGES_FILE,
    CHECKPOINT_FILE,
    CORRECTIONS_FILE,
    HISTORY_FILE,
    MEASURES_FILE,
    RunFolder,
    is_read_only,
    kind_of,
    locked,
)
from speakgr.runs.models import model_checksums, open_original
from speakgr.runs.version import VERSION
from speakgr.utils.files import JsonObject, replacing
from speakgr.utils.templates import Template

KINDS = ("crn", "lora")  # each is also the name of its own config section
TRAINED = (ADAPTER_FOLDER, MEASURES_FILE)  # either shows that training is over
REPLY_TOKENS = 32  # a base model may leave a line and repeat the question before it answers
PREAMBLE_TOKENS = 8  # left free before a longer answer
log = logging.getLogger(__name__)


class Exam:
    """An exam holds the base model, the questions for every model, and the text for drift."""

    def __init__(self, pairs: list[Pair], config: Config) -> None:
        prose = load_prose(config.language_text, config.language, config.data.encoding)
        self.pairs = pairs
        self.base, tokenizer = open_original(config)
        self.template = tuition.question_template(tokenizer, config)
        limit = self.base.context_tokens
        self.rooms = [_room(pair, self.template, limit) for pair in pairs]
        size = min(config.evaluation.block_tokens, limit - 1)
        blocks = cut_blocks(tokenizer, prose.test, config.evaluation.blocks, size, "The drift text")
        self.text = DriftText(self.base, blocks)


def correct(
    config: Config,
    out: str | Path,
    methods: Sequence[str] = ("crn",),
    benchmarks: Sequence[str | Path] = (),
    items: int = 200,
    *,
    everything: bool = False,
) -> JsonObject:
    """Train and measure each of `methods`, and return what `corrections.json` holds.

    `data.source` names the questions and answers. Work that is already stored in `out` is reused.
    """
    launching.require_one("speakgr correct")
    _refuse_train_settings(config)
    run = RunFolder(out)
    config = as_made_before(with_overrides(config, {"task": "correction"}), run.folder)
    variants = distinct([_variant(name, config) for name in methods])
    chosen = read_benchmarks(benchmarks, items, config.data.split_seed, config.data.encoding)
    pairs = read_pairs(config.data.source, config.data.encoding)
    exam = Exam(with_unseen(pairs), config)
    layers = len(exam.base.layers)
    for variant in variants:
        settings = variant.config.correct
        if max([settings.inject_at or 0, *settings.also_reads]) > layers:
            raise UserError(
                f"methods: {variant.name} names a layer that the model lacks. Choose from 1 to "
                f"{layers}."
            )
    for benchmark in chosen:
        check_lengths(exam.base, exam.template.tokenizer, benchmark.items)
    checksums = model_checksums(exam.base, exam.template.tokenizer) | {
        "pairs": checksum([[pair.question, pair.answers, pair.part] for pair in pairs]),
        "prose": checksum(exam.text.blocks),
    }
    with nullcontext() if is_read_only(run.folder) else locked(run.folder):
        records = claim(run.folder, config, variants, checksums)
        base_said = _measures(exam, run, "base")["said"]
        for variant in variants:
            if variant.name in records and not run.has(variant.name, ADAPTER_FOLDER):
                begin_training(run, variant.name, records[variant.name])
                _train(exam, run, variant, base_said)
        names = run.methods_with(*TRAINED)
        rows = [_row(exam, run, name, base_said) for name in ["base", *names]]
        score_models(run, names, partial(_load, exam), chosen, everything)
        results = {"template": exam.template.text, "rows": rows}
        run.write_table(CORRECTIONS_FILE, results)
    return results


def _refuse_train_settings(config: Config) -> None:
    """Raise a `UserError` if a `train` setting was changed, since corrections read none."""
    usual = load_config(config.profile, config.model_dump(exclude={"train"})).train
    for name, value in config.train:
        if value != getattr(usual, name):
            raise UserError(
                f"train.{name} has no effect on a correction. Set crn.lr, lora.lr or the settings "
                "under correct; see docs/settings.md."
            )


def _variant(name: str, config: Config) -> Variant:
    """Return the variant that a name such as `crn@rank=4` stands for."""
    if (kind := kind_of(name)) not in KINDS:
        raise UserError(
            f"methods: {name!r} cannot correct. Choose crn or lora, or a variant of one."
        )
    sections = (kind, "correct")
    values = assigned(name, sections)
    own = with_overrides(config, values)
    if kind == "lora" and ("@inject_at=" in name or "@also_reads=" in name):
        raise UserError(f"methods: {name} places a correction, and LoRA has none. Leave that out.")
    return Variant(name, Method(), own, (*sections, "seed") if "seed" in values else sections)


def _room(pair: Pair, template: Template, limit: int) -> int:
    """Return the most tokens that a reply may take.

    It is a multiple of `REPLY_TOKENS` where the context allows, so that replies can be batched.
    """
    whole = f"{pair.question} {pair.answers[0]}"
    encode_within(limit - REPLY_TOKENS, template.encode, whole, pair.place)
    target = tuition.encode_answer(template, pair.question, pair.answers[0])
    room = REPLY_TOKENS * math.ceil((PREAMBLE_TOKENS + len(target.sample)) / REPLY_TOKENS)
    return min(room, limit - len(target.prompt))


def _train(exam: Exam, run: RunFolder, variant: Variant, base_said: list[str]) -> None:
    """Train a variant from its checkpoint, or from the start, and save what it has learnt."""
    folder = run.folder / variant.name
    right: list[Rollout] = []
    wrong = {}
    for pair, said in zip(exam.pairs, base_said, strict=True):
        if pair.part == "trained":
            if not says(said, pair.answers):
                wrong[len(right)] = tuition.encode_as_written(exam.template, pair.question, said)
            right.append(tuition.encode_answer(exam.template, pair.question, pair.answers[0]))
    student = tuition.new_student(exam.base, variant.sections[0], variant.config)
    state = tuition.new_state(student)
    checkpoint = folder / CHECKPOINT_FILE
    if checkpoint.exists():
        load_checkpoint(state, checkpoint)
        log.info("Resuming %s after step %d.", variant.name, len(state.history))
    steps = tuition.teach(student, exam.base, right, wrong, variant.config, state=state)
    with holding_signals(folder) as stop_if_asked:
        for _ in tqdm(steps, variant.name, initial=len(state.history)):
            stop_if_asked(partial(save_checkpoint, state, checkpoint))
        write_jsonl(folder / HISTORY_FILE, state.history)
        trained_part = student.correction or student.adapter
        assert trained_part
        with replacing(folder / ADAPTER_FOLDER) as draft:
            trained_part.save(draft)
        checkpoint.unlink(missing_ok=True)


def _load(exam: Exam, folder: Path) -> Retriever:
    """Load a model as a user would: the base model, plus the saved correction or adapter."""
    model = exam.base if folder.name == "base" else tuition.frozen_copy(exam.base)
    if folder.name.startswith("lora"):
        model.adapter = adapter.load_adapter(model.lm, folder / ADAPTER_FOLDER, gated=False)
    elif folder.name.startswith("crn"):
        model.correction = load_correction(model.lm, folder / ADAPTER_FOLDER)
    return Retriever(model, exam.template)


def _measures(exam: Exam, run: RunFolder, name: str) -> JsonObject:
    """Return a model's drift and cost as `row`, and its reply to each question as `said`."""
    prompts = [exam.template.encode(pair.question) for pair in exam.pairs]
    lines = [pair.lines for pair in exam.pairs]

    def measure() -> JsonObject:
        log.info("Measuring %s.", name)
        model = _load(exam, run.folder / name).model
        drift = exam.text.measure(model)
        steps = [] if name == "base" else run.history(name)
        row = {
            "method": name,
            "version": VERSION,
            "parameters": _parameter_count(model) - _parameter_count(exam.base),
            "train_seconds": sum(step["seconds"] for step in steps) or None,
            **drift.figures(),
            "intervals": {"fkl": mean_interval(drift.block_fkl)},
        }
        stop = [tuition.end_token(exam.template)]
        texts = replies(model, exam.template.tokenizer, prompts, exam.rooms, stop)
        said = [first_lines(text, count) for text, count in zip(texts, lines, strict=True)]
        return {"row": row, "said": said}

    return run.cached(name, MEASURES_FILE, measure, key=[prompts, exam.rooms, lines])


def _parameter_count(model: SidModel) -> int:
    return sum(weight.numel() for weight in model.parameters())


def _row(exam: Exam, run: RunFolder, name: str, base_said: list[str]) -> JsonObject:
    """Return a model's row, and list each answer that it changed in its folder."""
    measures = _measures(exam, run, name)
    with intact(run.folder / name / MEASURES_FILE, AGAIN):
        scores = mark(exam.pairs, measures["said"], base_said)
        if name != "base" and not is_read_only(run.folder):
            write_jsonl(run.folder / name / CHANGES_FILE, changes(scores))
        row = upgrade.row(measures["row"], run) | {"parts": marks_by_part(scores)}
        return row if name == "base" else row | {"version": run.record(name)["version"]}
