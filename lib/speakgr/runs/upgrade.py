"""What earlier releases stored, in today's format. No other module knows that a run has an age.

It works in memory, so a read-only folder opens as it is.
"""

from pathlib import Path
from typing import Any

from speakgr.config import FREE_SETTINGS, flatten, stored_config
from speakgr.errors import UserError
from speakgr.runs.paths import absolute, input_names, located

FORMAT_VERSION = 2

# What runs did before they had each of these settings. A new setting gets a line here, unless
# its whole section is new. No line ever changes.
BEFORE: dict[str, Any] = {
    "task": "retrieval",
    "data.held_out": "spans",
    "data.markdown": False,
    "data.passage_overlap": 0.2,
    "data.passage_words": 0,
    "language.raw": False,
    "sids.embeddings": None,
    "pseudo_queries.form": "spans",
    "pseudo_queries.max_tokens": 32,
    "train.constant_lr": None,
    "train.cosine_steps": None,
    "train.min_lr": 0.0,
    "train.optimiser": "adamw",
    "speak.passage_every": 0,
    "speak.positions": "sampled",
    "speak.text": "sampled",
    "evaluation.chat_prompts": 0,
    "evaluation.reread": 0,
}


def manifest(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    if (found := stored["format_version"]) > FORMAT_VERSION:
        raise UserError(
            f"{folder} has format version {found}, and this speakgr reads up to "
            f"{FORMAT_VERSION}. Upgrade speakgr, or choose another folder."
        )
    config = stored_config(BEFORE | flatten(stored["config"]))
    paths = stored.get("paths")
    if paths is None:  # it was most likely started from here, or from one of the folders above it
        paths = {
            key: [absolute(path)] if (path := located(name)) else _above(folder, name)
            for key, name in input_names(config).items()
        }
    return stored | {"config": config.model_dump(mode="json"), "paths": paths}


def _above(folder: Path, name: str) -> list[str]:
    return [str(root / name) for root in folder.resolve().parents]


def record(stored: dict[str, Any]) -> dict[str, Any]:
    """A method's `settings.json`."""
    absent = {
        key: value
        for key, value in BEFORE.items()
        if key.partition(".")[0] in stored["sections"] and key not in FREE_SETTINGS
    }
    return {"hardware": {}} | stored | {"settings": absent | stored["settings"]}
