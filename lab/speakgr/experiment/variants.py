"""Turn what a user asks for into a named method with its own settings."""

import inspect
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from speakgr.config import (
    Config,
    FlatSettings,
    checking_settings,
    no_flag_for_number,
    parse_assignments,
    setting_defaults,
    with_overrides,
)
from speakgr.data.checksums import checksum
from speakgr.errors import UserError
from speakgr.experiment.built_in import BUILT_IN
from speakgr.experiment.method_file import MethodFile
from speakgr.experiment.own_code import own_checksum
from speakgr.experiment.tracking import require_tracker
from speakgr.methods import Method
from speakgr.methods.combined import Combined, parts_of
from speakgr.runs import identity, upgrade
from speakgr.runs.folder import MANIFEST_FILE, METHOD_NAME, RunFolder, kind_of
from speakgr.runs.results import baselines_of
from speakgr.utils.files import JsonObject

# The start of a request: a built-in name or `file.py:Class`, and the `+` before any further part.
PART = re.compile(rf"(?:({'|'.join(BUILT_IN)})|(.+?\.py):(\w+))(\+(?=.)|(?=@)|$)")
Request = str | Method | tuple[str | Method, ...]  # a tuple's parts train together
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Part:
    """One of the methods in `a+b`."""

    name: str
    makers: Sequence[Method | type[Method]]  # an object, or classes that wait for their settings
    code: str | None = None  # its checksum, if it is the user's own
    file: MethodFile | None = None


@dataclass(frozen=True)
class Variant:
    """A method as it was requested, with its name and its own config."""

    name: str  # its folder and its row
    method: Method
    config: Config
    sections: tuple[str, ...]  # the config's sections and single settings that it depends on
    parts: Sequence[Part] = ()
    follows: str | None = None  # the stored version that its code has changed from

    @property
    def own_code(self) -> str | None:
        """Return the checksum of the user's own code, or None for a built-in method."""
        own = [part.code for part in self.parts if part.code]
        return checksum(own) if own else None

    def active(self) -> AbstractContextManager[None]:
        """Return the context for calling its hooks, in which its files' helpers can be imported."""
        return _active(self.parts)


def resolve_variants(
    requests: Sequence[Request], config: Config, folder: Path | None = None
) -> list[Variant]:
    """Return a variant for each request: `sft`, `my.py:Mine@strength=2`, an object or a tuple.

    `Mine` becomes `Mine_2`, and so on, if the run in `folder` has that name for other code.
    """
    variants = _variants(requests, config, folder)
    for variant in variants:
        if variant.follows:
            log.warning(
                "%s has changed since it was trained. This is %s.", variant.follows, variant.name
            )
    return variants


def to_train(requests: Sequence[Request], folder: Path | None) -> list[Request]:
    """Return the requests, without those that name a user's stored method, such as `Mine_2`."""
    if folder is None:
        return list(requests)
    run = RunFolder(folder)
    own = (name for name, record in _records(folder).items() if _is_own(record))
    stored = [name for name in own if kind_of(name) not in BUILT_IN]
    for name in stored:
        if name in requests and name not in [*run.trained, *run.finished]:
            raise UserError(
                f"methods: {name} is not finished, and its name alone cannot train it. Give the "
                "file or the object that it was begun with."
            )
    return [request for request in requests if request not in stored]


def row_names(requests: Sequence[Request], config: Config, folder: Path | None) -> list[str]:
    """Return the names of the rows that `requests` ask for, in their order and each once."""
    trained = to_train(requests, folder)
    variants = iter(_variants(trained, config, folder))
    names = []
    for request in requests:
        is_stored = isinstance(request, str) and request not in trained
        names.append(str(request) if is_stored else next(variants).name)
    return list(dict.fromkeys(names))


def _variants(requests: Sequence[Request], config: Config, folder: Path | None) -> list[Variant]:
    """Return what `resolve_variants` does, without its warning about changed code."""
    if config.task == "correction":
        raise UserError("task: a correction is trained by `speakgr correct`. Give that instead.")
    variants = [_resolve(request, config) for request in requests]
    names = [variant.name for variant in variants]
    # Objects of one class are told apart by their settings; a lone one keeps its class's name.
    variants = [_with_settings(v) if names.count(v.name) > 1 else v for v in variants]
    records = _records(folder)
    for variant in variants:
        if variant.name not in records:  # what has been trained can still be resumed and shown
            _refuse_unread(variant)
    return distinct([_version(variant, records) for variant in variants])


def _records(folder: Path | None) -> dict[str, JsonObject]:
    """Return the record of each method that the folder has begun, in the order of request."""
    if folder is None or not (folder / MANIFEST_FILE).exists():
        return {}
    run = RunFolder(folder)
    return {name: run.record(name) for name in run.begun}


