"""Define a run's `Config`, and build one from a profile, a file and overrides.

The sections that the methods and the training loop read are in the library's `settings.py`.
The defaults are the `laptop` profile. docs/settings.md explains each, and gives the papers' values.
"""

import logging
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date, time
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    field_validator,
)
from Stemmer import algorithms

from speakgr.data.copies import is_copy
from speakgr.data.locating import locate, unpacked
from speakgr.errors import UserError
from speakgr.settings import (
    AdaptiveSettings,
    ChatSettings,
    CrnSettings,
    InterpolateSettings,
    LoraSettings,
    NullspaceSettings,
    OrbitSettings,
    Section,
    SoupSettings,
    SpeakSettings,
    TrainSettings,
    WeightDecaySettings,
)
from speakgr.utils.files import read_text
from speakgr.utils.templates import SLOT

PROFILES = Path(__file__).parent / "profiles"
RandomSeed = Annotated[int, Field(ge=0, lt=2**32)]
FlatSettings = dict[str, Any]  # values by their whole names, as in {"train.lr": 1e-3}
HISTORIES_SUFFIX = ".inter.json"
SAMPLES = ("sample", "sample-shop")
NAMED_HISTORIES = ("sample-shop", "amazon-office", "amazon-beauty")
# A history has no words in common with the next item, so there is more to learn than for a query.
FOR_HISTORIES = {
    "sids.per_code": 0,
    "train.lr": 3e-4,
    "train.passes": (1, 1, 1.5),
    "adaptive.epsilon": 0.2,
    "orbit.tau": 0.0015,
    "evaluation.beams": 20,
}
log = logging.getLogger(__name__)


class DataSettings(Section):
    """The `data` section says where the corpus is, and how it is read, cut and split."""

    source: str = "sample"
    max_documents: PositiveInt | None = None
    split_seed: RandomSeed = 0
    queries: str | None = None
    judgments: str | None = None
    query_ids: Literal["checked", "as_written", "by_position"] = "checked"
    id_column: str | None = None
    text_column: str | None = None
    title_column: str | None = None
    passage_words: NonNegativeInt | None = None
    passage_overlap: float = Field(default=0.2, ge=0, le=0.5)
    markdown: bool = True
    encoding: str | None = None  # of files that are not UTF-8 and have no byte order mark
    held_out: Literal["sentences", "spans"] = "sentences"

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str | None) -> str | None:
        """Refuse an unknown encoding, and one whose files would also be valid UTF-8."""
        if name is None:
            return None
        try:
            encoded = "é日".encode(name, errors="ignore")
        except LookupError as error:
            raise ValueError("Python has no such encoding; docs/data.md lists some") from error
        if encoded and encoded.isascii():  # as in ISO-2022-JP and UTF-7
            raise ValueError("its files cannot be told from UTF-8; save them as UTF-8")
        return name


class LanguageSettings(Section):
    """The `language` section names the ordinary text for prompts and for measuring drift."""

    text: str = "auto"
    other_text: str = "sample"
    tuning_articles: PositiveInt = 4
    prompts: str | None = None
    drift_text: str | None = None


class ModelSettings(Section):
    """The `model` section names the base model, its query template and its SID initialisation."""

    name: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    query_template: str = "Query: {query}\nSearch terms:"  # so that the query's words come next
    chat: bool = False  # the chat markup would add a third to the cost of every query
    sid_start: Literal["documents", "noise"] = "documents"
    sid_noise: NonNegativeFloat = 0.3
    sid_shift: NonNegativeFloat = 40.0  # in nats; at 20, SID tokens still win inside the passages
    bfloat16: bool | Literal["auto"] = "auto"

    @field_validator("query_template")
    @classmethod
    def _has_one_slot(cls, template: str) -> str:
        if template.count(SLOT) != 1:
            raise ValueError(f"it must hold {SLOT} exactly once")
        return template


class SidSettings(Section):
    """The `sids` section says how documents are embedded and given their SIDs."""

    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    document_prompt: str | None = None  # by default, the one that the embedder declares
    levels: int = Field(default=3, ge=1, le=26)  # one letter a level
    codes: int = Field(default=24, ge=2)
    collisions: Literal["resolve", "rerank"] = "resolve"
    latent: PositiveInt = 48
    steps: NonNegativeInt = 200
    seed: RandomSeed = 0
    grow: bool = True
    per_code: NonNegativeFloat = 2.0
    embeddings: str | None = None
    file: str | None = None
    exclusive = "file", "embeddings"


