"""Notebook 07: a run on the reader's own files, which may change between two visits."""

import logging
from pathlib import Path

from speakgr.course.lesson import open_lesson
from speakgr.course.run import Run
from speakgr.data.readers.sources import load_corpus
from speakgr.errors import UserError
from speakgr.stored import DOCUMENTS, read_stored

OTHER_RUN = " holds a different run: "  # in the refusal of a folder with other settings
NAMED = 5  # documents of each kind
log = logging.getLogger(__name__)


def open_own_files(files: str | Path, beside: Run, method: str = "speakgr") -> Run:
    """`method` on `files`, with the model, seed and device of `beside`, in a folder next to its.

    A folder is reused only for the same contents. Others, or changed ones, get the next number.
    """
    config, documents = beside.config, load_corpus(str(files)).documents
    profile = "laptop" if config.profile == "course" else config.profile
    settings = {"language.text": "sample", "evaluation.snapshots": [], "device": config.device}
    name, passed = f"own-{Path(files).expanduser().resolve().stem}-{profile}", ""
    number = 0
    while True:
        number += 1
        folder = beside.folder.with_name(name if number == 1 else f"{name}-{number}")
        if changes := _changes(folder, documents):
            passed = (
                f"{files} differs from the files of {folder}: {changes}. `speakgr add` and "
                "`speakgr remove` can change that run's documents without starting again."
            )
            continue
        if passed and not (folder / DOCUMENTS).exists():
            log.warning("%s That run is kept, and a new one trains in %s.", passed, folder)
        try:
            given = str(files), config.model.name, config.seed, folder
            return open_lesson(profile, *given, method, settings)
        except UserError as error:
            if OTHER_RUN not in str(error):
                raise
            passed = str(error).partition(" Nothing was changed.")[0]


def _changes(folder: Path, documents: dict[str, str]) -> str:
    """How `documents` differ from those of the run in `folder`, if there is one."""
    if not (folder / DOCUMENTS).exists():
        return ""
    old = read_stored(folder, with_queries=False).corpus.documents
    kinds = {
        "new": [id_ for id_ in documents if id_ not in old],
        "edited": [id_ for id_ in documents if id_ in old and old[id_] != documents[id_]],
        "gone": [id_ for id_ in old if id_ not in documents],
    }
    return "; ".join(
        f"{len(ids)} {kind} ({', '.join(ids[:NAMED])}{', …' * (len(ids) > NAMED)})"
        for kind, ids in kinds.items()
        if ids
    )
