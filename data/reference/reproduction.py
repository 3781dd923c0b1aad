"""Write docs/reproduction.md and the manual's figures from our study. Drawing needs Chromium."""

from pathlib import Path

from speakgr.report.claims import findings, open_study, summary
from speakgr.report.plots import curves, trade_off
from speakgr.runs import open_run
from speakgr.tables import frame_table, markdown

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"
MAIN = ["bm25", "sft", "speakgr", "adaptive", "nullspace"]

table = markdown(frame_table(summary(findings(open_study())).rename(columns=str.capitalize)))
page = (HERE / "reproduction.template").read_text(encoding="utf-8").format(table=table)
(DOCS / "reproduction.md").write_text(page, encoding="utf-8")

xquad = open_run(HERE / "xquad-seeds/seed-0")
figures = {
    "headline": trade_off(xquad.table().query("method in @MAIN"), "mrr@10"),
    "xquad": trade_off(xquad.table(), "mrr@10", intervals=False),
    "drift": curves(open_run(HERE / "squad").curves(), "fkl"),
    "office": trade_off(open_run(HERE / "office").table(), "ndcg@10"),
}
figures["headline"].update_annotations(font_size=14)
for name, figure in figures.items():
    figure.update_layout(margin_t=20).write_image(DOCS / f"{name}.svg")