def _is_own(record: JsonObject) -> bool:
    """Return whether a stored record is that of a user's own method."""
    return identity.OWN_CODE in record["code"] or upgrade.has_unknown_code(record)


@contextmanager
def _active(parts: Sequence[Part]) -> Iterator[None]:
    """Put the helpers and patches of each part's file in place during the block."""
    with ExitStack() as stack:
        for part in parts:
            if part.file:
                stack.enter_context(part.file.active())
        yield


def distinct(variants: list[Variant]) -> list[Variant]:
    """Return the variants, after checking that their names differ and can name folders."""
    names = [variant.name for variant in variants]
    if strange := [name for name in names if not METHOD_NAME.fullmatch(name)]:
        raise UserError(f"methods: {strange[0]!r} cannot name a folder. Write it as sft@lr=1e-3.")
    require_distinct(names)
    return variants


def require_distinct(names: list[str]) -> None:
    """Refuse names that are the same, or that differ only in case."""
    if len({name.casefold() for name in names}) < len(names):  # as some file systems see them
        raise UserError(f"methods: a name occurs twice in {', '.join(names)}. Give each once.")


def assigned(name: str, sections: Sequence[str], own: Sequence[str] = ()) -> FlatSettings:
    """Return the settings after each `@` in `name`, by their whole names.

    A key is looked up in `sections`, and then among the whole names in `own`.
    """
    known = [*_keys(sections), *own]
    values = {}
    for key, value in parse_assignments(name.split("@")[1:]).items():
        if not (found := _find(key, known)):
            raise UserError(f"methods: {name} has no setting {key!r}. It has {', '.join(known)}.")
        if found not in own and (hidden := _find(key, own)):
            log.warning("%s sets %s. For the class's own, write @%s=….", name, found, hidden)
        values[found] = value
    return values


def named_settings(name: str, sections: Sequence[str]) -> list[str]:
    """Return the whole names of those settings in `name` that belong to the config."""
    keys = parse_assignments(name.split("@")[1:])
    return [found for key in keys if (found := _find(key, _keys(sections)))]


def _keys(sections: Sequence[str]) -> list[str]:
    """Return the whole names of the settings of `sections`, in their order, and then `seed`."""
    defaults = setting_defaults()
    keys = [key for section in sections for key in identity.in_sections(defaults, [section])]
    return list(dict.fromkeys([*keys, "seed"]))


def _find(key: str, known: Sequence[str]) -> str | None:
    """Return the first whole name in `known` that `key` means, with or without its section."""
    return next((whole for whole in known if key in (whole, whole.partition(".")[2])), None)


def _resolve(request: Request, config: Config) -> Variant:
    """Build the method that one request names, and apply the settings after its `@`."""
    parts: list[Part] = []
    suffix = ""
    for piece in request if isinstance(request, tuple) else [request]:
        if isinstance(piece, Method):
            parts.append(Part(type(piece).__name__, [piece], own_checksum(piece)))
        else:
            suffix += _parse(str(piece), parts)
    # Only names that other code looks for, so that a user's own `Replay` keeps its name.
    reserved = {*baselines_of(config), "sft", "speakgr", "adaptive"}
    if taken := reserved & {part.name.casefold() for part in parts if part.code}:
        raise UserError(f"methods: the name {min(taken)} is built in. Rename your class.")
    name = "+".join(part.name for part in parts) + suffix
    makers = [maker for part in parts for maker in part.makers]
    own = [key for maker in makers if not isinstance(maker, Method) for key in _arguments(maker)]
    read = [*(section for maker in makers for section in maker.sections), "train"]
    # These come last, so that a class's own `sid_noise` argument keeps its short name.
    values = assigned(name, read, [*own, *identity.SID_INITIALISATION])
    with _active(parts):
        methods = [one if isinstance(one, Method) else _construct(one, values) for one in makers]
    method = Combined(*methods) if len(methods) > 1 else methods[0]
    config = with_overrides(config, {key: values[key] for key in values if key not in own})
    require_tracker(config.train.tracker)
    if config.train.fsdp and method.needs_whole_weights:
        raise UserError(f"train.fsdp: {name} needs whole weights. Ask for {name}@fsdp=false.")
    if config.recommends and method.converses:
        raise UserError(f"methods: {name} answers from documents, not histories. Choose nullspace.")
    otherwise_shared = [key for key in ("seed", *identity.SID_INITIALISATION) if key in values]
    return Variant(name, method, config, (*method.sections, "train", *otherwise_shared), parts)


