"""Find the file that a setting names, and its name without compression."""

import os
from pathlib import Path

PACKED = (".gz", ".bz2", ".xz", ".zst")


def locate(name: str) -> Path | None:
    """Return the path `name` if it exists, or else look under the folder in SPEAKGR_DATA."""
    for root in ("", os.environ.get("SPEAKGR_DATA", "")):
        if (path := Path(root).expanduser() / Path(name).expanduser()).exists():
            return path
    return None


def unpacked(path: Path) -> Path:
    """Return the path without any suffix of compression."""
    return path.with_suffix("") if path.suffix.lower() in PACKED else path
