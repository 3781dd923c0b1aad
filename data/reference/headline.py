"""Draw the README's figure from the three seeds. It needs kaleido, and Chrome or Chromium."""

from pathlib import Path

from speakgr.report.plots import trade_off
from speakgr.runs import open_run

HERE = Path(__file__).parent
TITLE = "SmolLM2-135M on XQuAD: means of three seeds, with 95% intervals"

table = open_run(*HERE.glob("xquad-seeds/seed-*")).table()
figure = trade_off(table, "mrr@10", title=TITLE)
figure.write_image(HERE.parents[1] / "docs" / "headline.svg", width=800, height=440)
