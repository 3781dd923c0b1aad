"""Several methods in one training run, as in `lora+speakgr`."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import TypeVar

from torch import Tensor, nn
from torch.optim import Optimizer

from speakgr.errors import UserError
from speakgr.methods.base import CHOOSES_WEIGHTS, Context, Groups, Method, State, Step
from speakgr.methods.batch import Batch
from speakgr.model import SidModel
from speakgr.utils.templates import Tokenizer

Result = TypeVar("Result")


class Combined(Method):
    """A method whose hooks call those of its parts, in the order of the parts."""

    def __init__(self, *parts: Method) -> None:
        """Merge the parts' attributes, and refuse parts that cannot train together."""
        _check_compatible(parts)
        self.parts = parts
        self.sections = tuple(dict.fromkeys(name for part in parts for name in part.sections))
        self.roles = tuple(role for part in parts for role in part.roles)
        ignored_by_some = [setting for part in parts for setting in part.ignores]
        self.ignores = tuple(setting for setting in ignored_by_some if not _is_read(setting, parts))
        self.keeps_rate_constant = any(part.keeps_rate_constant for part in parts)
        self.needs_whole_weights = any(part.needs_whole_weights for part in parts)
        self.freezes_backbone = any(part.freezes_backbone for part in parts)
        self.converses = any(part.converses for part in parts)
        self.trains_on = all(part.trains_on for part in parts)

    def check(self, teacher: SidModel, tokenizer: Tokenizer) -> None:
        """Let each part check the model."""
        for part in self.parts:
            part.check(teacher, tokenizer)

    def initialise_sids(
        self, context: Context, sid_embeddings: Tensor, text_embeddings: Tensor
    ) -> Tensor:
        """Return the initial SID embeddings of the part that has its own, or else the default."""
        part = owner_of("initialise_sids", self)
        return part.initialise_sids(context, sid_embeddings, text_embeddings)

    def prepare(self, context: Context) -> Groups | None:
        """Prepare every part, and return the parameter groups of the one that chooses any."""
        groups = [part.prepare(context) for part in self.parts]
        return self._only_one(groups, f"each {CHOOSES_WEIGHTS}")

    def make_optimiser(self, groups: Groups) -> Optimizer | None:
        """Return the optimiser of the part that brings one."""
        optimisers = [part.make_optimiser(groups) for part in self.parts]
        return self._only_one(optimisers, "each brings an optimiser")

    def _only_one(self, results: Sequence[Result | None], reason: str) -> Result | None:
        """Return the one result that a part gave, or None. If several gave one, refuse them."""
        givers = [part for part, result in zip(self.parts, results, strict=True) if result]
        if len(givers) > 1:
            raise _refusal(givers, reason)
        return next((result for result in results if result), None)

    def edit_batch(self, batch: Batch, step: Step) -> Batch:
        """Pass the batch through each part in turn."""
        for part in self.parts:
            batch = part.edit_batch(batch, step)
        return batch

    def retrieval_loss(self, logits: Tensor, codes: Tensor) -> Tensor:
        """Return the retrieval loss of the part that has its own, or else the default."""
        return owner_of("retrieval_loss", self).retrieval_loss(logits, codes)

    def loss(self, model: nn.Module, step: Step) -> Iterator[Tensor]:
        """Yield the terms of every part's loss."""
        for part in self.parts:
            terms = part.loss(model, step)
            if isinstance(terms, Tensor):
                yield terms
            else:
                yield from terms

    def use_less_memory(self) -> bool:
        """Ask each part in turn to need less memory, and return whether one could."""
        return any(part.use_less_memory() for part in self.parts)

    def before_update(self, model: SidModel, step: Step) -> None:
        """Let each part change the gradients."""
        for part in self.parts:
            part.before_update(model, step)

    def after_update(self, model: SidModel, step: Step) -> dict[str, float]:
        """Return all the parts' metrics, and refuse two that have the same name."""
        records = [part.after_update(model, step) for part in self.parts]
        joined = {name: value for record in records for name, value in record.items()}
        if len(joined) < sum(len(record) for record in records):
            raise _refusal(self.parts, f"they record metrics of the same name: {records}")
        return joined

    def finish(self, model: SidModel) -> None:
        """Let each part finish the model."""
        for part in self.parts:
            part.finish(model)

    def state_dict(self) -> State:
        """Return the parts' states, with each key prefixed by its part's number, as in `0/key`."""
        state = {}
        for number, part in enumerate(self.parts):
            for key, value in part.state_dict().items():
                state[f"{number}/{key}"] = value
        return state

    def load_state_dict(self, state: State) -> None:
        """Give each part the entries that have its number."""
        for number, part in enumerate(self.parts):
            prefix = f"{number}/"
            own = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
            part.load_state_dict(own)


def parts_of(method: Method) -> tuple[Method, ...]:
    """Return the parts of a combination, or else the method alone."""
    return method.parts if isinstance(method, Combined) else (method,)


def owner_of(hook: str, method: Method) -> Method:
    """Return the part that overrides a hook. If none does, the first part has the default."""
    parts = parts_of(method)
    return next((part for part in parts if overrides(part, hook)), parts[0])


def overrides(method: Method, hook: str) -> bool:
    """Return whether a method has its own version of one of `Method`'s hooks."""
    function = getattr(getattr(method, hook), "__func__", None)
    return function is not getattr(Method, hook)


def _check_compatible(parts: Sequence[Method]) -> None:
    """Refuse any two parts that have the same role, that clash, or that replace the same thing."""
    for first, second in permutations(parts, 2):
        for role in second.roles:
            if role in first.roles:
                raise _refusal([first, second], f"each {role}")
            if role in first.clashes:
                raise _refusal([first, second], first.clashes[role])
        for hook in ("initialise_sids", "retrieval_loss"):
            if overrides(first, hook) and overrides(second, hook):
                raise _refusal([first, second], f"each has its own `{hook}`")


def _is_read(setting: str, parts: Sequence[Method]) -> bool:
    """Return whether any of the parts reads a setting, such as `speak.weight`."""
    section = setting.partition(".")[0]
    return any(section in part.sections and setting not in part.ignores for part in parts)


def _refusal(parts: Sequence[Method], reason: str) -> UserError:
    """Return the error which says that these parts cannot be combined, and why."""
    names = " and ".join(type(part).__name__ for part in parts)
    return UserError(f"methods: {names} cannot train together: {reason}. Give each its own row.")
