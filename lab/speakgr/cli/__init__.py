"""This package is the `speakgr` command."""

from speakgr.cli.arguments import main

__all__ = ["main"]