class PseudoQuerySettings(Section):
    """The `pseudo_queries` section says where the queries of stage 2 come from."""

    file: str | None = None
    model: str | None = None
    per_document: PositiveInt = 14
    form: Literal["spans", "questions"] = "spans"
    span_words: PositiveInt = 10
    max_tokens: PositiveInt = 64
    exclusive = "file", "model"


class CorrectSettings(Section):
    """The `correct` section says how `speakgr correct` trains, and where a correction acts."""

    epochs: PositiveInt = 10
    batch_size: PositiveInt = 8
    first_weight: PositiveFloat = 4.0
    end_weight: PositiveFloat = 5.0
    kl_weight: NonNegativeFloat = 0.1
    dpo_steps: NonNegativeInt = 500
    dpo_lr: PositiveFloat = 5e-6
    dpo_beta: PositiveFloat = 0.1
    inject_at: PositiveInt | None = None
    also_reads: tuple[PositiveInt, ...] = ()
    exclusive = "inject_at", "also_reads"


class RecommendSettings(Section):
    """The `recommend` section says how users' histories become queries."""

    history_items: PositiveInt = 20
    user_tokens: NonNegativeInt = 0
    items: str | None = None
    use_index: bool = True
    batch_of: Literal["windows", "targets"] = "windows"
    validation_users: PositiveInt | None = None
    test_users: PositiveInt | None = None


class SearchSettings(Section):
    """The `search` section says how BM25 reads text, and how it guides a model's search."""

    guided: bool = True
    weight: PositiveFloat = 0.1  # of log p(SID), unless validation questions choose another
    language: str | None = "auto"

    @field_validator("language")
    @classmethod
    def _has_a_stemmer(cls, name: str | None) -> str | None:
        """Refuse a language that PyStemmer does not know."""
        languages = [known for known in algorithms() if "porter" not in known]  # older stemmers
        if name not in ("auto", None, *languages):
            raise ValueError(
                f"there is no stemmer for it. Choose auto, none or one of {', '.join(languages)}"
            )
        return name


class EvaluationSettings(Section):
    """The `evaluation` section says what is measured, how often, and on how much text."""

    beams: int = Field(default=10, ge=10)  # fewer could not fill a top 10
    batch_size: PositiveInt = 16
    blocks: PositiveInt = 64
    side_blocks: PositiveInt = 16
    block_tokens: int = Field(default=256, ge=2)
    probe_every: PositiveInt = 20
    probe_blocks: PositiveInt = 4
    probe_tokens: int = Field(default=128, ge=2)
    sample_tokens: PositiveInt = 40
    chat_prompts: NonNegativeInt = 16
    reread: int = Field(default=0, ge=0, le=10)  # of the ten results
    snapshots: tuple[PositiveInt, ...] = ()
    mechanism: bool = False
    untrained: bool = True


class Config(Section):
    """A config holds every setting of a run, by section."""

    profile: str = "laptop"
    task: Literal["retrieval", "recommendation", "correction"] = "retrieval"
    seed: RandomSeed = 0
    device: str = "auto"
    data: DataSettings = DataSettings()
    language: LanguageSettings = LanguageSettings()
    model: ModelSettings = ModelSettings()
    sids: SidSettings = SidSettings()
    pseudo_queries: PseudoQuerySettings = PseudoQuerySettings()
    train: TrainSettings = TrainSettings()
    speak: SpeakSettings = SpeakSettings()
    adaptive: AdaptiveSettings = AdaptiveSettings()
    orbit: OrbitSettings = OrbitSettings()
    soup: SoupSettings = SoupSettings()
    interpolate: InterpolateSettings = InterpolateSettings()
    weight_decay: WeightDecaySettings = WeightDecaySettings()
    lora: LoraSettings = LoraSettings()
    nullspace: NullspaceSettings = NullspaceSettings()
    chat: ChatSettings = ChatSettings()
    crn: CrnSettings = CrnSettings()
    correct: CorrectSettings = CorrectSettings()
    recommend: RecommendSettings = RecommendSettings()
    search: SearchSettings = SearchSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    # The values that were filled in, for want of a choice.
    _defaults: FlatSettings = PrivateAttr(default_factory=dict)

    def values(self) -> FlatSettings:
        """Return every setting by its dotted name, as JSON would hold it."""
        return flatten(self.model_dump(mode="json"))

    @property
    def asked(self) -> list[str]:
        """Return the names of the settings that the user chose."""
        return [
            key
            for key, value in self.values().items()
            if (key, value) not in self._defaults.items()
        ]

    @property
    def recommends(self) -> bool:
        """Return whether the task is next-item recommendation."""
        return self.task == "recommendation"

    @property
    def language_text(self) -> str:
        """Return the setting `language.text`, with `auto` resolved."""
        auto = "sample" if self.data.source in SAMPLES else "wikitext-2-raw"
        return auto if self.language.text == "auto" else self.language.text


