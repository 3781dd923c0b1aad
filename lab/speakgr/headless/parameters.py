"""Read a notebook's parameters, in whichever form papermill or the command line delivers them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, time
from typing import Any

from speakgr.config import PROFILES, Config, flatten, load_config, parse_assignments
from speakgr.errors import UserError

Overrides = Mapping[str, Any] | Sequence[str] | str | None
REFERENCE = "reference"
# Close together at first, where most of the forgetting happens.
SNAPSHOT_STEPS = tuple(2**power for power in range(14))


def split_methods(methods: str | Sequence[Any] | None) -> list[Any]:
    """Return the methods as a list, splitting text such as `"sft, speakgr"` at its commas.

    The commas inside brackets, as in `sft@steps=[1,2,3]`, do not split.
    """
    if methods is None or methods == "":
        return []
    if isinstance(methods, str):
        return [name.strip() for name in re.split(r",(?![^\[]*\])", methods)]
    if not isinstance(methods, Sequence):
        raise UserError(f"methods is {methods!r}. Give names, as in 'sft,speakgr'.")
    return list(methods)


def read_parameter(text: str) -> Any:
    """Return the value of `-p NAME VALUE`, read as papermill does, or else as `--set` does."""
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    if text in ("True", "False", "None"):
        text = text.lower()
    return _with_dates_as_text(parse_assignments([f"value={text}"])["value"])


def _with_dates_as_text(value: Any) -> Any:
    """Return the value with each date or time in it as text, which is how papermill passes one."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, list):
        return [_with_dates_as_text(item) for item in value]
    if isinstance(value, dict):
        return {key: _with_dates_as_text(item) for key, item in value.items()}
    return value


def read_overrides(overrides: Overrides) -> dict[str, Any]:
    """Return settings by dotted name, from a dict, a list of `key=value`, or `"a=1; b=2"`."""
    if isinstance(overrides, Mapping | None):
        return flatten(overrides or {})
    if isinstance(overrides, str):
        overrides = [part for part in overrides.split(";") if part.strip()]
    if not isinstance(overrides, Sequence):
        raise UserError(f"overrides is {overrides!r}. Write it as 'train.lr=1e-3; seed=1'.")
    return parse_assignments(map(str, overrides))


def named_settings(data: str | None, model: str | None, seed: int | None) -> dict[str, Any]:
    """Return the settings that the parameters `data`, `model` and `seed` stand for, if given."""
    named = {"data.source": data, "model.name": model, "seed": seed}
    return {key: value for key, value in named.items() if value is not None}


def lesson_config(
    profile: str = "course",
    data: str | None = None,
    model: str | None = None,
    seed: int | None = None,
    overrides: Overrides = None,
) -> Config:
    """Return the settings that a notebook's parameters ask for, with snapshots turned on.

    The `reference` profile has the settings of `course`, and refuses any change to them.
    """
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
    changed = [key for key in changes if key != "device" and asked[key] != recorded[key]]
    if changed:
        raise UserError(
            f"The reference profile shows a recorded run, so {changed[0]} cannot change. "
            "Leave it out, or use the course profile, which trains."
        )
    return config.model_copy(update={"profile": REFERENCE})
