"""The notebooks import their helpers from here. Reading a recorded run imports no model code."""

from speakgr.course import figures, views
from speakgr.course.cells import Setup as cell_setup
from speakgr.course.cells import adam, four_queries
from speakgr.course.exercises import check
from speakgr.course.lesson import (
    notes,
    open_exam,
    open_lesson,
    open_shop,
    paper,
    reference_run,
)
from speakgr.course.widgets import explore

__all__ = [
    "adam",
    "cell_setup",
    "check",
    "explore",
    "figures",
    "four_queries",
    "notes",
    "open_exam",
    "open_lesson",
    "open_shop",
    "paper",
    "reference_run",
    "views",
]
