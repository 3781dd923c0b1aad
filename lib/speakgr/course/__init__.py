"""What the notebooks call. Reading a recorded run here imports no model code."""

from speakgr.course import figures, views
from speakgr.course.cells import cell_setup
from speakgr.course.exercises import check
from speakgr.course.lesson import (
    notes,
    open_exam,
    open_lesson,
    open_shop,
    paper,
    rate_sweep,
    reference_run,
)
from speakgr.course.widgets import explore

__all__ = [
    "cell_setup",
    "check",
    "explore",
    "figures",
    "notes",
    "open_exam",
    "open_lesson",
    "open_shop",
    "paper",
    "rate_sweep",
    "reference_run",
    "views",
]
