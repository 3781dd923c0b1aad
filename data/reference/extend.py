"""Add a run's finished methods to a reference run of the same experiment.

    python data/reference/extend.py RUN NAME

No method depends on the others in its run, so a long reference run can be made in parts.
The parts may come from different commits, and each method keeps the checksum of its own code.
So check first that no commit between them changes how a model is trained or measured.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from speakgr.errors import UserError
from speakgr.runs import export_results, identity
from speakgr.runs.folder import MANIFEST_FILE, RunFolder
from speakgr.runs.grid import inputs_of
from speakgr.runs.results import write_results
from speakgr.utils.files import read_json, write_json

# A method's name says how it departs from its run in these sections, so they must agree too.
SECTIONS = (*identity.SHARED_SECTIONS, "train", "speak")


def experiment_of(run: RunFolder) -> identity.Identity:
    """Return the inputs, SIDs and settings that all parts of a run must share."""
    inputs = inputs_of(run, SECTIONS)
    return {key: inputs[key] for key in inputs if not key.startswith(identity.LIBRARY_CODE)}


def extend(recorded: Path, part: Path) -> None:
    """Copy the results of each method that `part` has finished and `recorded` lacks."""
    old = RunFolder(recorded)
    new = RunFolder(part)
    if changes := identity.differences(experiment_of(old), experiment_of(new)):
        raise UserError(f"{part} is not a part of {recorded}: {changes}. Nothing was added.")
    methods = [method for method in new.finished if method not in old.finished]
    with TemporaryDirectory() as exported:
        export_results(part, exported)
        for method in methods:
            rankings = shutil.ignore_patterns("*.trec")  # they are large
            shutil.copytree(Path(exported, method), recorded / method, ignore=rankings)
    manifest = read_json(recorded / MANIFEST_FILE)
    manifest["methods"] = [*old.finished, *methods]
    write_json(recorded / MANIFEST_FILE, manifest)
    write_results(RunFolder(recorded))


if __name__ == "__main__":
    extend(Path(__file__).parent / sys.argv[2], Path(sys.argv[1]))
