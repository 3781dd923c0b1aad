"""What the training loop asks of a method."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from speakgr.methods.batch import Batch
from speakgr.model import SidModel
from speakgr.settings import Settings
from speakgr.utils.prompts import Question
from speakgr.utils.templates import TokenIds, Tokenizer

# Roles. Two methods that have one in common cannot train together.
CHOOSES_WEIGHTS = "chooses the parameter groups"
SPEAKS = "adds the loss that the `speak` settings describe"
MERGES = "decides when to merge"
INTERPOLATES = "interpolates at the end"
FOLDS_ADAPTER = "folds an adapter into the weights"

Groups = list[dict[str, Any]]  # of parameters, as a torch optimiser takes them
State = dict[str, Any]  # of a method, in a checkpoint


@dataclass(frozen=True)
class Context:
    config: Settings
    student: SidModel
    teacher: SidModel  # the frozen original
    tokenizer: Tokenizer
    prompts: list[TokenIds]  # the pool of language prompts, encoded
    prose: str = ""  # the ordinary text that training may see
    passages: Sequence[str] = ()  # the text of each row of the SID table
    questions: Sequence[Question] = ()  # the training queries
    sids: Tensor | None = None  # the SID table: (passages, levels)


@dataclass(frozen=True)
class Step:
    index: int  # from 0
    total: int
    stage: str


class Method:
    """Subclass this and define the hooks that you need. With none, it is plain fine-tuning."""

    # The config sections that the method reads, besides `train`. A finished result is tied
    # to them, and `name@key=value` looks for its key in them, in this order.
    sections: tuple[str, ...] = ()
    ignores: tuple[str, ...] = ()  # settings of those sections that it never reads
    roles: tuple[str, ...] = ()
    clashes: Mapping[str, str] = {}  # the roles that it cannot train beside, each with the reason
    keeps_rate_constant: bool = False  # after the warm-up, as merging methods do
    needs_whole_weights: bool = False  # and so cannot train with FSDP
    freezes_backbone: bool = False  # and so needs little memory for gradients and moments
    converses: bool = False  # its student gets the chat format and a search token
    trains_on: bool = True  # a model that has learnt already, as `speakgr add` asks
    only_finishes: bool = False  # it trains as SFT does, so a finished SFT model can stand in

    def check(self, teacher: SidModel, tokenizer: Tokenizer) -> None:
        """Raise a `UserError` if it cannot work with this model. Called before any training."""

    def prepare(self, context: Context) -> Groups | None:
        """Called before the first step and before a resume. May return parameter groups."""
        return None

    def make_optimiser(self, groups: Groups) -> Optimizer | None:
        """An optimiser of your own for these groups. The schedule scales the rates that it has."""
        return None

    def edit_batch(self, batch: Batch, step: Step) -> Batch:
        """The examples to train on in place of `batch`: more, fewer, or with weights."""
        return batch

    def loss(self, model: nn.Module, step: Step) -> Tensor | Iterable[Tensor]:
        """What to add to the retrieval loss. `model` is the student.

        Return a scalar, or yield several: each is backpropagated, and its graph freed,
        before the next is asked for. Several processes' losses are averaged.

        If memory runs out, it is called again for the same step, after `load_state_dict` has
        been given the state from the start of that step.
        """
        return ()

    def use_less_memory(self) -> bool:
        """Make `loss`, which has run out of memory, need less. Return whether that was possible."""
        return False

    def before_update(self, model: SidModel, step: Step) -> None:
        """May change the gradients: they have been averaged, and are not yet clipped."""

    def after_update(self, model: SidModel, step: Step) -> dict[str, float]:
        """Called after the optimiser's step. What it returns joins that step's history."""
        return {}

    def finish(self, model: SidModel) -> None:
        """Called after the last step, before the model is saved and measured."""

    def state_dict(self) -> State:
        """What a resume needs. Each value is a tensor or fits in JSON."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """Take back what `state_dict` gave."""


class SFT(Method):
    """Plain fine-tuning: L = L_ret. Nothing holds the language in place."""
