"""Find a run's inputs from any working folder, and after the run or its inputs have moved."""

import os
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from speakgr.config import Config, flatten, stored_config
from speakgr.data.locating import locate
from speakgr.utils.files import JsonObject

SETTINGS = (
    "data.source", "data.queries", "data.judgments", "recommend.items", "model.name",
    "language.text", "language.other_text", "language.prompts", "language.drift_text",
    "sids.embedder", "sids.embeddings", "sids.file",
    "pseudo_queries.file", "pseudo_queries.model",
)  # fmt: skip
# These keep their meaning beside a file of the same name.
BUILT_IN = ("tiny", "hashed", "sample", "sample-shop", "xquad", "xquad-small", "nq-open")
Places = dict[str, list[str]]  # by setting: paths to try in turn, absolute or from the run folder


def input_names(config: Config) -> dict[str, str]:
    """Return the values of the settings that may name a file or a folder."""
    values = config.values() | {"language.text": config.language_text}
    return {key: values[key] for key in SETTINGS if values[key] and values[key] not in BUILT_IN}


def located(name: str | Path) -> Path | None:
    """Return the file or folder that `name` means, or None if none can be found."""
    with suppress(OSError, RuntimeError):  # another user's home, or an unknown user's
        return locate(str(name))
    return None


def absolute(path: Path) -> str:
    """Return an absolute path in which the folders' links are resolved.

    A link to the file itself keeps its own name, whose suffix says how to read it.
    """
    return os.path.normpath(path.parent.resolve() / path.name)


def ways_to(path: str | Path, folder: Path) -> list[str]:
    """Return an absolute path both relative to `folder` and as it is.

    The first still holds if the two move together, and the second if the folder moves alone.
    """
    with suppress(ValueError):  # on another drive
        return [Path(os.path.relpath(path, folder.resolve())).as_posix(), str(path)]
    return [str(path)]


def places_of(config: Config, folder: Path) -> Places:
    """Return the paths to record in the manifest for each input that is a local file or folder."""
    places = {}
    for key, name in input_names(config).items():
        path = located(name)
        if path and path == Path(name).expanduser():  # and was not found through SPEAKGR_DATA
            places[key] = ways_to(absolute(path), folder)
    return places


def find_inputs(folder: Path, places: Places) -> dict[str, str]:
    """Return, for each setting, the absolute path of the first of its places that exists."""
    found: dict[str, str] = {}
    for key, tries in places.items():
        for path in (folder.resolve() / place for place in tries):
            if located(path):
                found.setdefault(key, absolute(path))
    return found


def leads_to(name: str | None, path: str) -> bool:
    """Return whether a setting's value means the file at `path`, from this working folder."""
    here = located(name) if name else None
    return here is not None and here.samefile(path)


def named_encoding(manifest: JsonObject) -> str | None:
    """Return the encoding in which to read further files for a run, if its user named one."""
    return manifest["config"]["data"]["encoding"] if "data.encoding" in manifest["asked"] else None


def without_folders(config: JsonObject) -> JsonObject:
    """Return a manifest's settings, with each path outside the working folder cut to its name."""
    values = flatten(config)
    for key in SETTINGS:
        path = PureWindowsPath(values.get(key) or "")  # which takes either kind of slash
        if path.root or str(path).startswith(("~", "..")):
            values[key] = path.name
    return stored_config(values).model_dump(mode="json")
