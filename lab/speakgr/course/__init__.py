"""The notebooks import their helpers from here. Reading a recorded run imports no model code."""

from speakgr.course import figures, views
from speakgr.course.cells import Setup as cell_setup
from speakgr.course.cells import adam, four_queries
from speakgr.course.comparisons import beside_the_paper
from speakgr.course.edits import compare_with_library, try_divergence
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
    "beside_the_paper",
    "cell_setup",
    "check",
    "compare_with_library",
    "explore",
    "figures",
    "four_queries",
    "notes",
    "open_exam",
    "open_lesson",
    "open_shop",
    "paper",
    "reference_run",
    "try_divergence",
    "views",
]
