"""Load a user's file of methods, so that its helpers and patches reach no other method."""

import importlib
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from speakgr.experiment.code import speakgr_namespaces
from speakgr.experiment.own_code import is_users, own_checksum
from speakgr.utils.files import read_text

ABSENT = object()


class MethodFile:
    """Runs the file as Python would run a script, so that it can import the modules beside it."""

    def __init__(self, path: Path) -> None:
        read_text(path)  # so that a missing or unreadable file gets a plain message
        self.path = path.resolve()
        self.helpers: dict[str, ModuleType] = {}  # the user's modules that it has loaded
        self.patches: dict[tuple[object, str], object] = {}  # what it has replaced in speakgr
        with self.active():
            self.names: dict[str, Any] = runpy.run_path(str(self.path))

    def checksum(self, method: type) -> str:
        """Return the checksum of one of its classes, which covers the file and its helpers."""
        files = [str(self.path), *(helper.__file__ or "" for helper in self.helpers.values())]
        with self.active():
            return own_checksum(method, files, list(self.patches.values()))

    @contextmanager
    def active(self) -> Iterator[None]:
        """Put its helpers and its patches in place, and take them out again afterwards."""
        with self._helpers(), self._patches():
            yield

    @contextmanager
    def _helpers(self) -> Iterator[None]:
        """Make the modules beside the file importable, and hide any others of their names."""
        folder = str(self.path.parent)
        importlib.invalidate_caches()  # a helper may be newer than Python's list of the folder
        hidden = _take_out(set(filter(self._has_namesake, list(sys.modules))))
        others = set(sys.modules)
        sys.modules.update(self.helpers)
        sys.path.insert(0, folder)
        was_off = sys.dont_write_bytecode
        sys.dont_write_bytecode = True  # cached bytecode hides an edit made within one second
        try:
            yield
        finally:
            self.helpers |= _take_out(set(filter(_is_helper, sys.modules.keys() - others)))
            sys.modules.update(hidden)
            sys.path.remove(folder)
            sys.dont_write_bytecode = was_off

    def _has_namesake(self, package: str) -> bool:
        """Return whether a loaded module of the user's has the name of another beside the file."""
        if not _is_helper(package):
            return False
        beside = PathFinder.find_spec(package, [str(self.path.parent)])
        loaded = Path(sys.modules[package].__file__ or "").resolve()
        return bool(beside and beside.origin and Path(beside.origin).resolve() != loaded)

    @contextmanager
    def _patches(self) -> Iterator[None]:
        """Apply the file's changes to speakgr. Afterwards, record any new ones and undo all."""
        before = {owner: dict(vars(owner)) for owner in speakgr_namespaces()}
        for (owner, name), value in self.patches.items():
            setattr(owner, name, value)
        try:
            yield
        finally:
            for owner, originals in before.items():
                for name, value in list(vars(owner).items()):
                    original = originals.get(name, ABSENT)
                    if value is original or (original is ABSENT and _is_pythons(name, value)):
                        continue
                    self.patches[owner, name] = value
                    if original is ABSENT:
                        delattr(owner, name)
                    else:
                        setattr(owner, name, original)


def _is_helper(name: str) -> bool:
    """Return whether this names a loaded top-level module or package of the user's."""
    spec = getattr(sys.modules[name], "__spec__", None)
    if not spec or "." in name or name == "__main__":
        return False
    # A package without `__init__.py` has only its folders.
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    return any(is_users(name, place) for place in places)


def _take_out(packages: set[str]) -> dict[str, ModuleType]:
    """Remove these packages and their submodules from `sys.modules`, and return them."""
    names = [name for name in sys.modules if name.partition(".")[0] in packages]
    return {name: sys.modules.pop(name) for name in names}


def _is_pythons(name: str, value: object) -> bool:
    """Return whether Python itself adds such an attribute, as it does for a new submodule."""
    return isinstance(value, ModuleType) or (name.startswith("__") and not callable(value))
