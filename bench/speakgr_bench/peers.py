"""Other people's tools at our work: TRL's two trainers, on one model and with one update a step."""

from collections.abc import Sequence
from copy import deepcopy
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from speakgr.config import Config
from speakgr.model import Retriever

INSTALL = "pip install 'trl>=1.20'"


def has_trl() -> bool:
    return find_spec("trl") is not None


class Trl:
    """Each trainer's own `training_step`, with gradient checkpointing off, since it only slows.

    Their losses are over the whole vocabulary, and distillation takes the sampling temperature.
    """

    def __init__(self, retriever: Retriever, config: Config, scratch: str) -> None:
        from datasets import Dataset
        from huggingface_hub import constants
        from trl import DistillationConfig, DistillationTrainer, SFTConfig, SFTTrainer

        constants.HF_HUB_DISABLE_TELEMETRY = True  # or each trainer would report itself
        self.retriever = retriever
        self.config = config
        lm = retriever.model.lm
        lm.set_attn_implementation("sdpa")  # transformers' default
        teacher = deepcopy(lm).requires_grad_(False)  # TRL refuses one with fewer tokens
        tokenizer = deepcopy(retriever.template.tokenizer)
        common: dict[str, Any] = {
            **{"output_dir": scratch, "report_to": "none", "gradient_checkpointing": False},
            **{"bf16": retriever.model.autocast, "use_cpu": lm.device.type == "cpu"},
        }
        nothing = Dataset.from_list([{"input_ids": [0], "labels": [0], "prompt": "a"}])
        given: dict[str, Any] = {"train_dataset": nothing, "processing_class": tokenizer}
        prepared: dict[str, Any] = {
            "max_length": None,
            "dataset_kwargs": {"skip_prepare_dataset": True},
        }
        self.tuners = {
            flat: SFTTrainer(lm, SFTConfig(padding_free=flat, **prepared, **common), **given)
            for flat in (False, True)
        }
        speak = config.speak
        sampling = speak.model_dump(include={"temperature", "top_k", "top_p"})
        sizes: dict[str, Any] = {
            "max_completion_length": speak.max_tokens,
            "per_device_train_batch_size": speak.prompts,
        }
        settings = DistillationConfig(beta=0.0, **sampling, **sizes, **common)
        self.distiller = DistillationTrainer(lm, teacher, settings, **given)
        self.lm = self.distiller.accelerator.prepare_model(lm)
        self.optimiser = torch.optim.AdamW(
            lm.parameters(), config.train.lr, weight_decay=0, fused=True
        )

    def step(
        self, queries: Sequence[str], sids: Tensor, flat: bool, prompts: Sequence[list[int]] = ()
    ) -> float:
        """`flat` puts the batch in one row, without padding. Returns the retrieval loss."""
        template = self.retriever.template
        vocabulary = self.retriever.model.vocabulary
        rows = []
        for query, sid in zip(queries, sids.tolist(), strict=True):
            prompt = template.encode(query)
            target = vocabulary.sid_ids(sid)
            rows.append({"input_ids": prompt + target, "labels": [-100] * len(prompt) + target})
        loss = self._backward(self.tuners[flat], self.tuners[flat].data_collator(rows))
        if prompts:
            texts = template.tokenizer.batch_decode(prompts)
            self._backward(self.distiller, [{"prompt": text} for text in texts])
        torch.nn.utils.clip_grad_norm_(self.lm.parameters(), self.config.train.max_grad_norm)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss

    def _backward(self, trainer: Any, batch: Any) -> float:
        trainer.current_gradient_accumulation_steps = 1
        trainer.optimizer = self.optimiser
        return float(trainer.training_step(self.lm, batch, None))
