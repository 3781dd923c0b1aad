"""Paths that a release made public, and where their modules live today."""

import re
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "speakgr.adding": "speakgr.experiment.adding",
    "speakgr.benchmarking": "speakgr.experiment.benchmarking",
    "speakgr.callbacks": "speakgr.training.callbacks",
    "speakgr.correction": "speakgr.model.correction",
    "speakgr.exam": "speakgr.serving.answers",
    "speakgr.foreign": "speakgr.measure.checkpoints",
    "speakgr.kernel": "speakgr.headless.kernel",
    "speakgr.recommending": "speakgr.serving.recommending",
    "speakgr.stored": "speakgr.runs.documents",
    "speakgr.sweeps": "speakgr.report.sweeps",
    "speakgr.tables": "speakgr.report.tables",
}
FORMERLY = {new: old for old, new in MOVED.items()} | {
    "speakgr.model.drift": "speakgr.measure.drift",
    "speakgr.model.network": "speakgr.model",
    "speakgr.serving.searching": "speakgr.serving",
    "speakgr.training.loop": "speakgr.training",
}


def former_path(module: str) -> str:
    """Where a module was before it had a folder. Stored fingerprints spell it that way."""
    folder = r"\.(experiment|model|readers|runs|serving|training|utils)(?=\.)"
    return FORMERLY.get(module) or re.sub(folder, "", module)


class OldPaths:
    """An importer that gives the very same module under its old path, and only when asked."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, placeholder: ModuleType) -> None:
        sys.modules[placeholder.__name__] = import_module(MOVED[placeholder.__name__])
