"""Open a run's results, or export them. Importing this package does not import torch."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from speakgr.errors import UserError
from speakgr.runs.folder import MANIFEST_FILE, RESULT_FILES, RunFolder
from speakgr.utils.files import replacing, write_json

if TYPE_CHECKING:
    from speakgr.runs.opened import Results


def open_run(folder: str | Path, *others: str | Path) -> "Results":
    """Open runs as data frames, even while they train. Their seeds are averaged."""
    from speakgr.runs.opened import Results  # it imports pandas

    return Results(folder, *others)


def export_results(run: str | Path, destination: str | Path) -> None:
    """Copy a run's small result files, leaving out weights, the corpus's text and local paths.

    They take the place of any that were exported there before.
    """
    manifest = RunFolder(run).public_manifest
    out = Path(destination)
    before = _result_files(out)
    is_export = (out / MANIFEST_FILE).exists() and not any(out.rglob("*.safetensors"))
    if before and (not is_export or out.samefile(run)):
        raise UserError(f"Exporting would overwrite {before[0]}. Choose another folder.")
    for path in before:
        path.unlink()
    write_json(out / MANIFEST_FILE, manifest)
    for path in _result_files(Path(run)):
        with replacing(out / path.relative_to(run)) as draft:
            shutil.copyfile(path, draft)


def _result_files(folder: Path) -> list[Path]:
    """List the result files in a folder and in the folders of its methods."""
    found: list[Path] = []
    for name in RESULT_FILES:
        found += folder.glob(name)
        found += folder.glob(f"*/{name}")
    return found
