"""SpeakGR: a forward KL to the frozen teacher, on text that the student samples itself."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

import torch
from torch import Tensor, nn

from speakgr.losses import forward_kl
from speakgr.methods.base import SPEAKS, Context, Method, State, Step
from speakgr.methods.checks import check_divergence, check_position_weights, check_rollouts
from speakgr.model import Rollout, SidModel, speak_loss
from speakgr.model.fixed_text import cut_rollouts
from speakgr.model.rollouts import entropies, roll_out, sampled_tokens, stop_ids
from speakgr.model.sharding import gathered
from speakgr.utils import processes
from speakgr.utils.templates import TokenIds, Tokenizer


@dataclass(frozen=True)
class MicroBatch:
    """Some of a step's rollouts, which go through the model together."""

    rollouts: list[Rollout]
    weights: Tensor  # (positions,), one for each scored token of these rollouts
    total_weight: float  # of all the step's positions
    scale: int  # makes up for the averaging of gradients over processes

    def part_of_mean(self, summed_loss: Tensor) -> Tensor:
        """Turn a loss that is summed over this micro-batch into its part of the step's mean."""
        return self.scale * summed_loss / self.total_weight


class SpeakGR(Method):
    """Train on L = L_ret + λ · L_speak, with a fixed λ.

    L_speak is the mean, over the positions t of the step's rollouts, of the KL between the
    teacher's and the student's distributions of the next text token:

        L_speak = mean_t KL(π0(· | x_<t) ‖ πθ(· | x_<t))

    A subclass can change the KL in `token_divergence`, the text x in `sample_rollouts`, and the
    mean in `position_weights`.
    """

    sections: tuple[str, ...] = ("speak",)
    roles = (SPEAKS,)
    # Define this as a method to make L_speak a weighted mean. It takes the next token and the
    # teacher's entropy at each position of the step, and returns the weights. All: (positions,).
    position_weights: Callable[[Tensor, Tensor], Tensor] | None = None

    def prepare(self, context: Context) -> None:
        """Keep the context and start an empty queue of rollouts."""
        self.context = context
        self.settings = context.config.speak
        self.pending: list[Rollout] = []  # sampled, and waiting for their step
        self.kl = 0.0  # the latest step's L_speak, which the paper calls D

    @property
    def weight(self) -> float:
        """Return λ for the coming step."""
        return self.settings.weight

    def loss(self, model: nn.Module, step: Step) -> Iterator[Tensor]:
        """Yield λ · L_speak, as one term for each micro-batch."""
        teacher = self.context.teacher
        mean_kl = 0.0
        for batch in self.micro_batches(step):
            # This sums `token_divergence` over the positions, without holding all their logits.
            summed_kl = speak_loss(
                model, teacher, batch.rollouts, self.token_divergence, batch.weights
            )
            term = batch.part_of_mean(summed_kl)
            mean_kl += term.item()
            yield self.weight * term
        self.kl = processes.mean(mean_kl)

    def token_divergence(self, teacher_logits: Tensor, student_logits: Tensor) -> Tensor:
        """Return KL(π0 ‖ πθ) = Σ_v π0(v) · (log π0(v) − log πθ(v)) at each position.

        Both logits: (positions, text vocabulary). Returns (positions,). It is called on a few
        positions at a time, and on some of them twice, so its value at one position may not
        depend on the others.
        """
        return forward_kl(teacher_logits, student_logits)

    def sample_rollouts(self, model: SidModel, prompts: list[TokenIds], seed: int) -> list[Rollout]:
        """Return one rollout for each prompt, continued by `model`, which is the student.

        It is called without gradients, for `speak.rollout_every` steps at once. All randomness
        must come from `seed`, so that every process gets the same rollouts.
        """
        settings = self.settings
        tokenizer = self.context.tokenizer
        if settings.text == "fixed":
            return cut_rollouts(self.context.prose, tokenizer, prompts, settings.max_tokens, seed)
        return roll_out(
            model,
            prompts,
            seed=seed,
            stop=stop_ids(model, tokenizer),
            max_tokens=settings.max_tokens,
            temperature=settings.temperature,
            top_k=settings.top_k,
            top_p=settings.top_p,
        )

    def micro_batches(self, step: Step) -> Iterator[MicroBatch]:
        """Yield this process's part of the step's rollouts, `speak.micro_batch_size` at a time."""
        if step.index == 0:
            check_divergence(self, self.token_divergence, self.context.teacher)
        rollouts = self.take_rollouts(step)
        weights = self._weights(rollouts)
        total_weight = sum(float(own.sum()) for own in weights)
        if total_weight == 0:  # every term is then 0, and must not become 0 / 0
            total_weight = 1
        size = self.settings.micro_batch_size
        for indices, scale in processes.micro_batches(range(len(rollouts)), size):
            own_rollouts = [rollouts[index] for index in indices]
            own_weights = torch.cat([weights[index] for index in indices])
            yield MicroBatch(own_rollouts, own_weights, total_weight, scale)

    def take_rollouts(self, step: Step) -> list[Rollout]:
        """Return this step's rollouts, sampling more if the queue is empty.

        The loss is taken on the tokens of each rollout's `sample`. With `speak.positions="all"`,
        every token of the prompt but the first is moved there too.
        """
        if not self.pending:
            with gathered(self.context.student):
                self.pending = self.sample_ahead(step)
        rollouts = self.pending[: self.settings.prompts]
        del self.pending[: self.settings.prompts]
        if self.settings.positions == "all":
            return [Rollout(one.prompt[:1], one.prompt[1:] + one.sample) for one in rollouts]
        return rollouts

    @torch.no_grad()
    def sample_ahead(self, step: Step) -> list[Rollout]:
        """Return the rollouts of `speak.rollout_every` steps, beginning with this one."""
        context = self.context
        end = min(step.index + self.settings.rollout_every, step.total)
        numbers = range(step.index * self.settings.prompts, end * self.settings.prompts)
        # The prompts are copied, so that `sample_rollouts` cannot alter the pool.
        prompts = [list(context.prompts[number % len(context.prompts)]) for number in numbers]
        seed = hash((context.config.seed, step.index))  # integers hash alike in every process
        rollouts = self.sample_rollouts(context.student, prompts, seed)
        check_rollouts(self, rollouts, len(numbers), context.teacher)
        return list(rollouts)

    def _weights(self, rollouts: Sequence[Rollout]) -> Sequence[Tensor]:
        """Return each rollout's loss weights, one for each scored token."""
        lengths = [len(rollout.sample) for rollout in rollouts]
        if self.position_weights is None:
            return torch.ones(sum(lengths)).split(lengths)
        tokens = sampled_tokens(rollouts)
        entropy = entropies(self.context.teacher, rollouts)
        weights = self.position_weights(tokens, entropy).float()
        check_position_weights(self, weights, len(tokens))
        return weights.split(lengths)

    def check(self, teacher: SidModel, tokenizer: Tokenizer) -> None:
        """Refuse a `token_divergence` that looks across positions."""
        # One that reads what `prepare` sets cannot run yet, and is checked at the first step.
        with suppress(AttributeError):
            check_divergence(self, self.token_divergence, teacher)

    def use_less_memory(self) -> bool:
        """Halve the micro-batch, and return whether it had more than one rollout."""
        size = min(self.settings.micro_batch_size, self.settings.prompts)
        self.settings = self.settings.model_copy(update={"micro_batch_size": math.ceil(size / 2)})
        return size > 1

    def after_update(self, model: SidModel, step: Step) -> dict[str, float]:
        """Return this step's L_speak and λ, for the history."""
        return {"speak_loss": self.kl, "lambda": self.weight}

    def state_dict(self) -> State:
        """Return the rollouts that have been sampled for later steps."""
        return {"pending": [asdict(rollout) for rollout in self.pending]}

    def load_state_dict(self, state: State) -> None:
        """Put the saved rollouts back in the queue."""
        self.pending = [Rollout(**rollout) for rollout in state["pending"]]
