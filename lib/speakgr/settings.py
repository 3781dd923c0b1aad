"""The settings that the methods and the training loop read, in sections.

The defaults are the `laptop` profile. docs/settings.md explains each, and gives the papers' values.
"""

from typing import Annotated, ClassVar, Literal, Protocol, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from speakgr.controller import Controller

Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """A group of settings that cannot be changed, and that refuses unknown names."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )
    exclusive: ClassVar[tuple[str, ...]] = ()  # two settings of which only one may be set

    @model_validator(mode="after")
    def _refuse_both_exclusive_settings(self) -> Self:
        if sum(bool(getattr(self, name)) for name in self.exclusive) > 1:
            raise ValueError("set `{}` or `{}`, not both".format(*self.exclusive))
        return self


class TrainSettings(Section):
    """The optimiser, the schedule and the batches of the training loop."""

    lr: PositiveFloat = 1.5e-4
    sid_lr_scale: PositiveFloat = 10.0
    batch_size: PositiveInt = 24
    micro_batch_size: PositiveInt | None = None  # by default, as many as fit
    passes: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (0.5, 0.5, 0.7)
    min_steps: NonNegativeInt = 50
    steps: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] | None = None
    warmup_steps: NonNegativeInt = 10
    decay_share: Fraction = 0.5
    max_grad_norm: PositiveFloat = 1.0
    document_words: PositiveInt = 12
    checkpoint_every: PositiveInt = 40
    gradient_checkpointing: bool = False
    fsdp: bool = False
    compile: bool = False
    optimiser: Literal["adamw", "adafactor"] = "adamw"
    cosine_steps: PositiveInt | None = None
    min_lr: NonNegativeFloat = 0.0
    constant_lr: PositiveFloat | None = None
    tracker: Literal["tensorboard", "wandb"] | None = None

    @model_validator(mode="after")
    def _refuse_sharded_adafactor(self) -> Self:
        if self.fsdp and self.optimiser == "adafactor":
            raise ValueError("adafactor needs whole weights; unset `fsdp`, or choose adamw")
        return self

    @field_validator("passes", "steps")
    @classmethod
    def _refuse_no_training(cls, amounts: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if amounts is not None and not any(amounts):
            raise ValueError("at least one stage must be above 0")
        return amounts


class SpeakSettings(Section):
    """The speak loss: its weight λ, its prompts, and how its text is sampled."""

    weight: NonNegativeFloat = 1.0
    prompts: PositiveInt = 3  # about 300 tokens a step, as with the paper's six short prompts
    max_tokens: PositiveInt = 24
    temperature: PositiveFloat = 0.8
    top_k: PositiveInt = 20
    top_p: float = Field(default=0.9, gt=0, le=1)
    rollout_every: PositiveInt = 8  # sampling is bound by memory traffic, so more at once is cheap
    micro_batch_size: PositiveInt = 8
    pool_size: int = Field(default=4096, ge=2)
    prompt_words: PositiveInt = 14
    passage_every: NonNegativeInt = 3  # short prompts alone would leave reading unprotected
    positions: Literal["sampled", "all"] = "all"
    text: Literal["sampled", "fixed"] = "sampled"


class AdaptiveSettings(Section):
    """The controller of λ. With the paper's values it would not act in a few hundred steps."""

    epsilon: float = 0.07  # about where λ = 1 holds the speak loss; much less is out of reach
    alpha: float = 0.8
    eta: NonNegativeFloat = 0.3
    clip: NonNegativeFloat = Controller.clip
    dead_zone: NonNegativeFloat = Controller.dead_zone
    min_weight: float = 0.25  # the KL starts at 0, and λ must not sink before the drift arrives
    max_weight: float = Controller.max_weight
    weight: float = 1.0
    stage_2_weight: PositiveFloat | None = None
    reference_steps: PositiveInt | None = None  # the length of run that alpha and eta are meant for

    def controller(self, steps: int | None = None) -> Controller:
        """Return a new controller, scaled to a run of `steps` if `reference_steps` is set."""
        controller = Controller(**self.model_dump(exclude={"stage_2_weight", "reference_steps"}))
        if steps and self.reference_steps:
            return controller.scaled(self.reference_steps, steps)
        return controller

    @model_validator(mode="after")
    def _refuse_invalid_controller(self) -> Self:
        self.controller()
        if self.stage_2_weight and not self.min_weight <= self.stage_2_weight <= self.max_weight:
            raise ValueError("stage_2_weight must lie between min_weight and max_weight")
        return self


class OrbitSettings(Section):
    """ORBIT's distance from the base weights, and the threshold τ at which it merges."""

    tau: PositiveFloat = 0.00075  # at the paper's, a few hundred steps would never merge
    distance: Literal["sign", "l2"] = "sign"

    @model_validator(mode="after")
    def _refuse_unreachable_tau(self) -> Self:
        if self.distance == "sign" and self.tau >= 1:
            raise ValueError(
                "the fraction of flipped signs is at most 1; lower `tau`, or choose l2"
            )
        return self


class SoupSettings(Section):
    """How often Soup-to-Go merges, and the fraction β that it takes from the base weights."""

    every: PositiveInt = 17
    beta: Fraction = 0.25


class InterpolateSettings(Section):
    """The fraction β that the final interpolation takes from the base weights."""

    beta: Fraction = 0.5


class WeightDecaySettings(Section):
    """The strength of weight decay."""

    strength: NonNegativeFloat = 1.0  # at 0.1, fifty steps would shrink a weight by a thousandth


class LoraSettings(Section):
    """A LoRA adapter's learning rate, rank and scale."""

    lr: PositiveFloat = 1e-3
    rank: PositiveInt = 16
    alpha: PositiveInt = 32


class NullspaceSettings(Section):
    """The `nullspace` method, with either an FKL budget or a fixed regularisation strength."""

    lr: PositiveFloat = 3e-3
    budget: PositiveFloat | None = 0.01
    pull: NonNegativeFloat = 0.03  # the regularisation strength, if there is no budget
    tokens_per_input: int = Field(default=8, ge=2)  # with fewer, most directions would seem unused


class ChatSettings(Section):
    """The `chat` method's follow-up turns, its reading loss and the shift of its search token."""

    follow_ups: float = Field(default=0.1, ge=0, le=0.5)
    reading_weight: NonNegativeFloat = 0.15  # at 1, its gradient drowns that of retrieval
    search_shift: NonNegativeFloat = 30.0  # in nats, so that plain generation never says the token


class CrnSettings(Section):
    """A correction's learning rate, rank and initial gate."""

    lr: PositiveFloat = 3e-3  # at the paper's, ten passes over 60 questions learn almost nothing
    rank: PositiveInt = 128
    gate: PositiveFloat = 0.1


class Settings(Protocol):
    """The settings that a method finds in `context.config`. A loaded `Config` has them all."""

    seed: int
    train: TrainSettings
    speak: SpeakSettings
    adaptive: AdaptiveSettings
    orbit: OrbitSettings
    soup: SoupSettings
    interpolate: InterpolateSettings
    weight_decay: WeightDecaySettings
    lora: LoraSettings
    nullspace: NullspaceSettings
    chat: ChatSettings
    crn: CrnSettings