def _parse(request: str, parts: list[Part]) -> str:
    """Add the parts of `a+b@key=value` to `parts`, and return the `@key=value`."""
    if not (match := PART.match(request)):
        raise UserError(
            f"methods: there is no method {request!r}. Choose from {', '.join(BUILT_IN)}, "
            "or give your own as my_loss.py:MyLoss. One that the run folder holds goes by the "
            "name of its row."
        )
    built_in, file, name, plus = match.groups()
    if built_in:
        parts.append(Part(built_in, BUILT_IN[built_in]))
    else:
        parts.append(_load(Path(file), name))
    rest = request[match.end() :]
    return _parse(rest, parts) if plus else rest


def _load(path: Path, name: str) -> Part:
    """Run a user's file, and return its class `name` as a part."""
    file = MethodFile(path)
    found = file.names.get(name)
    if not (inspect.isclass(found) and issubclass(found, Method)):
        raise UserError(f"{path} has no class {name} that extends speakgr.methods.Method. Add it.")
    return Part(name, [found], file.checksum(found), file)


def _arguments(cls: type[Method]) -> dict[str, inspect.Parameter]:
    """Return the parameters of a method's constructor, by names such as `Mine.strength`."""
    found = inspect.signature(cls).parameters.values()
    named = (one for one in found if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY))
    return {f"{cls.__name__}.{one.name}": one for one in named}


def _construct(cls: type[Method], values: FlatSettings) -> Method:
    """Make a method's object, with the arguments that `values` has for it.

    A value must fit its parameter's annotation. Without one, it must be a number if the default is.
    """
    arguments = {}
    for key, argument in _arguments(cls).items():
        if key in values:
            kind = argument.annotation
            if kind is argument.empty or isinstance(kind, str):
                kind = float if type(argument.default) in (int, float) else Any
            no_flag_for_number(key, values[key], kind)
            with checking_settings(key):
                checked = TypeAdapter(kind).validate_python(values[key])
            arguments[argument.name] = values[key] if checked == values[key] else checked
        elif argument.default is argument.empty:
            raise UserError(
                f"methods: {key} has no default. Add @{argument.name}=value to its name."
            )
    return cls(**arguments)


def _with_settings(variant: Variant) -> Variant:
    """Return the variant with its objects' arguments added to its name, as in `Mine@strength=2`."""
    name = variant.name
    for part in parts_of(variant.method):
        for key, argument in _arguments(type(part)).items():
            if isinstance(value := getattr(part, argument.name, None), int | float | str):
                is_hidden = _find(argument.name, _keys(variant.sections))
                name += f"@{key if is_hidden else argument.name}={value}"
    return replace(variant, name=name)


def _refuse_unread(variant: Variant) -> None:
    """Refuse a variant whose name sets something that its method never reads.

    It would train a duplicate of another method, under a name that misleads.
    """
    method = variant.method
    train = variant.config.train
    unread = dict.fromkeys(method.ignores, "")  # each setting, and the message's reason for it
    if train.steps:
        unread |= dict.fromkeys(["train.passes", "train.min_steps"], " beside train.steps")
    if train.cosine_steps:
        unread["train.decay_share"] = " beside train.cosine_steps"
    if method.keeps_rate_constant:
        decay = ["train.decay_share", "train.cosine_steps", "train.min_lr"]
        unread |= dict.fromkeys(decay, ", since its learning rate does not decay")
    else:
        unread["train.constant_lr"] = ", which is for the methods that merge"
    if variant.config.speak.text == "fixed":
        sampling = ["speak.temperature", "speak.top_k", "speak.top_p"]
        unread |= dict.fromkeys(sampling, ", since fixed text is not sampled")
    for key in named_settings(variant.name, variant.sections):
        if key in unread:
            raise UserError(
                f"methods: {variant.name} never reads {key}{unread[key]}. Leave it out."
            )


def _version(variant: Variant, records: dict[str, JsonObject]) -> Variant:
    """Return the variant under the name that its code has among `records`, or else the next one."""
    if not variant.own_code:
        return variant
    found = (int(number) for name in records for number in re.findall(r"_(\d+)", name))
    numbers = [n for n in sorted({1, *found}) if _numbered(variant, n) in records]
    if not numbers:
        return variant
    stored = [_numbered(variant, number) for number in numbers]
    for name in stored:
        if records[name]["code"].get(identity.OWN_CODE) == variant.own_code:
            return replace(variant, name=name)
    if upgrade.has_unknown_code(records[stored[-1]]):
        return replace(variant, name=stored[-1])
    return replace(variant, name=_numbered(variant, numbers[-1] + 1), follows=stored[-1])


def _numbered(variant: Variant, number: int) -> str:
    """Return the name of one of a variant's versions: `lora+Mine_2@lr=1e-3` for the second."""
    if number == 1:
        return variant.name
    names = (f"{part.name}_{number}" if part.code else part.name for part in variant.parts)
    return "+".join(names) + variant.name.removeprefix(kind_of(variant.name))
