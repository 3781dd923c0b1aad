"""Add the speak loss, its controller and a drift monitor to a stock `transformers.Trainer`.

Both callbacks add their metrics to `trainer.state.log_history`.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from speakgr.config import Config, checking_settings
from speakgr.controller import Controller
from speakgr.data.prompts import Prompt, encode_prompts
from speakgr.errors import UserError
from speakgr.foreign import grown_vocabulary, load_whole, may_have_new_tokens, read_drift_text
from speakgr.measure.whole import WholeModel
from speakgr.methods import Context, SpeakGR, Step
from speakgr.model import SidModel, drift_text, load_original
from speakgr.model.drift import Measured
from speakgr.model.vocabulary import Vocabulary
from speakgr.settings import SpeakSettings

POOL_SETTINGS = ("pool_size", "prompt_words", "passage_every")  # they build a run's own prompts
log = logging.getLogger(__name__)


@contextmanager
def _without_dropout(model: Any) -> Iterator[None]:
    """Put the model in evaluation mode, and then restore each module's own mode."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def _tokenizer_length(given: dict[str, Any]) -> int | None:
    """Return the length of the Trainer's tokenizer, if it has one, perhaps inside a processor."""
    processor = given["processing_class"]
    tokenizer = getattr(processor, "tokenizer", processor)
    return len(tokenizer) if hasattr(tokenizer, "get_vocab") else None


def _prepare_teacher(
    teacher: Measured, args: TrainingArguments, given: dict[str, Any]
) -> Vocabulary:
    """Give the teacher the Trainer's device and precision, and return the student's vocabulary."""
    if args.deepspeed or args.fsdp:
        raise UserError("These callbacks need whole weights. Train without DeepSpeed or FSDP.")
    model = given["model"]
    teacher.lm.to(model.device)
    teacher.autocast = args.bf16
    return grown_vocabulary(model, teacher, _tokenizer_length(given))


def _refuse_settings_of_runs(settings: dict[str, Any]) -> None:
    """Refuse the `speak` settings that draw on a corpus or on prose, which a callback lacks."""
    if settings.get("text") == "fixed":
        raise UserError(
            'SpeakCallback has no prose for text="fixed". Leave `text` out, and the model samples '
            "its own replies to the instructions."
        )
    for name in POOL_SETTINGS:
        if settings.get(name):
            raise UserError(
                f"SpeakCallback takes its prompts from `instructions`, so {name} has no effect. "
                "Leave it out, and put the prompts that you want, with any passages, in that list."
            )


def _without_peft_wrapper(model: Any) -> Any:
    """Return the transformers model, with any adapter's layers in it, for the speak loss to run."""
    if not hasattr(model, "get_base_model"):
        return model
    config = model.active_peft_config
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise UserError(
            "The speak loss runs the model without peft's wrapper, so it cannot see virtual tokens "
            "(prompt or prefix tuning) or an activated LoRA. Train a plain LoRA or the whole "
            "model, or use only DriftCallback."
        )
    return model.get_base_model()


class SpeakCallback(TrainerCallback):
    """This callback adds the gradient of λ · L_speak once to each optimiser step.

    `original` names the model before fine-tuning, and the student answers `instructions` in turn.
    `weight` is λ, or a controller that sets it. `settings` are those of the `speak` section,
    except those that need a run's corpus or prose.
    """

    def __init__(
        self,
        original: str | Path,
        instructions: Sequence[str],
        weight: float | Controller = 1.0,
        **settings: Any,
    ) -> None:
        if (
            isinstance(instructions, str)
            or not instructions
            or not all(map(str.strip, instructions))
        ):
            raise UserError("instructions must be a list of texts, none of them empty.")
        with checking_settings("speak."):
            self.settings = SpeakSettings.model_validate(settings | {"weight": 1.0})
        _refuse_settings_of_runs(settings)
        self.teacher, self.tokenizer = load_original(str(original))
        self.prompts = encode_prompts(
            self.tokenizer, [Prompt(text, chat=True) for text in instructions]
        )
        self.given_weight = weight

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any
    ) -> None:
        """Wrap the Trainer's model as the student, and restore the controller when resuming."""
        if args.fp16:  # whose gradients are scaled, and ours would not be
            raise UserError("The speak loss does not work with fp16. Train with bf16, or float32.")
        model = given["model"]
        vocabulary = _prepare_teacher(self.teacher, args, given)
        lm = _without_peft_wrapper(model)
        with _without_dropout(lm):
            self.student = SidModel(lm, vocabulary, bfloat16=args.bf16)
        config = Config(speak=self.settings, seed=args.seed)
        self.method = SpeakGR()
        self.method.prepare(
            Context(config, self.student, self.teacher, self.tokenizer, self.prompts)
        )
        self.weight = copy(self.given_weight)
        for record in state.log_history:  # a resumed Trainer brings them back
            if isinstance(self.weight, Controller) and "speak_loss" in record:
                self.weight.update(record["speak_loss"])

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any
    ) -> None:
        """Backpropagate λ · L_speak, update the controller, and log both values.

        This runs once for each optimiser step, however many micro-batches that has.
        """
        weight = self.weight.weight if isinstance(self.weight, Controller) else self.weight
        step = Step(state.global_step, state.max_steps, stage="")
        with _without_dropout(self.student):
            for term in self.method.loss(self.student, step):
                (weight * term).backward()
        if isinstance(self.weight, Controller):
            self.weight.update(self.method.kl)
        record = {"step": state.global_step + 1, "speak_loss": self.method.kl, "lambda": weight}
        state.log_history.append(record)


class DriftCallback(TrainerCallback):
    """This callback measures drift every `every` steps and at the last step.

    It uses four blocks of the file `text`. `original` names the model before fine-tuning.
    """

    def __init__(
        self, original: str | Path, text: str | Path | None = None, every: int = 20
    ) -> None:
        if every < 1:
            raise UserError(f"every is {every}. Give a number of steps, 1 or more.")
        prose = read_drift_text(text)
        self.teacher, tokenizer = load_whole(original)
        self.text = drift_text(self.teacher, tokenizer, *prose, blocks=4, block_tokens=128)
        self.every = every

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any
    ) -> None:
        """Wrap the Trainer's model, so that its drift can be measured."""
        vocabulary = _prepare_teacher(self.teacher, args, given)
        self.student = WholeModel(given["model"], vocabulary, args.bf16)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any
    ) -> None:
        """Measure and log the drift, if this step is due."""
        if state.global_step % self.every == 0 or state.global_step == state.max_steps:
            with _without_dropout(self.student.lm):
                metrics: dict[str, Any] = self.text.measure(self.student).figures()
            if not _tokenizer_length(given) and may_have_new_tokens(self.student.lm, self.teacher):
                log.warning("sid_mass is unknown. Give the Trainer a processing_class.")
                metrics["sid_mass"] = None
            state.log_history.append({"step": state.global_step, **metrics})
