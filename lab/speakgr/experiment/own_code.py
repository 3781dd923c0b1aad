"""Take the checksum of a user's method: its files, its cells, and the values it holds or reads.

A file counts whole, with every module of the user's that it imports. A notebook or a script also
starts the run and shows it, so only those of its definitions count that the method uses.
"""

import ast
import hashlib
import inspect
import linecache
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

from speakgr.data.checksums import checksum
from speakgr.experiment.code import (
    file_checksums,
    first_line,
    instructions,
    speakgr_namespaces,
    tree_checksum,
)

STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def own_checksum(method: object, files: Iterable[str] = (), values: Sequence[object] = ()) -> str:
    """Return the checksum of a method's class or object, with any further files and values."""
    package = method.__module__.partition(".")[0]
    own = _OwnCode(None if package == "speakgr" else package)
    for file in files:
        own.add_file(file)
    used = own.checksum([method, list(values), own.replacements()])
    return checksum([used, sorted(set(file_checksums(own.files).values()))])


def is_users(module: str, file: str | None = None) -> bool:
    """Return whether a module is the user's: neither ours, nor Python's, nor an installed one."""
    package = module.partition(".")[0]
    if package == "__main__":
        return True
    file = file or getattr(sys.modules.get(package), "__file__", None) or ""
    is_installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    is_pythons = package in sys.stdlib_module_names or Path(file).is_relative_to(STANDARD_LIBRARY)
    return not (is_installed or is_pythons or package == "speakgr")


