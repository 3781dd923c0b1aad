"""The training loop that every method shares. Start reading at `take_step`."""

import math
import time
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from speakgr.errors import UserError, cause_of
from speakgr.methods import Context, Method, Step
from speakgr.methods.base import Groups
from speakgr.methods.batch import Batch
from speakgr.methods.checks import check_retrieval_loss
from speakgr.model import Retriever, SidModel, sharding
from speakgr.model.vocabulary import token_tables
from speakgr.settings import TrainSettings
from speakgr.training.initialisation import initialise_sids
from speakgr.training.memory import attempts
from speakgr.training.state import Record, TrainingState
from speakgr.utils import processes

CPU_MICRO_BATCH = 32
BYTES_PER_EXAMPLE = 1.5e9  # of GPU memory: the `gpu` profile fits 16 examples in 24 GB


def take_step(
    state: TrainingState,
    retriever: Retriever,
    batch: Batch,
    sids: Tensor,
    step: Step,
    settings: TrainSettings,
) -> Record:
    """Take one optimiser step on L = L_ret + λ · L_speak, and return the step's metrics.

    L_ret is the token mean of `losses.retrieval_loss`, unless the method has its own. The second
    term is the method's `loss`: `SpeakGR.loss` gives λ · L_speak, and plain fine-tuning nothing.
    sids: (passages, levels).
    """
    model = state.model
    method = state.method
    optimiser = state.optimiser
    lr_fraction = schedule(step, settings, decays=not method.keeps_rate_constant)
    for group in optimiser.param_groups:
        group["lr"] = group["peak_lr"] * lr_fraction

    for attempt in attempts(state, len(batch.queries)):  # only one, unless memory runs out
        with attempt:
            terms = retrieval_losses(retriever, batch, sids, attempt.micro_batch_size, method)
            retrieval_loss = attempt.backward(terms)  # L_ret
            added_loss = attempt.backward(method.loss(model, step))  # λ · L_speak
    loss = retrieval_loss + added_loss

    if not state.is_sharded:  # FSDP has averaged them already
        processes.average_gradients(state.weights)
    method.before_update(model, step)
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
        "retrieval_loss": retrieval_loss,
        "grad_norm": grad_norm,
    }
    return record | method.after_update(model, step)


def retrieval_losses(
    retriever: Retriever, batch: Batch, sids: Tensor, micro_batch_size: int, method: Method
) -> Iterator[Tensor]:
    """Yield L_ret, the mean loss of the batch's SID tokens, as one term for each micro-batch.

    By default a token's loss is −log p(code | query, earlier codes). sids: (passages, levels).
    """
    examples = len(batch.queries) if batch.weights is None else sum(batch.weights)
    sid_tokens = examples * sids.shape[1]
    for indices, scale in processes.micro_batches(range(len(batch.queries)), micro_batch_size):
        queries = [batch.queries[index] for index in indices]
        codes = sids[[batch.documents[index] for index in indices]].to(retriever.model.device)
        logits = retriever.model(retriever.teacher_force(queries, codes), "retrieve")
        if batch.weights is None:
            summed_loss = method.retrieval_loss(logits, codes)
        else:
            weights = [batch.weights[index] for index in indices]
            summed_loss = _weighted_sum(method, logits, codes, weights)
        yield scale * summed_loss / sid_tokens


def _weighted_sum(method: Method, logits: Tensor, codes: Tensor, weights: list[float]) -> Tensor:
    """Return the weighted sum of the examples' retrieval losses, each computed on its own.

    logits: (examples, levels, codes per level). codes: (examples, levels).
    """
    examples = zip(logits, codes, strict=True)
    # Each example's logits are copied, since a method may change them in place.
    losses = [method.retrieval_loss(own[None].clone(), sid[None]) for own, sid in examples]
    return torch.stack(losses) @ losses[0].new_tensor(weights)


def train(
    state: TrainingState,
    retriever: Retriever,
    sids: Tensor,
    batches: Sequence[Batch],
    settings: TrainSettings,
    after_step: Callable[[TrainingState], None] = lambda state: None,
) -> None:
    """Take a step on each batch that `state` has not trained on yet. sids: (passages, levels).

    `after_step` may evaluate, add to the latest record, and save. Its time is not counted.
    """
    vocabulary = state.model.vocabulary
    for index in range(len(state.history), len(batches)):
        started = time.perf_counter()
        batch = batches[index]
        step = Step(index, len(batches), batch.stage)
        batch = state.method.edit_batch(batch, step)
        if index == 0:  # only now is everything set that the method's retrieval loss may read
            device = state.model.device
            check_retrieval_loss(state.method, vocabulary.levels, vocabulary.codes, device)
        record = take_step(state, retriever, batch, sids, step, settings)
        state.history.append(record | {"seconds": time.perf_counter() - started})
        if index + 1 == len(batches):  # so that the last `after_step` sees the model that is saved
            state.method.finish(state.model)
        after_step(state)
    state.model.zero_grad()


