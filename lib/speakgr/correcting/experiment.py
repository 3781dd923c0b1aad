"""`speakgr correct`: train each variant, and measure it with its correction switched on."""

import logging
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
from speakgr.correcting.marks import changes, first_answer, mark, marks_by_part
from speakgr.correction import load_correction
from speakgr.data.pairs import Pair, read_pairs
from speakgr.data.prose import load_prose
from speakgr.data.readers.benchmarks import read_benchmarks
from speakgr.errors import UserError, intact
from speakgr.experiment.reuse import as_made_before, claim
from speakgr.experiment.variants import Variant, assigned, distinct
from speakgr.measure.benchmarks import check_lengths
from speakgr.measure.intervals import mean_interval
from speakgr.measure.machine import describe_hardware
from speakgr.methods import Method
from speakgr.model import SidModel, adapter
from speakgr.model.answering import continuations
from speakgr.model.drift import DriftText, cut_blocks
from speakgr.runs.models import Speaker, model_checksums, open_original
from speakgr.training.checkpoints import load_checkpoint, save_checkpoint
from speakgr.training.stopping import holding_signals
from speakgr.utils import processes
from speakgr.utils.files import checksum, read_json, replacing, write_json, write_jsonl
from speakgr.utils.templates import Template

KINDS = ("crn", "lora")  # each is also the name of its own config section
REPLY_TOKENS = 32  # a base model may leave a line and repeat the question before it answers
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exam:
    pairs: list[Pair]
    base: SidModel
    template: Template
    text: DriftText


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
    _refuse_train_settings(config, Path(out))
    folder, config = Path(out), with_overrides(config, {"task": "correction"})
    config = as_made_before(config, folder)
    variants = distinct([_variant(name, config) for name in methods])
    chosen = read_benchmarks(benchmarks, items, config.data.split_seed)
    exam = _read_exam(config, variants)
    check_lengths(exam.base, exam.template.tokenizer, [i for one in chosen for i in one.items])
    checksums = model_checksums(exam.base, exam.template.tokenizer) | {
        "pairs": checksum([[pair.question, pair.answers, pair.part] for pair in exam.pairs]),
        "prose": checksum(exam.text.blocks),
    }
    with runs.locked_unless_read_only(folder):
        claim(folder, config, variants, checksums, describe_hardware(exam.base.device))
        if not (folder / "base" / runs.MEASURES_FILE).exists():
            _measure(exam, folder / "base")
        for variant in variants:
            if not ((own := folder / variant.name) / runs.MEASURES_FILE).exists():
                if not (own / adapter.FOLDER).exists():
                    _train(exam, variant, own)
                _measure(exam, own)
        recorded = runs.read_manifest(folder)["methods"]
        names = [name for name in recorded if (folder / name / runs.MEASURES_FILE).exists()]
        score_models(folder, names, partial(_load, exam), chosen, everything)
        rows = [_row(exam, folder / name) for name in ["base", *names]]
        results = {"template": exam.template.text, "rows": rows}
        runs.write_table(folder / runs.CORRECTIONS_FILE, results)
    return results


def _refuse_train_settings(config: Config, folder: Path) -> None:
    """Those that differ from the profile's, unless an earlier release made `folder` with them."""
    accepted = [load_config(config.profile, config.model_dump(exclude={"train"})).train]
    if (folder / runs.MANIFEST_FILE).exists():
        accepted.append(runs.read_config(folder).train)
    for name, value in config.train:
        if all(getattr(settings, name) != value for settings in accepted):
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
    own = with_overrides(config, values := assigned(name, sections))
    if kind == "lora" and ("@inject_at=" in name or "@also_reads=" in name):
        raise UserError(f"methods: {name} places a correction, and LoRA has none. Leave that out.")
    return Variant(name, Method(), own, None, (*sections, *{"seed"} & values.keys()))


def _read_exam(config: Config, variants: list[Variant]) -> Exam:
    if processes.launched() > 1:
        raise UserError("speakgr correct trains in one process. Start it without torchrun.")
    pairs, prose = read_pairs(config.data.source), load_prose(config.language_text, config.language)
    base, tokenizer = open_original(config)
    template, limit = tuition.question_template(tokenizer, config), base.context_tokens
    for pair in pairs:
        encoded = tuition.encode_answer(template, pair.question, pair.answers[0])
        if (length := len(encoded.prompt) + max(len(encoded.sample), REPLY_TOKENS + 1)) > limit:
            raise UserError(f"{pair.place} takes {length} tokens; the model reads {limit}. Cut it.")
    for variant in variants:
        settings = variant.config.correct
        if max([settings.inject_at or 0, *settings.also_reads]) > len(base.layers):
            raise UserError(
                f"methods: {variant.name} names a layer that the model lacks. Choose from 1 to "
                f"{len(base.layers)}."
            )
    size = int(min(config.evaluation.block_tokens, limit - 1))
    blocks = cut_blocks(tokenizer, prose.test, config.evaluation.blocks, size, "The drift text")
    return Exam(pairs, base, template, DriftText(base, blocks))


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
        if not mark([pair], [said])[0]
    }
    student = tuition.new_student(exam.base, variant.sections[0], variant.config)
    state, checkpoint = tuition.new_state(student), folder / runs.CHECKPOINT_FILE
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
    log.info("Measuring %s.", folder.name)
    model, tokenizer = _load(exam, folder)
    cost: dict[str, Any] = {"parameters": 0, "train_seconds": None}
    if model is not exam.base:
        (folder / runs.CHECKPOINT_FILE).unlink(missing_ok=True)
        ours, base = (sum(weight.numel() for weight in m.parameters()) for m in (model, exam.base))
        seconds = sum(record["seconds"] for record in runs.read_history(folder))
        cost = {"parameters": ours - base, "train_seconds": seconds}
    prompts = [exam.template.encode(pair.question) for pair in exam.pairs]
    end = [tuition.end_token(exam.template)]
    said = [*map(first_answer, continuations(model, tokenizer, prompts, REPLY_TOKENS, end))]
    drift = exam.text.measure(model)
    row = {"method": folder.name} | cost | drift.figures()
    row["intervals"] = {"fkl": mean_interval(drift.block_fkl)}
    write_json(folder / runs.MEASURES_FILE, {"row": row, "said": said})


def _said(folder: Path) -> list[str]:
    return read_json(folder / runs.MEASURES_FILE, has="said")["said"]


def _row(exam: Exam, folder: Path) -> dict[str, Any]:
    """Also lists, in the variant's folder, each answer that changed."""
    path, answers = folder / runs.MEASURES_FILE, (_said(folder), _said(folder.with_name("base")))
    with intact(path, "Delete it, and give the same command to measure again."):
        if folder.name != "base" and not runs.is_read_only(folder.parent):
            write_jsonl(folder / runs.CHANGES_FILE, changes(exam.pairs, *answers))
        return read_json(path)["row"] | {"parts": marks_by_part(exam.pairs, *answers)}
