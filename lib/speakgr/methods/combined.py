"""Several methods in one training run, as in `lora+speakgr`."""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from speakgr.errors import UserError
from speakgr.methods.base import CHOOSES_WEIGHTS, Context, Groups, Method, State, Step
from speakgr.methods.batch import Batch
from speakgr.model import SidModel
from speakgr.utils.templates import Tokenizer


class Combined(Method):
    """Every hook calls those of its parts, in their order."""

    def __init__(self, *parts: Method) -> None:
        self.parts = parts
        self.sections = tuple(dict.fromkeys(name for part in parts for name in part.sections))
        self.roles = tuple(role for part in parts for role in part.roles)
        self.ignores = tuple(
            key for part in parts for key in part.ignores if not any(_reads(p, key) for p in parts)
        )
        self.keeps_rate_constant = any(part.keeps_rate_constant for part in parts)
        self.needs_whole_weights = any(part.needs_whole_weights for part in parts)
        self.freezes_backbone = any(part.freezes_backbone for part in parts)
        self.converses = any(part.converses for part in parts)
        self.trains_on = all(part.trains_on for part in parts)
        for first, second in permutations(parts, 2):
            for role in second.roles:
                if role in first.roles:
                    raise _refusal([first, second], f"each {role}")
                if role in first.clashes:
                    raise _refusal([first, second], first.clashes[role])

    def check(self, teacher: SidModel, tokenizer: Tokenizer) -> None:
        for part in self.parts:
            part.check(teacher, tokenizer)

    def _from_one(self, hook: str, argument: Any, reason: str) -> Any:
        given = [(part, found) for part in self.parts if (found := getattr(part, hook)(argument))]
        if len(given) > 1:
            raise _refusal([part for part, _ in given], reason)
        return given[0][1] if given else None

    def prepare(self, context: Context) -> Groups | None:
        return self._from_one("prepare", context, f"each {CHOOSES_WEIGHTS}")

    def make_optimiser(self, groups: Groups) -> Optimizer | None:
        return self._from_one("make_optimiser", groups, "each brings an optimiser")

    def edit_batch(self, batch: Batch, step: Step) -> Batch:
        for part in self.parts:
            batch = part.edit_batch(batch, step)
        return batch

    def loss(self, model: nn.Module, step: Step) -> Iterator[Tensor]:
        for part in self.parts:
            terms = part.loss(model, step)
            yield from [terms] if isinstance(terms, Tensor) else terms

    def use_less_memory(self) -> bool:
        return any(part.use_less_memory() for part in self.parts)

    def before_update(self, model: SidModel, step: Step) -> None:
        for part in self.parts:
            part.before_update(model, step)

    def after_update(self, model: SidModel, step: Step) -> dict[str, float]:
        records = [part.after_update(model, step) for part in self.parts]
        joined = {name: value for record in records for name, value in record.items()}
        if len(joined) < sum(map(len, records)):
            raise _refusal(list(self.parts), f"they record figures of one name: {records}")
        return joined

    def finish(self, model: SidModel) -> None:
        for part in self.parts:
            part.finish(model)

    def state_dict(self) -> State:
        states = enumerate(part.state_dict() for part in self.parts)
        return {f"{at}/{name}": value for at, state in states for name, value in state.items()}

    def load_state_dict(self, state: State) -> None:
        for at, part in enumerate(self.parts):
            own = (key for key in state if key.startswith(f"{at}/"))
            part.load_state_dict({key.partition("/")[2]: state[key] for key in own})


def parts_of(method: Method) -> tuple[Method, ...]:
    return method.parts if isinstance(method, Combined) else (method,)


def _reads(method: Method, setting: str) -> bool:
    return setting.partition(".")[0] in method.sections and setting not in method.ignores


def _refusal(parts: list[Method], reason: str) -> UserError:
    names = " and ".join(type(part).__name__ for part in parts)
    return UserError(f"methods: {names} cannot train together: {reason}. Give each its own row.")
