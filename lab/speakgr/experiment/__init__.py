"""Make a run, or extend one."""

from speakgr.experiment.pipeline import run

__all__ = ["run"]