def load_config(
    profile: str = "laptop",
    overrides: Mapping[str, Any] | None = None,
    file: str | Path | None = None,
) -> Config:
    """Return a profile's config, overridden by the TOML `file` and then by `overrides`.

    `overrides` has dotted or nested names, as in `{"train.lr": 1e-3}`.
    """
    profiles = sorted(path.stem for path in PROFILES.glob("*.toml"))
    if profile not in profiles:
        raise UserError(f"There is no profile {profile!r}. Choose one of {', '.join(profiles)}.")
    values: FlatSettings = {"profile": profile} | _read_profile(profile)
    from_file = read_toml(Path(file)) if file is not None else {}
    given = _with_implied(from_file | flatten(overrides or {}))
    if _names_histories(str((values | given).get("data.source"))):
        values["task"] = "recommendation"
    if (values | given).get("task") == "recommendation":
        values = FOR_HISTORIES | values
    for case in values.pop("when", []):  # what the recipe changes for some models or data
        name = str((values | given)[case["setting"]])
        known = case["is"]
        if name in known or any(is_copy(name, traits) for traits in known.values()):
            values |= flatten(case["then"])
        for key in flatten(case["then"]):
            log.info("For %s, %s is %s.", name, key, (setting_defaults() | values | given)[key])
    return _config_of(values | given, asked=given)


def _names_histories(source: str) -> bool:
    """Return whether `source` is a dataset, file or folder of users' histories."""
    if source in NAMED_HISTORIES:
        return True
    paths = [Path(source)]
    if folder := locate(source):
        paths += folder.glob("*")
    return any(unpacked(path).name.endswith((HISTORIES_SUFFIX, ".inter")) for path in paths)


def _read_profile(name: str) -> FlatSettings:
    """Return a profile's settings, on top of those of the profile that it extends."""
    values = read_toml(PROFILES / f"{name}.toml")
    parent = values.pop("extends", None)
    return _read_profile(parent) | values if parent else values


def default_folder(config: Config) -> Path:
    """Return the folder that a run goes in if none is given, such as `runs/sample-laptop`."""
    source = config.data.source
    if source.startswith("irds:"):  # whose last part is often only `test`
        source = source.removeprefix("irds:").replace("/", "-")
    name = Path(unpacked(Path(source)).name.removesuffix(HISTORIES_SUFFIX)).stem
    kind = "-corrected" if config.task == "correction" else ""
    return Path("runs", f"{name}{kind}-{config.profile}")


def stored_config(values: Mapping[str, Any]) -> Config:
    """Return the config with exactly the settings that a run has stored."""
    return _validate(flatten(values))


def with_overrides(config: Config, overrides: Mapping[str, Any]) -> Config:
    """Return a copy with `overrides`. Unlike pydantic's `model_copy`, this validates it."""
    given = _with_implied(flatten(overrides))
    return _config_of(config.values() | given, asked={*config.asked, *given})


def with_defaults(config: Config, defaults: Mapping[str, Any]) -> Config:
    """Return a copy with other values for settings that the user did not choose."""
    return _config_of({**config.values(), **defaults}, asked=config.asked)


def _config_of(values: Mapping[str, Any], asked: Collection[str]) -> Config:
    """Return a validated config that remembers which of its settings the user chose."""
    config = _validate(values)
    config._defaults = {key: value for key, value in config.values().items() if key not in asked}
    return config


