"""Give a `model/` folder what it needs to stand alone, such as its SID table and model card."""

from importlib.resources import files
from pathlib import Path

from jinja2 import Template

from speakgr.config import Config
from speakgr.data.splits import score_note
from speakgr.runs.folder import DESCRIPTION_FILE, MODEL_FOLDER, SIDS_FILE, SPLITS_FILE, Row
from speakgr.utils.files import read_json, write_json, write_text

CARD = (files("speakgr.pages") / "model_card.md").read_text(encoding="utf-8")
METRIC_LABELS = {
    "recall@1": "Recall@1",
    "mrr@10": "MRR@10",
    "ndcg@10": "nDCG@10",
    "reread_mrr@10": "MRR@10, after reranking by query likelihood",
    "guided_mrr@10": "MRR@10, guided by BM25 as in `speakgr search`",
    "fkl": "Drift from the base model (forward KL, nats per token)",
    "questions_searched": "Fraction of questions on which it searches",
    "other_turns_searched": "Fraction of other turns (model-written) on which it searches",
    "questions_turned_away": "Fraction of questions that `speakgr chat` reports as not found",
}


def publish_model(method: Path, config: Config, row: Row) -> None:
    """Write the SID table, what validation chose and the model card into a method's `model/`."""
    folder = method / MODEL_FOLDER
    chat = row.get("chat", {})
    saved = read_json(folder / DESCRIPTION_FILE)
    if chat:
        saved |= {"not_found_below": chat["threshold"], "reread": chat["reread"]}
    if "search_weight" in row:
        saved["search_weight"] = row["search_weight"]
    write_json(folder / DESCRIPTION_FILE, saved)
    write_json(folder / SIDS_FILE, read_json(method.parent / SIDS_FILE))
    metrics = row | chat.get("test", {})
    shown = {
        label: metrics[key] for key, label in METRIC_LABELS.items() if metrics.get(key) is not None
    }
    name = config.model.name
    test = read_json(method.parent / SPLITS_FILE)["test"]
    card = Template(CARD, trim_blocks=True, keep_trailing_newline=True).render(
        original=Path(name).name if Path(name).exists() else name,
        method=method.name,
        saved=saved,
        never_merged=row["merges"] == 0,
        figures=shown,
        queries=row["queries"]["test"],
        note=score_note(test, is_scored=row["queries"]["test"] > 0),
    )
    write_text(folder / "README.md", card)
