"""Check a reader's function on the cases in `notebooks/exercises.py`."""

import math
import runpy
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from speakgr.errors import UserError, cause_of
from speakgr.headless.folder import notebooks_folder


@dataclass(frozen=True)
class Case:
    """Hold one test of an exercise: its arguments, the right answer, and hints for wrong ones."""

    arguments: tuple[Any, ...]
    answer: float | Tensor
    hint: str  # for a wrong answer that none of the slips gives
    # The value that each likely mistake gives, under the hint for that mistake.
    slips: dict[str, float | Tensor] = field(default_factory=dict)


def check(attempt: Callable[..., Any]) -> None:
    """Print the verdict on `attempt`, whose name says which exercise it answers."""
    names = runpy.run_path(str(notebooks_folder() / "exercises.py"))
    exercises = [name for name in names if name.startswith("my_")]
    if attempt.__name__ not in exercises:
        raise UserError(f"No exercise is called {attempt.__name__}. Use {', '.join(exercises)}.")
    print(_verdict(attempt, names[attempt.__name__]()))


def _verdict(attempt: Callable[..., Any], cases: list[Case]) -> str:
    """Try `attempt` on each case, and describe the first failure, or say that all pass."""
    for number, case in enumerate(cases, start=1):
        try:
            given = attempt(*deepcopy(case.arguments))
        except Exception as error:  # whatever a student's code raises
            cause = cause_of(error).rstrip(".")
            return f"Not yet: case {number} raises {type(error).__name__}: {cause}. {case.hint}"
        if given is None:
            return "Not answered yet: the function returns nothing."
        if isinstance(given, Tensor | np.ndarray):
            count = math.prod(given.shape)
            if count != 1:
                return f"Not yet: it returns {count} numbers, and should return one."
            given = given.item()
        if not isinstance(given, Real):
            return f"Not yet: it returns a {type(given).__name__}, and should return a number."
        equals = partial(math.isclose, given, rel_tol=1e-5, abs_tol=1e-6)
        if not equals(case.answer):
            hint = next((hint for hint, slip in case.slips.items() if equals(slip)), case.hint)
            return f"Not yet: case {number} gives {float(given):.5g}, not {case.answer:.5g}. {hint}"
    return f"Correct on all {len(cases)} cases."
