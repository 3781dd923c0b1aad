"""The training loop of every method. It knows no method by name."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn

from speakgr.errors import UserError, cause_of
from speakgr.losses import retrieval_loss
from speakgr.methods import Context, Method, Step
from speakgr.methods.base import Groups
from speakgr.methods.batch import Batch
from speakgr.model import Retriever, SidModel, sharding
from speakgr.model.vocabulary import token_tables
from speakgr.settings import TrainSettings
from speakgr.training.memory import backward_losses
from speakgr.training.state import Record, TrainingState
from speakgr.utils import processes

CPU_MICRO_BATCH = 32
BYTES_PER_EXAMPLE = 1.5e9  # of a card's memory: the `gpu` profile fits 16 at once in 24 GB


def start_training(method: Method, context: Context) -> TrainingState:
    torch.manual_seed(context.config.seed)  # for a method that draws from the global generator
    model = context.student
    settings = context.config.train
    if method.keeps_rate_constant and settings.constant_lr:
        settings = settings.model_copy(update={"lr": settings.constant_lr})
    groups = method.prepare(context) or [
        {"params": [weight for weight in model.parameters() if weight.requires_grad]}
    ]
    groups = [group | {"params": _listed(group["params"])} for group in groups]
    if settings.compile:
        _check_compiler(model.device)
        model.compile_layers()
    if settings.gradient_checkpointing:
        model.recompute_layers()
    if is_sharded := settings.fsdp and processes.count() > 1:
        sharded = sharding.shard(model)
        for group in groups:
            group["params"] = [sharded[weight] for weight in group["params"]]
    optimiser = method.make_optimiser(groups) or _optimiser(groups, settings)
    model.requires_grad_(False)  # a weight in no group needs no gradient
    for group in optimiser.param_groups:
        group["peak_lr"] = group["lr"]
        for weight in group["params"]:
            weight.requires_grad_()
    size = settings.micro_batch_size or _first_micro_batch(model.device, is_sharded)
    return TrainingState(model, optimiser, method, is_sharded=is_sharded, micro_batch_size=size)


def _first_micro_batch(device: torch.device, is_sharded: bool) -> int | None:
    """The whole batch, where running out of memory can be survived."""
    if device.type != "cuda":
        return CPU_MICRO_BATCH
    if is_sharded:  # whose processes wait for each other at every layer
        return math.ceil(min(processes.gather(torch.cuda.mem_get_info()[1])) / BYTES_PER_EXAMPLE)
    return None


def _optimiser(groups: Groups, settings: TrainSettings) -> torch.optim.Optimizer:
    if settings.optimiser == "adamw":
        return torch.optim.AdamW(groups, lr=settings.lr, weight_decay=0.0, fused=True)
    # Not torch's, which caps the rate at 1 / √step, and so would never reach ORBIT's peak.
    from transformers.optimization import Adafactor

    # Its step is relative to a weight's size, which would hold an adapter's zeros still.
    groups = [group | {"scale_parameter": "lr" not in group} for group in groups]
    return Adafactor(groups, lr=settings.lr, relative_step=False)


def _check_compiler(device: torch.device) -> None:
    try:
        torch.compile(lambda x: x + 1)(torch.ones(2, device=device))
    except RuntimeError as error:
        cause = cause_of(error)
        raise UserError(f"train.compile: {cause} Install a C++ compiler, or unset it.") from error


def _listed(weights: Tensor | Iterable[Tensor]) -> Iterable[Tensor]:
    return [weights] if isinstance(weights, Tensor) else list(weights)


def schedule(step: Step, settings: TrainSettings, *, decays: bool = True) -> float:
    """The share of the peak rate: a linear warm-up, then a plateau and a linear decay.

    With `cosine_steps`, the decay is a cosine that follows the warm-up at once.
    """
    warm_up = (step.index + 1) / max(settings.warmup_steps, 1)
    if not decays:
        return min(warm_up, 1.0)
    if settings.cosine_steps:
        progress = max(step.index + 1 - settings.warmup_steps, 0) / settings.cosine_steps
        decay = (1 + math.cos(math.pi * min(progress, 1))) / 2
    else:
        decay = min((step.total - step.index) / max(settings.decay_share * step.total, 1), 1.0)
    floor = min(settings.min_lr / settings.lr, 1.0)
    return min(warm_up, floor + (1 - floor) * decay)


def retrieval_losses(
    retriever: Retriever, batch: Batch, sids: Tensor, size: int
) -> Iterator[Tensor]:
    """A term for each micro-batch of `size`; they add up to the batch's token-mean loss.

    sids: (documents, levels).
    """
    for rows, scale in processes.micro_batches(range(len(batch.queries)), size):
        codes = sids[[batch.documents[row] for row in rows]].to(retriever.model.device)
        tokens = retriever.teacher_force([batch.queries[row] for row in rows], codes)
        logits = retriever.model(tokens, "retrieve")
        if batch.weights is None:
            yield scale * retrieval_loss(logits, codes) / (len(batch.queries) * sids.shape[1])
        else:
            losses = torch.vmap(retrieval_loss)(logits[:, None], codes[:, None])
            weights = losses.new_tensor([batch.weights[row] for row in rows])
            yield scale * losses @ weights / (sum(batch.weights) * sids.shape[1])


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
    for index in range(len(state.history), len(batches)):
        started = time.perf_counter()
        batch = batches[index]
        step = Step(index, len(batches), batch.stage)
        batch = state.method.edit_batch(batch, step)
        record = take_step(state, retriever, batch, sids, step, settings)
        state.history.append(record | {"seconds": time.perf_counter() - started})
        if index + 1 == len(batches):  # so that the last probe sees the model that is saved
            state.method.finish(state.model)
        after_step(state)
    state.model.zero_grad()


def take_step(
    state: TrainingState,
    retriever: Retriever,
    batch: Batch,
    sids: Tensor,
    step: Step,
    settings: TrainSettings,
) -> Record:
    """Take one update on L = L_ret + the method's loss, which for SpeakGR is λ · L_speak."""
    model = state.model
    optimiser = state.optimiser
    share = schedule(step, settings, decays=not state.method.keeps_rate_constant)
    for group in optimiser.param_groups:
        group["lr"] = group["peak_lr"] * share
    retrieval, added = backward_losses(
        state,
        examples=len(batch.queries),
        retrieval=lambda size: retrieval_losses(retriever, batch, sids, size),
        added=lambda: state.method.loss(model, step),
    )
    loss = retrieval + added
    if not state.is_sharded:  # FSDP has averaged them already
        processes.average_gradients(state.weights)
    state.method.before_update(model, step)
    norm = nn.utils.clip_grad_norm_(model.parameters(), settings.max_grad_norm)
    grad_norm = float(sharding.whole(norm))
    if not math.isfinite(loss + grad_norm):
        raise UserError(_overflow_message(model, step, loss, grad_norm))
    _update(model, optimiser, settings.sid_lr_scale)
    record = {
        "step": step.index + 1,
        "stage": step.stage,
        "lr": optimiser.param_groups[0]["lr"],
        "loss": loss,
        "retrieval_loss": retrieval,
        "grad_norm": grad_norm,
    }
    return record | state.method.after_update(model, step)


@torch.no_grad()
def _update(model: SidModel, optimiser: torch.optim.Optimizer, sid_lr_scale: float) -> None:
    """A step is linear in the rate, so stretching it gives the SID rows a rate of their own."""
    rows = [sharding.own_rows(table, model.vocabulary.sid_rows) for table in token_tables(model.lm)]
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
