"""The base class of all methods, whose hooks the training loop calls."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from speakgr.losses import retrieval_loss
from speakgr.methods.batch import Batch
from speakgr.model import SidModel
from speakgr.settings import Settings
from speakgr.utils.prompts import Question
from speakgr.utils.templates import TokenIds, Tokenizer

# The roles that a method can have. Two methods with the same role cannot be combined, and the
# message that says so quotes these words.
CHOOSES_WEIGHTS = "chooses the parameter groups"
SPEAKS = "adds the loss that the `speak` settings describe"
MERGES = "decides when to merge"
INTERPOLATES = "interpolates at the end"
FOLDS_ADAPTER = "folds an adapter into the weights"

Groups = list[dict[str, Any]]  # parameter groups, as a torch optimiser takes them
State = dict[str, Any]  # what a method keeps in a checkpoint


@dataclass(frozen=True)
class Context:
    """The settings, the models and the data that a method may use."""

    config: Settings  # the run's settings, with those of the method's own variant
    student: SidModel  # the model that trains, whose vocabulary has the SID tokens
    teacher: SidModel  # the frozen base model, which has no SID tokens and no gradients
    tokenizer: Tokenizer  # the student's
    prompts: list[TokenIds]  # the speak loss's pool of prompts, as token ids
    prose: str = ""  # ordinary text for training, as one string
    passages: Sequence[str] = ()  # the text of each row of the SID table
    questions: Sequence[Question] = ()  # the training queries
    sids: Tensor | None = None  # the SID table: (passages, levels)
    trained_passages: int = 0  # the student has already been trained on this many first passages


@dataclass(frozen=True)
class Step:
    """The place of one optimiser step in a training run."""

    index: int  # counted from 0
    total: int  # the number of steps in the run
    stage: str  # the kind of examples that the step trains on, such as "pseudo_queries"


class Method:
    """A way to train the retriever. Subclass it, and override the hooks that you need.

    The hooks are listed in the order in which they are called. Without any, a method is plain
    fine-tuning.
    """

    # The config sections that the method reads, besides `train`. A finished result is tied to
    # their values, and `name@key=value` looks for its key in them, in this order.
    sections: tuple[str, ...] = ()
    # The settings of those sections that it never reads.
    ignores: tuple[str, ...] = ()
    # Its roles, and the roles that it cannot be combined with, each with the reason.
    roles: tuple[str, ...] = ()
    clashes: Mapping[str, str] = {}
    # The learning rate does not decay after the warm-up, as in the methods that merge weights.
    keeps_rate_constant: bool = False
    # It reads or writes weights directly, and so cannot train with FSDP.
    needs_whole_weights: bool = False
    # It trains few weights, so gradients and optimiser state need little memory.
    freezes_backbone: bool = False
    # Its student gets the chat format and a search token.
    converses: bool = False
    # It can continue from a trained retriever, as `speakgr add` asks it to.
    trains_on: bool = True
    # It differs from SFT only in `finish`, so it can take over a trained SFT model.
    only_finishes: bool = False

    def check(self, teacher: SidModel, tokenizer: Tokenizer) -> None:
        """Raise a `UserError` if the method cannot work with this model, before any training."""

    def initialise_sids(
        self, context: Context, sid_embeddings: Tensor, text_embeddings: Tensor
    ) -> Tensor:
        """Return the initial SID embeddings: (levels, codes, hidden).

        sid_embeddings: the same shape, as `model.sid_start` has initialised them.
        text_embeddings: (text vocabulary, hidden). It is called for the input embedding, and
        again for the output head if the two are not tied.
        """
        return sid_embeddings

    def prepare(self, context: Context) -> Groups | None:
        """Set the method up, and return the parameter groups to train, or None to train all.

        On a resume it is called again, before the checkpoint is loaded.
        """
        return None

    def make_optimiser(self, groups: Groups) -> Optimizer | None:
        """Return an optimiser for these groups, or None for the one that `train.optimiser` names.

        The schedule takes each group's learning rate as its peak.
        """
        return None

    def edit_batch(self, batch: Batch, step: Step) -> Batch:
        """Return the examples to train on in place of `batch`: more, fewer, or with weights."""
        return batch

    def retrieval_loss(self, logits: Tensor, codes: Tensor) -> Tensor:
        """Return the retrieval loss, summed over the SID tokens of some examples.

        logits: (examples, levels, codes per level), each level given the true codes before it.
        codes: (examples, levels). The loop applies any example weights, and divides by the
        number of SID tokens in the whole batch to get L_ret. It may split the batch anywhere, so
        one example's loss may not depend on another's.
        """
        return retrieval_loss(logits, codes)

    def loss(self, model: nn.Module, step: Step) -> Tensor | Iterable[Tensor]:
        """Return what to add to the retrieval loss. `model` is the student.

        Return a scalar, or yield several: each is backpropagated, and its graph freed,
        before the next is asked for. The losses of several processes are averaged.

        If memory runs out, it is called again for the same step, after `load_state_dict` has
        been given the state from the start of that step.
        """
        return ()

    def use_less_memory(self) -> bool:
        """Make `loss`, which has run out of memory, need less. Return whether that was possible."""
        return False

    def before_update(self, model: SidModel, step: Step) -> None:
        """Change the gradients, which have been averaged over processes but not yet clipped."""

    def after_update(self, model: SidModel, step: Step) -> dict[str, float]:
        """Act after the optimiser's step, and return any numbers to add to the step's history."""
        return {}

    def finish(self, model: SidModel) -> None:
        """Change the model after the last step, before it is saved and evaluated."""

    def state_dict(self) -> State:
        """Return what a resume needs. Each value must be a tensor or fit in JSON."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """Restore the state that `state_dict` returned."""


class SFT(Method):
    """Train on L = L_ret alone. This is plain fine-tuning, in which nothing limits the drift."""
