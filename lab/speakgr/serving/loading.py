"""Load the retriever of a trained run, for decoding or scoring of one's own."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from speakgr.model import Retriever
from speakgr.runs.folder import RunFolder
from speakgr.runs.models import open_model
from speakgr.runs.search import Search
from speakgr.serving.searching import serving_config
from speakgr.stored import read_stored


@dataclass(frozen=True)
class TrainedRetriever(Retriever):
    """Hold a retriever together with the SID table of its run."""

    sids: Tensor  # (passages, levels), on the CPU
    documents: list[str]  # for each row of `sids`, the id of the document that it belongs to


def load_retriever(
    run: str | Path, method: str | None = None, device: str = "auto"
) -> TrainedRetriever:
    """Return a method's trained retriever, by default that of the method which `load_run` uses.

    Documents that have been removed from the run are not in its SID table.
    """
    opened = RunFolder(run, device)
    opened.require_task("retrieval")
    folder = opened.folder / opened.choose_method(method)
    config = serving_config(opened)
    collection = read_stored(opened.folder, with_queries=False)
    sids = Search(opened.folder, config, collection).sids
    retriever = open_model(folder, config)
    return TrainedRetriever(retriever.model, retriever.template, sids, collection.owners)
