"""Do our training steps with TRL's two trainers, for comparison."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from torch import Tensor

from speakgr.config import Config
from speakgr.model import Retriever
from speakgr.utils.templates import TokenIds
from speakgr_bench.stock import SAMPLING, retrieval_examples


class Trl:
    """Run the `training_step` of TRL's SFT and distillation trainers on one model.

    Gradient checkpointing is off, since it would only slow them. Their losses are over the whole
    vocabulary, and the distillation loss uses the sampling temperature.
    """

    def __init__(self, retriever: Retriever, config: Config, scratch: str) -> None:
        from datasets import Dataset
        from huggingface_hub import constants
        from trl import DistillationConfig, DistillationTrainer, SFTConfig, SFTTrainer

        constants.HF_HUB_DISABLE_TELEMETRY = True  # or each trainer would report itself
        self.retriever = retriever
        lm = retriever.model.lm
        lm.set_attn_implementation("sdpa")  # transformers' default
        teacher = deepcopy(lm).requires_grad_(False)  # TRL refuses one with fewer tokens
        tokenizer = deepcopy(retriever.template.tokenizer)
        common: dict[str, Any] = {
            "output_dir": scratch,
            "report_to": "none",
            "gradient_checkpointing": False,
            "bf16": retriever.model.autocast,
            "use_cpu": lm.device.type == "cpu",
        }
        nothing = Dataset.from_list([{"input_ids": [0], "labels": [0], "prompt": "a"}])
        given: dict[str, Any] = {"train_dataset": nothing, "processing_class": tokenizer}
        self.tuners = {}
        skip = {"skip_prepare_dataset": True}
        for flat in (False, True):
            tuning = SFTConfig(padding_free=flat, max_length=None, dataset_kwargs=skip, **common)
            self.tuners[flat] = SFTTrainer(lm, tuning, **given)
        settings = DistillationConfig(
            beta=0.0,
            max_completion_length=config.speak.max_tokens,
            per_device_train_batch_size=config.speak.prompts,
            **config.speak.model_dump(include=SAMPLING),
            **common,
        )
        self.distiller = DistillationTrainer(lm, teacher, settings, **given)
        self.lm = self.distiller.accelerator.prepare_model(lm)

    def tune(self, queries: Sequence[str], sids: Tensor, flat: bool) -> float:
        """Backpropagate the retrieval loss, and return it. `flat` puts the batch in one row."""
        rows = []
        for example in retrieval_examples(self.retriever, queries, sids):
            labels = [-100] * len(example.prompt) + example.sample  # the prompt has no loss
            rows.append({"input_ids": example.prompt + example.sample, "labels": labels})
        trainer = self.tuners[flat]
        return self._backward(trainer, trainer.data_collator(rows))

    def distil(self, prompts: list[TokenIds]) -> None:
        """Sample from the prompts, and backpropagate TRL's distillation loss on the samples."""
        texts = self.retriever.template.tokenizer.batch_decode(prompts)
        self._backward(self.distiller, [{"prompt": text} for text in texts])

    def _backward(self, trainer: Any, batch: Any) -> float:
        """Backpropagate a trainer's loss on one batch, and return the loss."""
        trainer.current_gradient_accumulation_steps = 1
        return float(trainer.training_step(self.lm, batch, None))
