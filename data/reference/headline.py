"""Draw the README's figure from the reference runs. It needs kaleido, and Chrome or Chromium."""

from pathlib import Path

from speakgr.course.figures import headline

headline().write_image(Path(__file__).parents[2] / "docs" / "headline.svg", width=820, height=440)