class _OwnCode:
    """Takes checksums of values, and gathers the user's files that they come from.

    Another package's function or class counts by its name alone.
    """

    def __init__(self, package: str | None) -> None:
        self.package = package  # the method's, which is the user's even if it is installed
        self.files: set[str] = set()
        self.known: dict[int, tuple[object, str]] = {}  # keeps each value, so that no id is reused

    def is_own(self, module: str, file: str | None = None) -> bool:
        """Return whether a module is the user's, or belongs to the method's own package."""
        return module.partition(".")[0] == self.package or is_users(module, file)

    def replacements(self) -> list[tuple[str, object]]:
        """Return the user's functions that stand in speakgr in place of its own, by name."""
        found: dict[str, object] = {}
        for owner in speakgr_namespaces():
            for name, value in vars(owner).items():
                is_own = inspect.isfunction(value) and self.is_own(_module_of(value))
                if (is_own or isinstance(value, partial)) and not _is_special(name):
                    found[name] = value
        return sorted(found.items())

    def add_file(self, file: str | None) -> None:
        """Add a Python file, and all the user's modules that it imports."""
        if file and file.endswith(".py") and file not in self.files and Path(file).is_file():
            self.files.add(file)
            self.add_imports(ast.parse(Path(file).read_bytes(), file), Path(file))

    def add_imports(self, tree: ast.AST, file: Path) -> None:
        """Add the user's modules that `tree` imports anywhere, without running any of them."""
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._add_module(alias.name, None)
            elif isinstance(node, ast.ImportFrom):
                folders = [str(file.absolute().parents[node.level - 1])] if node.level else None
                for alias in node.names:  # which may be a module itself
                    self._add_module(f"{node.module or ''}.{alias.name}".lstrip("."), folders)

    def _add_module(self, name: str, folders: list[str] | None) -> None:
        """Add the files of `a` and `a.b`. With `folders`, the name is relative to those."""
        for part in name.split("."):
            if folders is None:
                loaded = sys.modules.get(part)
                spec = loaded.__spec__ if loaded else find_spec(part)
            else:
                spec = PathFinder.find_spec(part, folders)
            if not spec or (folders is None and not self.is_own(part, spec.origin)):
                return
            self.add_file(spec.origin)
            folders = list(spec.submodule_search_locations or [])

    def checksum(self, value: object) -> str:
        """Return the checksum of a value, from those of its parts."""
        if isinstance(value, None | int | float | complex | str | bytes):
            return ascii(value)
        if id(value) not in self.known:
            self.known[id(value)] = value, "a cycle"  # for any part that refers back to the value
            of_parts = [self.checksum(part) for part in self._parts(value)]
            self.known[id(value)] = value, checksum(of_parts)
        return self.known[id(value)][1]

    def _parts(self, value: Any) -> Iterable[object]:
        """Return the smaller values that decide how `value` behaves."""
        match value:
            case os.PathLike():
                return [os.fspath(value)]
            case torch.Tensor():
                content = value.detach().cpu().contiguous().flatten().view(torch.uint8)
                digest = hashlib.sha256(content.numpy().data).hexdigest()
                return [str(value.dtype), *value.shape, digest]
            case set() | frozenset():
                return sorted(map(self.checksum, value))
            case dict() if type(value) is dict:  # torch's modules hold empty ones that come and go
                return [pair for pair in value.items() if not _is_empty(pair[1])]
            case list() | tuple() if type(value) in (list, tuple):
                return value
            case ModuleType() if self.is_own(value.__name__):
                self.add_file(vars(value).get("__file__"))
                return [pair for pair in _members(value) if not self._is_imported(pair[1])]
            case ModuleType():
                return [value.__name__]
            case type() if self.is_own(value.__module__):
                if value.__module__ != "__main__":
                    self.add_file(getattr(sys.modules.get(value.__module__), "__file__", None))
                return [value.__bases__, _fields(value), *_members(value)]
            case type():
                return [value.__qualname__]
            case FunctionType():
                return self._function(value)
            case MethodType():
                return [value.__func__, value.__self__]
            case property():
                return [value.fget, value.fset]
            case cached_property():
                return [value.func]
        if inspect.getattr_static(value, "__wrapped__", None):
            return [type(value), value.__wrapped__, *_members(value)]
        try:
            saved = value.__reduce_ex__(4)  # as pickle would: how to make it again, and its state
        except Exception:  # such as an open file, or a lock
            return [type(value), getattr(value, "__name__", None), getattr(value, "__dict__", None)]
        return [list(one) if isinstance(one, Iterator) else one for one in saved]

    def _is_imported(self, member: Any) -> bool:
        """Return whether it is another package's module or class, which an annotation may need."""
        if inspect.ismodule(member):
            return not self.is_own(member.__name__)
        return inspect.isclass(member) and not self.is_own(member.__module__)

    def _function(self, function: FunctionType) -> list[object]:
        """Return a function's definition, and the values that it reads from outside itself."""
        closure = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it has no value yet
                closure.append(cell.cell_contents)
        if not self.is_own(_module_of(function)):
            return [function.__qualname__, getattr(function, "__wrapped__", closure)]

        code = function.__code__
        line = first_line(code)
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
        definitions = _definitions(tree, line)
        file = function.__globals__.get("__file__")
        if file and _module_of(function) != "__main__":
            self.add_file(str(file))
        importers = [tree] if file else definitions  # a cell's other imports are not its own
        for importer in importers:
            self.add_imports(importer, Path(code.co_filename))
        steps = instructions(code)
        names = sorted(name for kind, name in steps if kind in ("LOAD_GLOBAL", "LOAD_NAME"))
        read = {name: function.__globals__.get(name) for name in names}
        written = list(map(tree_checksum, definitions)) or steps  # `exec` leaves no source
        return [written, function.__defaults__, function.__kwdefaults__, closure, read]


def _module_of(function: FunctionType) -> str:
    """Return the name of the module that defines it. `wraps` may have changed its `__module__`."""
    return function.__globals__.get("__name__", "")


def _definitions(tree: ast.AST, line: int) -> list[ast.AST]:
    """Return the `def` or the lambdas that begin on this line."""
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and line == min(one.lineno for one in [node, *getattr(node, "decorator_list", [])])
    ]


def _members(owner: object) -> list[tuple[str, object]]:
    """Return a class's or module's members, without those that Python, a dataclass or enum adds."""
    found = []
    for name, member in sorted(vars(owner).items()):
        place = inspect.unwrap(member).__code__.co_qualname if inspect.isfunction(member) else ""
        if not _is_special(name) or place.endswith(f"{getattr(owner, '__name__', '')}.{name}"):
            found.append((name, member))
    return found


def _fields(cls: type) -> list[tuple[object, ...]]:
    """Return the names and defaults of a dataclass's or a pydantic model's fields, in order."""
    fields = vars(cls).get("__dataclass_fields__") or vars(cls).get("__pydantic_fields__", {})
    return [(name, field.default, field.default_factory) for name, field in fields.items()]


def _is_special(name: str) -> bool:
    """Return whether a name is of the kind that Python or `enum` keeps for itself."""
    return name.startswith("_") and name.endswith("_")


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, Mapping | set) and not value)