def _with_implied(given: FlatSettings) -> FlatSettings:
    """Return the user's settings, and switch off any others that would override them."""
    implied: FlatSettings = {}
    if "train.lr" in given:  # for the merging methods too
        implied["train.constant_lr"] = None
    if "nullspace.pull" in given:
        implied["nullspace.budget"] = None
    if given.get("pseudo_queries.file"):
        implied["pseudo_queries.model"] = None
    if given.keys() & {"sids.levels", "sids.codes"}:
        implied["sids.grow"] = False
    return implied | given


def parse_assignments(assignments: Iterable[str]) -> FlatSettings:
    """Return the settings in `key=value` strings.

    A value is read as TOML if it parses as TOML. Otherwise `none` is None, and the rest is text.
    """
    values: FlatSettings = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UserError(f"{assignment!r} has no value. Write key=value, as in train.lr=1e-3.")
        values[key] = None if text == "none" else text
        with suppress(tomllib.TOMLDecodeError):
            value = _parse_toml(f"value = {text}", f"Setting {key}")["value"]
            values[key] = text if isinstance(value, date | time) else value  # no setting is a date
    return values


def flatten(values: Mapping[str, Any], prefix: str = "") -> FlatSettings:
    """Return nested settings by dotted names: `{"train": {"lr": 1}}` gives `{"train.lr": 1}`."""
    flat: FlatSettings = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def setting_defaults() -> FlatSettings:
    """Return the default of every setting, by its dotted name."""
    return Config().values()


def read_toml(path: Path) -> FlatSettings:
    """Return a TOML file's settings, by their dotted names."""
    try:
        return flatten(_parse_toml(read_text(path), str(path)))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path}: not valid TOML: {error}. Fix that line.") from error


def _parse_toml(text: str, place: str) -> dict[str, Any]:
    """Parse TOML, and raise a `UserError` if it is nested too deeply to use."""
    try:
        values = tomllib.loads(text)
        # Dotted keys can nest very deeply and still parse, so try what would later fail on them.
        repr(values)
        flatten(values)
    except RecursionError as error:
        raise UserError(
            f"{place}: it is nested too deeply. Write each setting as section.key = value."
        ) from error
    return values


def _validate(values: Mapping[str, Any]) -> Config:
    """Return the config of these dotted settings, or raise a `UserError` that names a bad one."""
    names = setting_defaults()
    nested: dict[str, Any] = {}
    for key, value in values.items():
        if key not in names:
            near = [name for name in names if key in name.split(".")]
            near = near or get_close_matches(key, names, n=1)
            remedy = f"Did you mean {' or '.join(near)}?" if near else "See docs/settings.md."
            raise UserError(f"There is no setting {key!r}. {remedy}")
        section, _, name = key.rpartition(".")
        owner: Any = Config.model_fields[section].annotation if section else Config
        no_flag_for_number(key, value, owner.model_fields[name].annotation)
        if section:
            nested.setdefault(section, {})[name] = value
        else:
            nested[name] = value
    with checking_settings():
        return Config.model_validate(nested)


def no_flag_for_number(key: str, value: object, kind: object) -> None:
    """Refuse `true` and `false` as numbers, which pydantic takes for 1 and 0."""
    values = value if isinstance(value, list | tuple) else [value]
    has_flag = any(isinstance(one, bool) for one in values)
    if has_flag and re.search("int|float", str(kind)) and "bool" not in str(kind):
        raise UserError(f"Setting {key} is {value!r}: Input should be a valid number.")


@contextmanager
def checking_settings(prefix: str = "") -> Iterator[None]:
    """Turn pydantic's refusal into a `UserError` that names each setting."""
    try:
        yield
    except ValidationError as error:
        raise UserError("\n".join(_describe(found, prefix) for found in error.errors())) from error


def _describe(problem: Mapping[str, Any], prefix: str) -> str:
    """Return one of pydantic's errors as a sentence that names the setting."""
    name = prefix + ".".join(map(str, problem["loc"]))
    value = "" if isinstance(problem["input"], dict) else f" is {problem['input']!r}"
    return f"Setting {name}{value}: {problem['msg'].removeprefix('Value error, ')}."
