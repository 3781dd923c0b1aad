"""`speakgr correct`: train each variant, and measure it with its correction switched on."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from speakgr import runs
from speakgr.benchmarking import score_models
from speakgr.config import Config, load_config, with_overrides
from speakgr.correcting import tuition
from speakgr.correcting.marks import changes, first_lines, marks_by_part
from speakgr.correction import load_correction
from speakgr.data.pairs import Pair, read_pairs, with_unseen
from speakgr.data.prose import load_prose
from speakgr.data.readers.benchmarks import read_benchmarks
from speakgr.errors import UserError, intact
from speakgr.experiment.reuse import as_made_before, claim
from speakgr.experiment.variants import Variant, assigned, distinct
from speakgr.measure.answers import says
from speakgr.measure.benchmarks import check_lengths, replies
from speakgr.measure.intervals import mean_interval
from speakgr.measure.machine import describe_hardware
from speakgr.methods import Method
from speakgr.model import SidModel, adapter
from speakgr.model.drift import DriftText, cut_blocks
from speakgr.runs.models import Speaker, model_checksums, open_original
from speakgr.training.checkpoints import load_checkpoint, save_checkpoint
from speakgr.training.stopping import holding_signals
from speakgr.utils import processes
from speakgr.utils.files import checksum, read_json, replacing, write_json, write_jsonl
from speakgr.utils.templates import Template

KINDS = ("crn", "lora")  # each is also the name of its own config section
REPLY_TOKENS = 32  # a base model may leave a line and repeat the question before it answers
PREAMBLE_TOKENS = 8  # left free before a longer answer
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exam:
    """What every model is asked, and the text on which its drift is measured."""

    pairs: list[Pair]
    rooms: list[int]  # the tokens that a reply to each may take
    base: SidModel
    template: Template
    text: DriftText

    @property
    def long_replies(self) -> list[list[int]]:
        """The row, tokens and lines of each reply that may be more than one short line."""
        sizes = ([row, self.rooms[row], pair.lines] for row, pair in enumerate(self.pairs))
        return [size for size in sizes if size[1:] != [REPLY_TOKENS, 1]]


def correct(
    config: Config,
    out: str | Path,
    methods: Sequence[str] = ("crn",),
    benchmarks: Sequence[str | Path] = (),
    items: int = 200,
    *,
    everything: bool = False,
) -> dict[str, Any]:
    """`data.source` names the pairs. Does what `out` lacks, and returns its `corrections.json`."""
    _refuse_train_settings(config)
    folder = Path(out)
    config = as_made_before(with_overrides(config, {"task": "correction"}), folder)
    variants = distinct([_variant(name, config) for name in methods])
    chosen = read_benchmarks(benchmarks, items, config.data.split_seed)
    pairs = read_pairs(config.data.source)
    exam = _set_exam(with_unseen(pairs), config, variants)
    for benchmark in chosen:
        check_lengths(exam.base, exam.template.tokenizer, benchmark.items)
    checksums = model_checksums(exam.base, exam.template.tokenizer) | {
        "pairs": checksum([[pair.question, pair.answers, pair.part] for pair in pairs]),
        "prose": checksum(exam.text.blocks),
    }
    with runs.locked_unless_read_only(folder):
        claim(folder, config, variants, checksums, describe_hardware(exam.base.device))
        _measure(exam, folder / "base")
        for variant in variants:
            if not _is_trained(folder / variant.name):
                _train(exam, variant, folder / variant.name)
        recorded = runs.read_manifest(folder)["methods"]
        names = [name for name in recorded if _is_trained(folder / name)]
        for name in names:
            _measure(exam, folder / name)
        score_models(folder, names, partial(_load, exam), chosen, everything)
        rows = [_row(exam, folder / name) for name in ["base", *names]]
        results = {"template": exam.template.text, "rows": rows}
        runs.write_table(folder / runs.CORRECTIONS_FILE, results)
    return results


def _refuse_train_settings(config: Config) -> None:
    usual = load_config(config.profile, config.model_dump(exclude={"train"})).train
    for name, value in config.train:
        if value != getattr(usual, name):
            raise UserError(
                f"train.{name} has no effect on a correction. Set crn.lr, lora.lr or the settings "
                "under correct; see docs/settings.md."
            )


def _variant(name: str, config: Config) -> Variant:
    if (kind := runs.kind_of(name)) not in KINDS:
        raise UserError(
            f"methods: {name!r} cannot correct. Choose crn or lora, or a variant of one."
        )
    sections = (kind, "correct")
    values = assigned(name, sections)
    own = with_overrides(config, values)
    if kind == "lora" and ("@inject_at=" in name or "@also_reads=" in name):
        raise UserError(f"methods: {name} places a correction, and LoRA has none. Leave that out.")
    return Variant(name, Method(), own, None, (*sections, *{"seed"} & values.keys()))


def _set_exam(pairs: list[Pair], config: Config, variants: list[Variant]) -> Exam:
    if processes.launched() > 1:
        raise UserError("speakgr correct trains in one process. Start it without torchrun.")
    prose = load_prose(config.language_text, config.language)
    base, tokenizer = open_original(config)
    template = tuition.question_template(tokenizer, config)
    rooms = [_room(pair, template, base.context_tokens) for pair in pairs]
    for variant in variants:
        settings = variant.config.correct
        if max([settings.inject_at or 0, *settings.also_reads]) > len(base.layers):
            raise UserError(
                f"methods: {variant.name} names a layer that the model lacks. Choose from 1 to "
                f"{len(base.layers)}."
            )
    size = int(min(config.evaluation.block_tokens, base.context_tokens - 1))
    blocks = cut_blocks(tokenizer, prose.test, config.evaluation.blocks, size, "The drift text")
    return Exam(pairs, rooms, base, template, DriftText(base, blocks))


def _room(pair: Pair, template: Template, limit: float) -> int:
    """The tokens that a reply may take: a multiple of `REPLY_TOKENS`, so that replies batch."""
    taught = tuition.encode_answer(template, pair.question, pair.answers[0])
    if (length := len(taught.prompt) + max(len(taught.sample), REPLY_TOKENS + 1)) > limit:
        raise UserError(f"{pair.place} takes {length} tokens; the model reads {limit}. Cut it.")
    room = REPLY_TOKENS * math.ceil((PREAMBLE_TOKENS + len(taught.sample)) / REPLY_TOKENS)
    return int(min(room, limit - len(taught.prompt)))


def _is_trained(folder: Path) -> bool:
    return (folder / adapter.FOLDER).exists() or (folder / runs.MEASURES_FILE).exists()


def _train(exam: Exam, variant: Variant, folder: Path) -> None:
    """From the checkpoint, or from the start."""
    (folder / runs.BENCHMARKS_FILE).unlink(missing_ok=True)  # any scores were another model's
    answered = zip(exam.pairs, _said(folder.with_name("base")), strict=True)
    trained = [(pair, said) for pair, said in answered if pair.part == "trained"]
    right = [
        tuition.encode_answer(exam.template, pair.question, pair.answers[0]) for pair, _ in trained
    ]
    wrong = {
        row: tuition.encode_as_written(exam.template, pair.question, said)
        for row, (pair, said) in enumerate(trained)
        if not says(said, pair.answers)
    }
    student = tuition.new_student(exam.base, variant.sections[0], variant.config)
    state = tuition.new_state(student)
    checkpoint = folder / runs.CHECKPOINT_FILE
    if checkpoint.exists():
        load_checkpoint(state, checkpoint)
        log.info("Resuming %s after step %d.", variant.name, len(state.history))
    steps = tuition.teach(student, exam.base, right, wrong, variant.config, state=state)
    with holding_signals(folder) as stop_if_asked:
        for _ in tqdm(steps, variant.name, initial=len(state.history)):
            stop_if_asked(partial(save_checkpoint, state, checkpoint))
        write_jsonl(folder / runs.HISTORY_FILE, state.history)
        trained_part = student.correction or student.adapter
        assert trained_part
        with replacing(folder / adapter.FOLDER) as draft:  # which marks the training as finished
            trained_part.save(draft)


def _load(exam: Exam, folder: Path) -> Speaker:
    """As a user would: the original, and what was saved apart from it."""
    model = exam.base if folder.name == "base" else tuition.frozen_copy(exam.base)
    if folder.name.startswith("lora"):
        model.adapter = adapter.load_adapter(model.lm, folder / adapter.FOLDER, gated=False)
    elif folder.name.startswith("crn"):
        model.correction = load_correction(model.lm, folder / adapter.FOLDER)
    return model, exam.template.tokenizer


def _measure(exam: Exam, folder: Path) -> None:
    """Store a model's answers, drift and cost, unless it has taken this very exam."""
    path = folder / runs.MEASURES_FILE
    stored = read_json(path, has="said") if path.exists() else {"said": []}
    if len(stored["said"]) == len(exam.pairs) and stored.get("long", []) == exam.long_replies:
        return
    runs.require_writable(folder.parent)
    log.info("Measuring %s.", folder.name)
    model, tokenizer = _load(exam, folder)
    row: dict[str, Any] = {"method": folder.name, "parameters": 0, "train_seconds": None}
    if model is not exam.base:
        (folder / runs.CHECKPOINT_FILE).unlink(missing_ok=True)
        row["parameters"] = _size(model) - _size(exam.base)
        row["train_seconds"] = sum(record["seconds"] for record in runs.read_history(folder))
    drift = exam.text.measure(model)
    row |= drift.figures() | {"intervals": {"fkl": mean_interval(drift.block_fkl)}}
    prompts = [exam.template.encode(pair.question) for pair in exam.pairs]
    texts = replies(model, tokenizer, prompts, exam.rooms, [tuition.end_token(exam.template)])
    said = [first_lines(text, pair.lines) for text, pair in zip(texts, exam.pairs, strict=True)]
    write_json(path, {"row": row, "said": said, "long": exam.long_replies})


def _size(model: SidModel) -> int:
    return sum(weight.numel() for weight in model.parameters())


def _said(folder: Path) -> list[str]:
    return read_json(folder / runs.MEASURES_FILE, has="said")["said"]


def _row(exam: Exam, folder: Path) -> dict[str, Any]:
    """Also lists, in the variant's folder, each answer that changed."""
    path = folder / runs.MEASURES_FILE
    answers = _said(folder), _said(folder.with_name("base"))
    with intact(path, "Delete it, and give the same command to measure again."):
        if folder.name != "base" and not runs.is_read_only(folder.parent):
            write_jsonl(folder / runs.CHANGES_FILE, changes(exam.pairs, *answers))
        return read_json(path)["row"] | {"parts": marks_by_part(exam.pairs, *answers)}
