"""Say what a result depends on, and how two results differ in that.

This decides whether a result can be reused, averaged with other seeds, or paired with an SFT.
"""

from collections.abc import Collection, Mapping
from typing import Any

from speakgr.config import FlatSettings, flatten, setting_defaults

Identity = dict[str, Any]  # settings and checksums, by names that can stand in a message

# All of a run's methods have these in common, except for what a variant sets for itself.
SHARED_SECTIONS = (
    "task", "seed", "data", "language", "model", "sids", "pseudo_queries",
    "recommend", "search", "evaluation",
)  # fmt: skip
# The settings of those sections that a variant may set, as in `sft@model.sid_start=noise`, beside
# its seed. They change only the student's initial weights.
SID_INITIALISATION = ("model.sid_start", "model.sid_noise", "model.sid_shift")
# The names of a result's checksums of code. speakgr's is followed by its version.
OWN_CODE = "your code"
LIBRARY_CODE = "the code of speakgr"
FREE_SETTINGS = {
    # These cannot change a result.
    "train.checkpoint_every", "train.micro_batch_size", "train.gradient_checkpointing",
    "train.fsdp", "train.compile", "train.tracker", "speak.micro_batch_size", "sids.grow",
    "evaluation.batch_size", "evaluation.snapshots", "evaluation.mechanism", "evaluation.untrained",
    # These find an input, whose contents are compared instead.
    "data.source", "data.max_documents", "data.queries", "data.judgments", "data.query_ids",
    "data.id_column", "data.text_column", "data.title_column", "data.encoding", "recommend.items",
    "language.text", "language.other_text", "language.prompts", "language.drift_text",
    "model.name", "sids.embeddings", "sids.file", "pseudo_queries.file",
}  # fmt: skip


def in_sections(settings: Mapping[str, Any], sections: Collection[str]) -> FlatSettings:
    """Return the settings, flat or nested, that belong to `sections`, by their whole names.

    `sections` may also name single settings, such as `seed` or `model.sid_start`.
    """
    return {
        key: value
        for key, value in flatten(settings).items()
        if key in sections or key.partition(".")[0] in sections
    }


def binding(settings: Mapping[str, Any], sections: Collection[str]) -> Identity:
    """Return the settings of `sections` that results depend on."""
    values = in_sections(settings, sections)
    return {key: value for key, value in values.items() if key not in FREE_SETTINGS}


def of_run(manifest: Mapping[str, Any], sections: Collection[str] = SHARED_SECTIONS) -> Identity:
    """Return what all of a run's results depend on."""
    checksums = {f"the {name}": value for name, value in manifest["checksums"].items()}
    return binding(manifest["config"], sections) | checksums | manifest.get("code", {})


def of_method(record: Mapping[str, Any]) -> Identity:
    """Return what a method's result depends on, beyond what all of its run's results do."""
    return binding(record["settings"], record["sections"]) | record["code"]


def differences(old: Identity, new: Identity) -> str:
    """Return the differences in words, or an empty string if there are none.

    The code of speakgr is compared within a version only, so another version's results stay valid.
    """
    settings = setting_defaults()
    found = []
    for key in old | new:
        is_in_one_only = key.startswith(LIBRARY_CODE) and not (key in old and key in new)
        if old.get(key) == new.get(key) or is_in_one_only:
            continue
        if key in settings:
            found.append(f"{key} was {old.get(key)!r} and is now {new.get(key)!r}")
        else:
            found.append(f"{key} changed")
    return "; ".join(found)
