"""Ask a run's models what the notebooks show. Each answer fits in JSON.

Queries and documents appear by id only, so that a run can be exported without its corpus.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from speakgr.data.prompts import Prompt
from speakgr.errors import UserError
from speakgr.exam import take_exam
from speakgr.experiment.inputs import Inputs, read_inputs
from speakgr.experiment.snapshots import SHOWN_PROMPTS, sample, speak, take_snapshot, token_kl
from speakgr.measure.comparison import measure_mechanism
from speakgr.methods.nullspace import ordinary_text
from speakgr.model import Retriever, SidModel
from speakgr.model.spectrum import Spectrum, decompose, mlp_outputs, second_moments
from speakgr.runs.folder import RunFolder
from speakgr.runs.models import open_model
from speakgr.runs.search import Search
from speakgr.serving import load_run
from speakgr.stored import read_stored

MECHANISM_BLOCKS = 8  # every layer's states are held at once
BANDS = 16
GEOMETRY_DOCUMENTS = 2000  # every pair of them is compared


class Recorder:
    """Each model is loaded once, and only for a question that needs it."""

    def __init__(self, run: RunFolder, shown_queries: Callable[[], dict[str, str]]) -> None:
        self.run = run
        self.shown_queries = shown_queries  # gives their ids, by text
        self.index = Search(run.folder, run.config, read_stored(run.folder))
        self.retriever = cache(self._open)
        self.loaded = cache(lambda method: load_run(run.folder, method, run.config.device))

    @cached_property
    def inputs(self) -> Inputs:
        return read_inputs(self.run.config, self.run.folder)

    def _open(self, method: str) -> Retriever:
        if method == "base":
            return Retriever(self.inputs.teacher, self.inputs.template)
        return open_model(self.run.folder / method, self.run.config)

    def model(self, method: str) -> SidModel:
        return self.retriever(method).model

    def geometry(self, method: str) -> list[dict[str, Any]]:
        """The same for every method, since they share their SIDs."""
        every = -(-len(self.index.sids) // GEOMETRY_DOCUMENTS)
        return similarity_by_prefix(self.index.vectors[::every], self.index.sids[::every])

    def snapshot(self, method: str) -> dict[str, Any]:
        drift = self.inputs.drift_texts["probe"].measure(self.model(method)).figures()
        return drift | take_snapshot(self.inputs, self.retriever(method), self.index)

    def searches(self, method: str) -> dict[str, dict[str, Any]]:
        return {id_: self.search(method, text) for text, id_ in self.shown_queries().items()}

    def search(self, method: str, text: str) -> dict[str, Any]:
        """The beams that each level leaves, and the passages that BM25 and dense rank first."""
        if not (passages := self.index.collection.passages):
            raise UserError(f"Every document of {self.run.folder} has been removed. Add some.")
        [levels] = self.index.levels(self.retriever(method), [text])
        scores = {}
        for baseline in ("bm25", "dense"):
            [matches] = self.index.best(baseline, [text], depth=3)
            scores[baseline] = {passages[match.row].id: match.score for match in matches}
        return {"levels": levels, "scores": scores} | {name: [*scores[name]] for name in scores}

    def answer(self, method: str, text: str) -> str:
        return speak(self.inputs, self.model(method), [Prompt(text, chat=True)])[0]["text"]

    def asked(self, method: str) -> dict[str, Any]:
        """The passage found for each shown query, and the answer from it."""
        queries = list(self.shown_queries().values())
        said = take_exam(self.index, self.retriever(method), queries, ["retrieved"])
        triples = zip(queries, said["found"], said["retrieved"], strict=True)
        return {query: {"found": found, "retrieved": text} for query, found, text in triples}

    def rollouts(self, method: str) -> list[dict[str, Any]]:
        """The model's own samples, with the speak loss at each sampled token."""
        model = self.model(method)
        found = []
        for said in sample(self.inputs, model, SHOWN_PROMPTS):
            scored = token_kl(self.inputs, model, said.prompt + said.sample)
            found.append({name: values[len(said.prompt) :] for name, values in scored.items()})
        return found

    def spectrum(self, method: str) -> dict[str, list[float]]:
        """For the middle block's MLP output, in bands of directions from the quietest.

        `change` is the mean of ‖D·u‖² over a band's directions u, `energy` that of s, and
        `effect` that of their product, by which the layer's output on text moves.
        """
        original, tuned = (_middle(self.model(name)).weight for name in ("base", method))
        basis, energy = self._spectrum
        change = ((tuned - original).detach().cpu() @ basis).square().sum(0)
        figures = {"energy": energy, "change": change, "effect": change * energy}
        return {
            name: [float(band.mean()) for band in values.tensor_split(BANDS)]
            for name, values in figures.items()
        }

    @cached_property
    def _spectrum(self) -> Spectrum:
        teacher = self.inputs.teacher
        text = ordinary_text(self.inputs.context(self.run.config, self.retriever("base")))
        tokens = self.run.config.nullspace.tokens_per_input * _middle(teacher).in_features
        return decompose(second_moments(teacher, text, tokens, [_middle(teacher)])[0])

    def mechanism(self, method: str) -> dict[str, Any]:
        teacher, student = map(self.model, ["base", method])
        blocks = torch.tensor(self.inputs.drift_texts["test"].blocks[:MECHANISM_BLOCKS])
        return measure_mechanism(teacher, student, blocks)


def _middle(model: SidModel) -> nn.Linear:
    return mlp_outputs(model)[len(model.layers) // 2]


def similarity_by_prefix(embeddings: Tensor, sids: Tensor) -> list[dict[str, Any]]:
    """The cosine between pairs of documents, grouped by how many leading codes they share.

    embeddings: (documents, dimensions), unit vectors. sids: (documents, levels).
    """
    first, second = torch.triu_indices(len(sids), len(sids), offset=1)
    cosines = (embeddings @ embeddings.T)[first, second]
    shared = (sids[first] == sids[second]).cumprod(1).sum(1)
    pairs = pd.Series(cosines.cpu()).groupby(shared.tolist())
    return pairs.agg(pairs="size", cosine="mean").reset_index(names="shared").to_dict("records")
