"""Turn what a user asks for into a named method with its own settings."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from speakgr.config import Config, parse_assignments, setting_defaults, with_overrides
from speakgr.errors import UserError
from speakgr.experiment.own_methods import construct, fingerprint, load_class, own_settings
from speakgr.methods import BUILT_IN, Method
from speakgr.methods.combined import Combined, parts_of
from speakgr.runs import METHOD_NAME
from speakgr.runs.results import BASELINES
from speakgr.training.tracking import require_tracker
from speakgr.utils.files import checksum, read_text

PART = re.compile(rf"(?:({'|'.join(BUILT_IN)})|(.+?\.py):(\w+))(\+(?=.)|(?=@)|$)")
Request = str | Method | tuple[str | Method, ...]  # a tuple's parts train together
log = logging.getLogger(__name__)


class Part(NamedTuple):
    name: str
    made: Sequence[Method | type[Method]]  # objects, or classes that wait for their settings
    source: str = ""


@dataclass(frozen=True)
class Variant:
    name: str  # its folder and its row
    method: Method
    config: Config
    source: str | None  # a checksum of a user's own method
    sections: tuple[str, ...]  # of the config: those that its result depends on


def resolve_variants(requests: Sequence[Request], config: Config) -> list[Variant]:
    """Each is `sft`, `lora+speakgr@lr=1e-3`, `my.py:Mine@strength=2`, an object or a tuple."""
    if config.task == "correction":
        raise UserError("task: a correction is trained by `speakgr correct`. Give that instead.")
    variants = [_resolve(request, config) for request in requests]
    names = [variant.name for variant in variants]
    # Objects of one class are told apart by their settings; a lone one keeps its class's name.
    return distinct([_with_settings(v) if names.count(v.name) > 1 else v for v in variants])


def distinct(variants: list[Variant]) -> list[Variant]:
    if strange := [variant.name for variant in variants if not METHOD_NAME.fullmatch(variant.name)]:
        raise UserError(f"methods: {strange[0]!r} cannot name a folder. Write it as sft@lr=1e-3.")
    require_distinct([variant.name for variant in variants])
    return variants


def require_distinct(names: list[str]) -> None:
    if len({name.casefold() for name in names}) < len(names):  # as some file systems see them
        raise UserError(f"methods: a name occurs twice in {', '.join(names)}. Give each once.")


def config_for(name: str, sections: Sequence[str], config: Config) -> Config:
    """`config` with those of the settings after each `@` in `name` that are its own."""
    known, given = _keys(sections), parse_assignments(name.split("@")[1:])
    return with_overrides(config, {at: given[key] for key in given if (at := _find(key, known))})


def assigned(name: str, sections: Sequence[str], own: Sequence[str] = ()) -> dict[str, Any]:
    """The settings after each `@` in `name`, by their whole names. `own` are a user's classes'."""
    known, values = [*_keys(sections), *own], {}
    for key, value in parse_assignments(name.split("@")[1:]).items():
        if not (found := _find(key, known)):
            raise UserError(f"methods: {name} has no setting {key!r}. It has {', '.join(known)}.")
        if found not in own and (hidden := _find(key, own)):
            log.warning("%s sets %s. For the class's own, write @%s=….", name, found, hidden)
        values[found] = value
    return values


def _keys(sections: Sequence[str]) -> list[str]:
    """Any variant may have a seed of its own."""
    keys = setting_defaults()
    return [*(key for name in sections for key in keys if key.startswith(f"{name}.")), "seed"]


def _find(key: str, known: Sequence[str]) -> str | None:
    return next((whole for whole in known if key in (whole, whole.partition(".")[2])), None)


def _resolve(request: Request, config: Config) -> Variant:
    parts: list[Part] = []
    suffix = ""
    for piece in request if isinstance(request, tuple) else [request]:
        if isinstance(piece, Method):
            parts.append(Part(type(piece).__name__, [piece], fingerprint(piece)))
        else:
            suffix += _parse(str(piece), parts)
    # Only names that other code looks for, so that a user's own `Replay` keeps its name.
    reserved = {*BASELINES[config.task], "sft", "speakgr", "adaptive"}
    if taken := reserved & {part.name.casefold() for part in parts if part.source}:
        raise UserError(f"methods: the name {min(taken)} is built in. Rename your class.")
    name, makers = (
        "+".join(part.name for part in parts) + suffix,
        [m for p in parts for m in p.made],
    )
    classes = [maker for maker in makers if not isinstance(maker, Method)]
    own = [key for cls in classes for key in own_settings(cls)]
    values = assigned(name, [*(s for maker in makers for s in maker.sections), "train"], own)
    methods = [maker if isinstance(maker, Method) else construct(maker, values) for maker in makers]
    method = Combined(*methods) if len(methods) > 1 else methods[0]
    sections = (*method.sections, "train", *{"seed"} & values.keys())
    config = config_for(name, sections, config)
    require_tracker(config.train.tracker)
    if config.train.fsdp and method.needs_whole_weights:
        raise UserError(f"train.fsdp: {name} needs whole weights. Ask for {name}@fsdp=false.")
    if config.recommends and method.converses:
        raise UserError(f"methods: {name} answers from documents, not histories. Choose nullspace.")
    source = "+".join(part.source for part in parts if part.source)
    return Variant(name, method, config, source or None, sections)


def _parse(request: str, parts: list[Part]) -> str:
    """Add the parts of `a+b@key=value` to `parts`, and return the `@key=value`."""
    if not (match := PART.match(request)):
        raise UserError(
            f"methods: there is no method {request!r}. Choose from {', '.join(BUILT_IN)}, "
            "or give your own as my_loss.py:MyLoss."
        )
    built_in, file, name, plus = match.groups()
    if built_in:
        parts.append(Part(built_in, BUILT_IN[built_in]))
    else:
        source = checksum(read_text(Path(file)))
        parts.append(Part(name, [load_class(Path(file), name)], source))
    return _parse(request[match.end() :], parts) if plus else request[match.end() :]


def _with_settings(variant: Variant) -> Variant:
    name = variant.name
    for part in parts_of(variant.method):
        for key, setting in own_settings(type(part)).items():
            if isinstance(value := getattr(part, setting.name, None), int | float | str):
                is_hidden = _find(setting.name, _keys(variant.sections))
                name += f"@{key if is_hidden else setting.name}={value}"
    return replace(variant, name=name)
