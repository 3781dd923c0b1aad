"""A user's own method: loading it, its settings, and what its result is tied to."""

import inspect
import re
import runpy
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor

from speakgr.config import checking_settings
from speakgr.errors import UserError
from speakgr.methods import Method
from speakgr.utils.files import checksum


def load_class(path: Path, name: str) -> type[Method]:
    found = runpy.run_path(str(path)).get(name)
    if not (inspect.isclass(found) and issubclass(found, Method)):
        raise UserError(f"{path} has no class {name} that extends speakgr.methods.Method. Add it.")
    return found


def own_settings(cls: type[Method]) -> dict[str, inspect.Parameter]:
    """The arguments of its constructor, by names such as `Mine.strength`."""
    found = inspect.signature(cls).parameters.values()
    named = (one for one in found if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY))
    return {f"{cls.__name__}.{one.name}": one for one in named}


def construct(cls: type[Method], values: dict[str, Any]) -> Method:
    """A value must fit its annotation; or, without one, be a number where the default is."""
    arguments = {}
    for key, setting in own_settings(cls).items():
        if key in values:
            kind = setting.annotation
            if kind is setting.empty or isinstance(kind, str):
                kind = float if type(setting.default) in (int, float) else Any
            with checking_settings(key):
                checked = TypeAdapter(kind).validate_python(values[key])
            arguments[setting.name] = values[key] if checked == values[key] else checked
        elif setting.default is setting.empty:
            raise UserError(
                f"methods: {key} has no default. Add @{setting.name}=value to its name."
            )
    return cls(**arguments)


def fingerprint(method: Method) -> str:
    """The code and attributes of a user's class, member by member: a notebook has no file."""
    members = dict(vars(method))
    for cls in type(method).__mro__[:-1]:
        if not cls.__module__.startswith("speakgr."):
            for name, member in vars(cls).items():
                function = getattr(member, "__func__", None) or getattr(member, "fget", member)
                if inspect.isfunction(function) or not name.endswith("__"):
                    members[f"{cls.__name__}.{name}"] = function
    return checksum({name: _describe(member) for name, member in sorted(members.items())})


def _describe(value: object) -> object:
    """Something that changes with `value`, and is the same in another process."""
    if isinstance(value, Tensor):
        return value.tolist()
    if not inspect.isfunction(value):
        return re.sub(r" at 0x\w+", "", repr(value))
    try:
        code = inspect.getsource(value)
    except OSError:  # generated code, such as a dataclass's __init__
        return value.__code__.co_code.hex()
    outer = inspect.getclosurevars(value)
    read = sorted({**outer.globals, **outer.nonlocals}.items())
    return [code, [pair for pair in read if isinstance(pair[1], int | float | str)]]
