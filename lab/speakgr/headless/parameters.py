"""A notebook's parameters, in whichever form papermill or the command line delivers them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from speakgr.config import PROFILES, Config, flatten, load_config, parse_assignments
from speakgr.errors import UserError

Overrides = Mapping[str, Any] | Sequence[str] | str | None
REFERENCE = "reference"
# Close together at first, where most of the forgetting happens.
SNAPSHOT_STEPS = (1, 2, 3, 4, 6, 8, 10, 13, 16, 20, 25, 35, 100, 200, 500, 1000, 2000, 5000)


def split_methods(methods: str | Sequence[Any] | None) -> list[Any]:
    """`"sft, speakgr"` as a list. The commas in `sft@steps=[1,2,3]` do not split."""
    if isinstance(methods, str):
        return [name.strip() for name in re.split(r",(?![^\[]*\])", methods)] if methods else []
    if not isinstance(methods, Sequence | None):
        raise UserError(f"methods is {methods!r}. Give names, as in 'sft,speakgr'.")
    return list(methods or [])


def read_parameter(text: str) -> Any:
    """The value of `-p NAME VALUE`: what papermill takes it for, or else what `--set` does."""
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    spelt = text.lower() if text in ("True", "False", "None") else text
    return parse_assignments([f"value={spelt}"])["value"]


def read_overrides(overrides: Overrides) -> dict[str, Any]:
    """A dict, a list of `key=value`, or one string of them with `;` between."""
    if isinstance(overrides, Mapping | None):
        return flatten(overrides or {})
    if isinstance(overrides, str):
        overrides = [part for part in overrides.split(";") if part.strip()]
    if not isinstance(overrides, Sequence):
        raise UserError(f"overrides is {overrides!r}. Write it as 'train.lr=1e-3; seed=1'.")
    return parse_assignments(map(str, overrides))


def named_settings(data: str | None, model: str | None, seed: int | None) -> dict[str, Any]:
    """The settings behind the three parameters that have a short name."""
    named = {"data.source": data, "model.name": model, "seed": seed}
    return {key: value for key, value in named.items() if value is not None}


def lesson_config(
    profile: str = "course",
    data: str | None = None,
    model: str | None = None,
    seed: int | None = None,
    overrides: Overrides = None,
) -> Config:
    """The profile with snapshots on. The `reference` profile is `course`, and cannot change."""
    profiles = sorted([REFERENCE, *(path.stem for path in PROFILES.glob("*.toml"))])
    if profile not in profiles:
        raise UserError(f"There is no profile {profile!r}. Choose one of {', '.join(profiles)}.")
    changes = named_settings(data, model, seed) | read_overrides(overrides)
    settings = {"evaluation.snapshots": SNAPSHOT_STEPS} | changes
    if profile != REFERENCE:
        return load_config(profile, settings)
    config = load_config("course", settings)
    asked = config.values()
    recorded = lesson_config().values()
    if config.model.name == "tiny":  # for the notebooks' own cells, which then download nothing
        recorded["model.name"] = "tiny"
    if changed := [key for key in changes if key != "device" and asked[key] != recorded[key]]:
        raise UserError(
            f"The reference profile shows a recorded run, so {changed[0]} cannot change. "
            "Leave it out, or use the course profile, which trains."
        )
    return config.model_copy(update={"profile": REFERENCE})
