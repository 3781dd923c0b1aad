"""What lets a `model/` folder stand alone: its SID table, its threshold and its model card."""

from importlib.resources import files
from pathlib import Path

from jinja2 import Template

from speakgr.config import Config
from speakgr.data.splits import score_note
from speakgr.runs.folder import DESCRIPTION_FILE, MODEL_FOLDER, SIDS_FILE, SPLITS_FILE, Row
from speakgr.utils.files import read_json, write_json, write_text

CARD = (files("speakgr.pages") / "model_card.md").read_text(encoding="utf-8")
FIGURES = {
    "recall@1": "Recall@1",
    "mrr@10": "MRR@10",
    "ndcg@10": "nDCG@10",
    "reread_mrr@10": "MRR@10, after the model rereads its results",
    "fkl": "Drift from the original (forward KL, nats per token)",
    "questions_searched": "Share of questions on which it searches",
    "other_turns_searched": "Share of other turns (model-written) on which it searches",
    "questions_turned_away": "Share of questions that `speakgr chat` reports as not found",
}


def publish_model(method: Path, config: Config, row: Row) -> None:
    folder = method / MODEL_FOLDER
    chat = row.get("chat", {})
    saved = read_json(folder / DESCRIPTION_FILE)
    if chat:
        found = {"not_found_below": chat["threshold"], "reread": chat["reread"]}
        write_json(folder / DESCRIPTION_FILE, saved | found)
    write_json(folder / SIDS_FILE, read_json(method.parent / SIDS_FILE))
    figures = row | chat.get("test", {})
    name = config.model.name
    test = read_json(method.parent / SPLITS_FILE)["test"]
    card = Template(CARD, trim_blocks=True, keep_trailing_newline=True).render(
        original=Path(name).name if Path(name).exists() else name,
        method=method.name,
        saved=saved,
        never_merged=row["merges"] == 0,
        figures={FIGURES[key]: figures[key] for key in FIGURES if figures.get(key) is not None},
        queries=row["queries"]["test"],
        note=score_note(test, is_scored=row["queries"]["test"] > 0),
    )
    write_text(folder / "README.md", card)
