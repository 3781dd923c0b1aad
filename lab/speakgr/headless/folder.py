"""Where the course's notebooks are."""

from pathlib import Path

from speakgr.utils.files import bundled


def notebooks_folder() -> Path:
    """Return the folder of the course, which a wheel carries inside the package too."""
    return bundled("").parent / "notebooks"