def start_training(method: Method, context: Context) -> TrainingState:
    """Set up the method, the student and an optimiser, and return the state before any step."""
    torch.manual_seed(context.config.seed)  # for a method that draws from the global generator
    model = context.student
    model.allows_graphs = model.device.type == "cuda"
    settings = context.config.train
    if method.keeps_rate_constant and settings.constant_lr:
        settings = settings.model_copy(update={"lr": settings.constant_lr})
    initialise_sids(method, context)
    groups = _parameter_groups(method.prepare(context), model)
    if settings.compile:
        _check_compiler(model.device)
        model.compile_layers()
    if settings.gradient_checkpointing:
        model.recompute_layers()
    is_sharded = settings.fsdp and processes.count() > 1
    if is_sharded:
        replacements = sharding.shard(model)
        for group in groups:
            group["params"] = [replacements[weight] for weight in group["params"]]
    optimiser = method.make_optimiser(groups) or _default_optimiser(groups, settings)
    model.requires_grad_(False)  # a weight that is in no group needs no gradient
    for group in optimiser.param_groups:
        group["peak_lr"] = group["lr"]
        for weight in group["params"]:
            weight.requires_grad_()
    size = settings.micro_batch_size or _first_micro_batch(model.device, is_sharded)
    return TrainingState(model, optimiser, method, is_sharded=is_sharded, micro_batch_size=size)


def _parameter_groups(chosen: Groups | None, model: SidModel) -> Groups:
    """Return the groups that a method chose, or else all trainable weights, as lists of weights."""
    if not chosen:
        return [{"params": [weight for weight in model.parameters() if weight.requires_grad]}]
    groups = []
    for group in chosen:
        weights = group["params"]
        listed = [weights] if isinstance(weights, Tensor) else list(weights)
        groups.append(group | {"params": listed})
    return groups


def _first_micro_batch(device: torch.device, is_sharded: bool) -> int | None:
    """Return the micro-batch size to begin with, or None for the whole batch.

    A GPU tries the whole batch, since a step can start again if memory runs out. That is not
    possible on a CPU or under FSDP, so those begin with a size that should fit.
    """
    if device.type != "cuda":
        return CPU_MICRO_BATCH
    if is_sharded:
        _, total_bytes = torch.cuda.mem_get_info()
        return math.ceil(min(processes.gather(total_bytes)) / BYTES_PER_EXAMPLE)
    return None


def _default_optimiser(groups: Groups, settings: TrainSettings) -> torch.optim.Optimizer:
    """Return AdamW or Adafactor, as `train.optimiser` says."""
    if settings.optimiser == "adamw":
        return torch.optim.AdamW(groups, lr=settings.lr, weight_decay=0.0, fused=True)
    # torch's own Adafactor caps the learning rate at 1 / √step, and never reaches ORBIT's peak.
    from transformers.optimization import Adafactor

    # With `scale_parameter`, a step is proportional to the weight's size. That would keep an
    # adapter's zeros at zero, so it is off in the groups that have their own learning rate.
    groups = [group | {"scale_parameter": "lr" not in group} for group in groups]
    return Adafactor(groups, lr=settings.lr, relative_step=False)


def _check_compiler(device: torch.device) -> None:
    """Refuse `train.compile` if torch cannot compile even a trivial function on this device."""
    try:
        torch.compile(lambda x: x + 1)(torch.ones(2, device=device))
    except RuntimeError as error:
        cause = cause_of(error)
        raise UserError(f"train.compile: {cause} Install a C++ compiler, or unset it.") from error


def schedule(step: Step, settings: TrainSettings, *, decays: bool = True) -> float:
    """Return this step's learning rate as a fraction of the peak.

    A linear warm-up is followed by a plateau and a linear decay. With `train.cosine_steps`, it is
    followed at once by a cosine decay. Both decays end at `train.min_lr`.
    """
    warm_up = (step.index + 1) / max(settings.warmup_steps, 1)
    if not decays:
        return min(warm_up, 1.0)
    if settings.cosine_steps:
        progress = max(step.index + 1 - settings.warmup_steps, 0) / settings.cosine_steps
        decay = (1 + math.cos(math.pi * min(progress, 1))) / 2
    else:
        steps_left = step.total - step.index
        decay_steps = max(settings.decay_share * step.total, 1)
        decay = min(steps_left / decay_steps, 1.0)
    floor = min(settings.min_lr / settings.lr, 1.0)
    return min(warm_up, floor + (1 - floor) * decay)


@torch.no_grad()
def _update(model: SidModel, optimiser: torch.optim.Optimizer, sid_lr_scale: float) -> None:
    """Step the optimiser, with the SID embeddings' update scaled by `sid_lr_scale`.

    They share a parameter with the text embeddings, and so cannot have their own learning rate.
    Scaling their update has the same effect, since an update is linear in the learning rate.
    """
    sid_ids = model.vocabulary.sid_rows
    sid_embeddings = [sharding.own_rows(table, sid_ids) for table in token_tables(model.lm)]
    before = [embeddings.clone() for embeddings in sid_embeddings]
    optimiser.step()
    for new, old in zip(sid_embeddings, before, strict=True):
        new.add_(new - old, alpha=sid_lr_scale - 1)
    optimiser.zero_grad(set_to_none=False)  # keep the buffers: allocating them anew is slow


def _overflow_message(model: SidModel, step: Step, loss: float, norm: float) -> str:
    """Return the message for a step whose loss or gradient is not finite."""
    dtype = "bfloat16" if model.autocast else str(model.lm.dtype).removeprefix("torch.")
    remedy = "Lower train.lr" if dtype == "float32" else "Train in float32, or lower train.lr"
    return (
        f"At step {step.index + 1} the loss is {loss} and the gradient's norm {norm}, in {dtype}. "
        f"That step was not applied, and the last checkpoint is kept. {remedy}."
    )
