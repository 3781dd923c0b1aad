"""What earlier releases stored, in today's format. No other module knows that a run has an age.

It works in memory, so a read-only folder opens as it is.
"""

import dis
import inspect
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any

from speakgr.config import SAMPLES, flatten, setting_defaults, stored_config
from speakgr.errors import UserError
from speakgr.runs.identity import binding
from speakgr.runs.paths import absolute, input_names, located
from speakgr.utils.files import checksum, read_text

if TYPE_CHECKING:
    from speakgr.runs import Row, Run

FORMAT_VERSION = 2

# What runs did before they had each of these settings. A new setting gets a line here, unless
# its whole section is new. No line ever changes.
BEFORE: dict[str, Any] = {
    "task": "retrieval",
    "data.held_out": "spans",
    "data.markdown": False,
    "data.passage_overlap": 0.2,
    "data.passage_words": 0,
    "model.sid_start": "noise",
    "sids.per_code": None,
    "pseudo_queries.form": "spans",
    "pseudo_queries.max_tokens": 32,
    "train.constant_lr": None,
    "train.cosine_steps": None,
    "train.min_lr": 0.0,
    "train.optimiser": "adamw",
    "speak.passage_every": 0,
    "speak.positions": "sampled",
    "speak.text": "sampled",
    "nullspace.budget": None,
    "evaluation.chat_prompts": 0,
    "evaluation.reread": 0,
}
# Other values that a setting had by default, in any profile, up to version 0.2. Those runs did not
# record what they were asked for, so a default that has changed since gets a line here.
FORMER_DEFAULTS: dict[str, list[Any]] = {
    "language.text": ["wikitext-2"],
    "model.bfloat16": [False],
    "train.min_steps": [50],
    "speak.max_tokens": [32],
    "speak.prompts": [6],
}
# Where the modules of `model` were, as the checksum of an object that holds their classes has it.
MOVED = {"network": "model", "distance": "measure.distance", "drift": "measure.drift"}


def manifest(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    if (found := stored["format_version"]) > FORMAT_VERSION:
        raise UserError(
            f"{folder} has format version {found}, and this speakgr reads up to "
            f"{FORMAT_VERSION}. Upgrade speakgr, or choose another folder."
        )
    settings = flatten(stored["config"])
    added: dict[str, Any] = {}
    if "asked" not in stored:
        is_wikitext = settings["language.text"] == "auto" and settings["data.source"] not in SAMPLES
        if not settings.pop("language.raw", False) and is_wikitext:
            settings["language.text"] = "wikitext-2"
        added["asked"] = [key for key, value in settings.items() if not _was_default(key, value)]
    config = stored_config(BEFORE | settings)
    added["config"] = config.model_dump(mode="json")
    if "paths" not in stored:
        added["paths"] = {key: _places(name, folder) for key, name in input_names(config).items()}
    return stored | added


def _was_default(key: str, value: object) -> bool:
    return (key, value) in BEFORE.items() or value in FORMER_DEFAULTS.get(key, [])


def _places(name: str, folder: Path) -> list[str]:
    """A run was most likely started from the working folder, or from one of those above it."""
    if path := located(name):
        return [absolute(path)]
    return [str(root / name) for root in folder.resolve().parents]


def record(stored: dict[str, Any]) -> dict[str, Any]:
    """A method's `settings.json`. Only `is_source_of` can tell whose code its `source` is."""
    settings = binding(setting_defaults() | BEFORE, stored["sections"]) | stored["settings"]
    code = {"its own code": stored["source"]} if stored.get("source") else {}
    return {"hardware": {}, "code": code} | stored | {"settings": settings}


def row(stored: "Row", run: "Run") -> "Row":
    if stored.get("steps") and "merges" not in stored:
        history = run.history(stored["method"])
        merged = [step["merged"] for step in history if "merged" in step]
        stored["merges"] = sum(map(bool, merged)) if merged else None
    return stored


def is_source_of(record: dict[str, Any], own: Sequence[Any]) -> bool:
    """Whether version 0.2, or an earlier one, made `record` from a user's files and objects."""
    if not record.get("source") or len(sources := record["source"].split("+")) != len(own):
        return False
    return all(
        source in _sources(one, name) for source, (name, one) in zip(sources, own, strict=True)
    )


def _sources(own: Any, name: str) -> Iterator[str]:
    """Those of a file; or of an object, as `run` took it and as `open_lesson` did."""
    if isinstance(own, Path):
        yield checksum(read_text(own))
        return
    members = dict(vars(own))
    for cls in type(own).__mro__[:-1]:
        if not cls.__module__.startswith("speakgr."):
            for key, member in vars(cls).items():
                function = getattr(member, "__func__", None) or getattr(member, "fget", member)
                if inspect.isfunction(function) or not key.endswith("__"):
                    members[f"{cls.__name__}.{key}"] = function
    reads = {f"{name}._reads_{key}_": value for key, value in _reads(own).items()}
    for found in (members, members | reads):
        yield checksum({key: _described(found[key]) for key in sorted(found)})


def _described(value: Any) -> object:
    if _is_tensor(value):
        return value.tolist()
    if not inspect.isfunction(value):
        text = re.sub(r" at 0x\w+", "", repr(value))
        return re.sub(
            r"speakgr\.model\.(\w+)", lambda at: f"speakgr.{MOVED.get(at[1], at[1])}", text
        )
    try:
        code = inspect.getsource(value)
    except OSError:
        return value.__code__.co_code.hex()
    outer = inspect.getclosurevars(value)
    read = sorted({**outer.globals, **outer.nonlocals}.items())
    return [code, [pair for pair in read if isinstance(pair[1], int | float | str)]]


def _is_tensor(value: object) -> bool:
    return hasattr(type(value), "requires_grad")


def _reads(method: object) -> dict[str, Any]:
    module = type(method).__module__
    found: dict[str, Any] = {}
    waiting = _functions(method, module)
    for function in waiting:  # which grows
        for name in _global_names(function.__code__):
            value = function.__globals__.get(name)
            if isinstance(value, int | float | str | list | tuple | dict) or _is_tensor(value):
                found[name] = value
            elif getattr(value, "__module__", None) == module:
                new = [one for one in _functions(value, module) if one not in waiting]
                found |= {f"{name}.{one.__name__}": one for one in new}
                waiting += new
    return found


def _functions(value: Any, module: str) -> list[Any]:
    members = [value]
    for owner in (value, *inspect.getmro(value if inspect.isclass(value) else type(value))):
        own = getattr(owner, "__dict__", {})
        members += [own[name] for name in own if name == "__call__" or not name.endswith("__")]
    plain = (inspect.unwrap(getattr(one, "fget", None) or one) for one in members)
    return [one for one in plain if inspect.isfunction(one) and one.__module__ == module]


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)
