"""The one training loop. It knows no method by name."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from speakgr.config import TrainSettings
from speakgr.data.stages import Batch
from speakgr.errors import UserError
from speakgr.losses import retrieval_loss
from speakgr.methods import Context, Method, Step
from speakgr.model import SidModel
from speakgr.retriever import Retriever
from speakgr.vocabulary import token_tables

Record = dict[str, Any]  # a line of history.jsonl


@dataclass
class TrainingState:
    """Everything that a checkpoint holds. The next step is `len(history)`."""

    model: SidModel
    optimiser: torch.optim.Optimizer
    method: Method
    history: list[Record] = field(default_factory=list)


def start_training(method: Method, context: Context) -> TrainingState:
    torch.manual_seed(context.config.seed)  # for a method that draws from the global generator
    groups = method.prepare(context)
    trainable = [weight for weight in context.student.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(
        groups or trainable, lr=context.config.train.lr, weight_decay=0.0, fused=True
    )
    context.student.requires_grad_(False)  # a weight in no group needs no gradient
    for group in optimiser.param_groups:
        group["peak_lr"] = group["lr"]
        for weight in group["params"]:
            weight.requires_grad_()
    return TrainingState(context.student, optimiser, method)


def schedule(step: Step, settings: TrainSettings) -> float:
    """The share of the peak rate: a linear warm-up, a plateau, and a linear decay."""
    warm_up = (step.index + 1) / max(settings.warmup_steps, 1)
    decay = (step.total - step.index) / max(settings.decay_share * step.total, 1)
    return min(warm_up, 1.0, decay)


def retrieval_losses(
    model: nn.Module, retriever: Retriever, queries: Sequence[str], sids: Tensor, size: int
) -> Iterator[Tensor]:
    """One term for each micro-batch of `size`; they add up to the batch's token-mean loss."""
    for start in range(0, len(queries), size):
        codes = sids[start : start + size]
        logits = model(retriever.teacher_force(queries[start : start + size], codes), "retrieve")
        yield retrieval_loss(logits, codes.to(logits.device)) / sids.numel()


def train(
    state: TrainingState,
    retriever: Retriever,
    sids: Tensor,
    batches: Sequence[Batch],
    settings: TrainSettings,
    after_step: Callable[[TrainingState], None] = lambda state: None,
) -> None:
    """Take the steps that `state` has not taken yet. sids: (documents, levels).

    `after_step` may measure, add to the latest record, and save; its time is not counted.
    """
    accelerator = Accelerator(device_placement=False, mixed_precision="no")
    model, optimiser = accelerator.prepare(state.model, state.optimiser)

    def backward(terms: Tensor | Iterable[Tensor]) -> float:
        total = 0.0
        for term in [terms] if isinstance(terms, Tensor) else terms:
            accelerator.backward(term)
            total += term.item()
        return total

    for index in range(len(state.history), len(batches)):
        started = time.perf_counter()
        batch = batches[index]
        step = Step(index, len(batches), batch.stage)
        for group in optimiser.param_groups:
            group["lr"] = group["peak_lr"] * schedule(step, settings)

        targets, size = sids[batch.documents], settings.micro_batch_size
        retrieval = backward(retrieval_losses(model, retriever, batch.queries, targets, size))
        loss = retrieval + backward(state.method.loss(model, step))
        norm = float(accelerator.clip_grad_norm_(model.parameters(), settings.max_grad_norm))
        if not math.isfinite(loss + norm):
            raise UserError(_overflow_message(state.model, step, loss, norm))
        _update(state.model, optimiser, settings.sid_lr_scale)

        record = {
            "step": index + 1,
            "stage": batch.stage,
            "lr": optimiser.param_groups[0]["lr"],
            "loss": loss,
            "retrieval_loss": retrieval,
            "grad_norm": norm,
        }
        record |= state.method.after_update(state.model, step)
        state.history.append(record | {"seconds": time.perf_counter() - started})
        after_step(state)

    state.method.finish(state.model)
    state.model.zero_grad()


@torch.no_grad()
def _update(model: SidModel, optimiser: torch.optim.Optimizer, sid_lr_scale: float) -> None:
    """AdamW's step is linear in the rate, so stretching it gives the SID rows their own rate."""
    rows = [table[model.vocabulary.sid_rows] for table in token_tables(model.lm)]
    before = [row.clone() for row in rows]
    optimiser.step()
    for row, old in zip(rows, before, strict=True):
        row.add_(row - old, alpha=sid_lr_scale - 1)
    optimiser.zero_grad(set_to_none=False)  # keep the buffers: allocating them anew is slow


def _overflow_message(model: SidModel, step: Step, loss: float, norm: float) -> str:
    dtype = "bfloat16" if model.autocast else str(model.lm.dtype).removeprefix("torch.")
    remedy = "Lower train.lr" if dtype == "float32" else "Train in float32, or lower train.lr"
    return (
        f"At step {step.index + 1} the loss is {loss} and the gradient's norm {norm}, in {dtype}. "
        f"That step was not applied, and the last checkpoint is kept. {remedy}."
    )
