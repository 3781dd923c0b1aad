"""Checksums of the code that a result comes from: the user's own, and any edit of ours.

They are taken of syntax trees, so comments, docstrings, layout and Python's version play no part.
"""

import ast
import hashlib
import importlib
import inspect
import linecache
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import psutil
import torch

from speakgr.errors import UserError
from speakgr.utils.bytecode import instructions, nested_code
from speakgr.utils.files import Checksums, checksum, read_json, write_json

OWN = "its own code"
PACKAGE = Path(__file__).parents[1]
STAMP = PACKAGE / "released.json"  # each module's checksum at the release
LOADED = {
    ".".join(path.relative_to(PACKAGE.parent).parts).removesuffix(".py"): path.read_bytes()
    for path in PACKAGE.rglob("*.py")
}
# Settings are compared by their values, and the registry would lead to every method.
NOT_FOLLOWED = {"speakgr.__init__", "speakgr.config", "speakgr.errors", "speakgr.methods.__init__"}
RESTART = "{} was edited after Python had loaded it. Restart Python, or the notebook's kernel."


def code_of(own: Sequence[object], modules: Iterable[str]) -> Checksums:
    """A checksum of all that a user's classes or objects reach, and one of each edited module.

    Those are the modules of ours that `own` or `modules` use, and that differ from the release's.
    """
    reach = _Reach({getattr(one, "__module__", "__main__").partition(".")[0] for one in own})
    code = {OWN: reach.checksum(own)} if own else {}
    return code | _edits([*modules, *reach.modules])


def effects(source: str, names: Mapping[str, object]) -> list[object]:
    """A file's statements that change something outside it, and the values that they name."""
    found: list[object] = []
    for statement in ast.parse(source).body:
        is_patch = isinstance(statement, ast.Assign) and type(statement.targets[0]) is not ast.Name
        if is_patch or (isinstance(statement, ast.Expr) and not _is_docstring(statement)):
            read = (node.id for node in ast.walk(statement) if isinstance(node, ast.Name))
            found.append([statement, *map(names.get, read)])
    return found


def stamp() -> None:
    """Declare the package to be a release: results from it, as from any other, stay valid."""
    write_json(STAMP, {name: _module(LOADED[name])[0] for name in sorted(LOADED)})


def _edits(waiting: list[str]) -> Checksums:
    if not STAMP.exists():
        return {}
    released = read_json(STAMP)
    found: Checksums = {}
    for module in waiting:  # which grows
        for name in {module, f"{module}.__init__"} & LOADED.keys() - NOT_FOLLOWED - found.keys():
            found[name], imports = _module(LOADED[name])
            waiting += imports
            path = PACKAGE.parent / f"{name.replace('.', '/')}.py"
            if _module(path.read_bytes())[0] != found[name]:
                raise UserError(RESTART.format(path))
    return {name: found[name] for name in sorted(found) if found[name] != released.get(name)}


@cache
def _module(source: bytes) -> tuple[str, list[str]]:
    """Its checksum, and the names that it imports."""
    tree = ast.parse(source)
    return checksum(str(_plain(tree))), list(_imports(tree))


def _imports(tree: ast.AST) -> Iterator[str]:
    """`from a import b` gives both a and a.b, which may be a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (module := "." * node.level + (node.module or ""))
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _plain(node: object) -> object:
    """A syntax tree as JSON, without docstrings, or the empty fields that a newer Python adds."""
    if isinstance(node, list):
        return [_plain(one) for one in node if not _is_docstring(one)]
    if isinstance(node, ast.JoinedStr):  # Python 3.12 may add empty text to an f-string
        return ["f", _plain([one for one in node.values if getattr(one, "value", None) != ""])]
    if isinstance(node, ast.AST):
        fields = {key: _plain(value) for key, value in ast.iter_fields(node) if value is not None}
        return [type(node).__name__, {key: value for key, value in fields.items() if value}]
    return ascii(node)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


class _Reach:
    """Follows a value through its attributes, and through the names that a user's code reads.

    Another package's function or class counts by its name alone.
    """

    def __init__(self, packages: set[str]) -> None:
        self.packages = {"__main__", *packages}  # the user's, wherever they are installed
        self.modules: set[str] = set()  # those of ours that it has come to
        self.known: dict[int, tuple[object, str]] = {}  # holds each value, so that its id is its

    def checksum(self, value: object) -> str:
        if isinstance(value, None | int | float | complex | str | bytes):
            return ascii(value)
        if id(value) not in self.known:
            self.known[id(value)] = value, "a cycle"
            self.known[id(value)] = value, checksum([*map(self.checksum, self._parts(value))])
        return self.known[id(value)][1]

    def _parts(self, value: Any) -> Iterable[object]:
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
            case ast.AST():
                return [checksum(_plain(value))]
            case ModuleType():
                return _members(value) if self._is_own(value.__name__) else [value.__name__]
            case type() if self._is_own(value.__module__):
                return [value.__bases__, *_members(value)]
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

    def _function(self, function: FunctionType) -> list[object]:
        closure = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it has no value yet
                closure.append(cell.cell_contents)
        if not self._is_own(function.__globals__.get("__name__", "")):
            return [function.__qualname__, getattr(function, "__wrapped__", closure)]
        steps = instructions(function.__code__)
        names = [name for kind, name in steps if kind in ("LOAD_GLOBAL", "LOAD_NAME")]
        outer = {name: function.__globals__.get(name) for name in sorted(names)}
        definitions = _definitions(function)
        for name in (name for tree in definitions for name in _imports(tree)):
            with suppress(ImportError):
                outer[name] = importlib.import_module(name, function.__globals__.get("__package__"))
        code = checksum(_plain(definitions) or steps)
        return [code, function.__defaults__, function.__kwdefaults__, closure, outer]

    def _is_own(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package == "speakgr":
            self.modules.add(module)
            return False
        place = Path(getattr(sys.modules.get(package), "__file__", None) or "")
        is_installed = {"site-packages", "dist-packages"} & set(place.parts)
        return package in self.packages or not (is_installed or package in sys.stdlib_module_names)


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, Mapping | set) and not value)


def _members(owner: object) -> list[tuple[str, object]]:
    """Those of a class or a module, without what Python, a dataclass or an enum adds to it."""
    found = []
    for name, member in sorted(vars(owner).items()):
        place = inspect.unwrap(member).__code__.co_qualname if inspect.isfunction(member) else ""
        is_written = place.endswith(f"{getattr(owner, '__name__', '')}.{name}")
        if is_written or not (name.startswith("_") and name.endswith("_")):
            found.append((name, member))
    return found


def _definitions(function: FunctionType) -> list[ast.AST]:
    """The `def` or the lambdas where it begins. Code from `exec` or `python -c` has none."""
    code = function.__code__
    file = code.co_filename
    line = code.co_firstlineno
    linecache.checkcache(file)
    source = "".join(linecache.getlines(file))
    entry: Any = linecache.cache.get(file)  # its size and its time, which a notebook's cell lacks
    if entry and (entry[1] or 0) > psutil.Process().create_time():
        # The file may no longer say what is running, or say it on other lines.
        now = nested_code(compile(source, file, "exec", dont_inherit=True))
        same = [one.co_firstlineno for one in now if instructions(one) == instructions(code)]
        if not same:
            raise UserError(RESTART.format(file))
        line = line if line in same else same[0]
    return [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and line == min(one.lineno for one in [node, *getattr(node, "decorator_list", [])])
    ]
