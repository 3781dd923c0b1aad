"""What the notebooks call. Reading a recorded run here imports no model code."""

from speakgr.course import figures, views
from speakgr.course.exercises import check
from speakgr.course.lesson import notes, open_lesson, paper, reference_run
from speakgr.course.widgets import explore

__all__ = ["check", "explore", "figures", "notes", "open_lesson", "paper", "reference_run", "views"]
