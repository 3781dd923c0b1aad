"""Where a run's inputs lie, whatever the working folder, and wherever the run has been moved."""

import os
from contextlib import suppress
from pathlib import Path

from speakgr.config import Config, flatten
from speakgr.utils.files import locate

SETTINGS = (
    *("data.source", "data.queries", "data.judgments", "recommend.items", "model.name"),
    *("language.text", "language.other_text", "language.prompts", "language.drift_text"),
    *("sids.embedder", "sids.embeddings", "sids.file"),
    *("pseudo_queries.file", "pseudo_queries.model"),
)
# These keep their meaning beside a file of the same name.
BUILT_IN = ("tiny", "hashed", "sample", "sample-shop", "xquad", "xquad-small")
Places = dict[str, list[str]]  # by setting: its path from the run folder, and its absolute path


def _names(config: Config) -> dict[str, str]:
    values = flatten(config.model_dump()) | {"language.text": config.language_text}
    return {key: values[key] for key in SETTINGS if values[key] and values[key] not in BUILT_IN}


def _located(name: str) -> Path | None:
    with suppress(OSError, RuntimeError):  # in the home of someone else, or of no one here
        return locate(name)
    return None


def _absolute(path: Path) -> str:
    """A link keeps its own name, whose suffix says how to read it."""
    return os.path.normpath(path.parent.resolve() / path.name)


def places_of(config: Config, folder: Path) -> Places:
    """For the settings that name a file or a folder."""
    places = {}
    for key, name in _names(config).items():
        if (path := _located(name)) and path == Path(name).expanduser():  # not by SPEAKGR_DATA
            places[key] = [absolute := _absolute(path)]
            with suppress(ValueError):  # on another drive
                places[key].insert(0, Path(os.path.relpath(absolute, folder.resolve())).as_posix())
    return places


def find_inputs(config: Config, folder: Path, places: Places | None) -> dict[str, str]:
    """The absolute path that each of a run's own settings now has, if it can be found.

    An older run has no `places`. It was most likely started from one of the folders above it.
    """
    run, found = folder.resolve(), {}
    for key, name in _names(config).items():
        if places is None:
            tries = [path] if (path := _located(name)) else [root / name for root in run.parents]
        else:
            tries = [run / place for place in places.get(key, [])]
        if existing := [path for path in tries if _located(str(path))]:
            found[key] = _absolute(existing[0])
    return found


def leads_to(name: str | None, path: str) -> bool:
    """Whether a setting's value means that file, from this working folder."""
    here = _located(name) if name else None
    return here is not None and here.samefile(path)
