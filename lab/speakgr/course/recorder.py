"""Compute from a run's models what the notebooks show. Each result can be stored as JSON.

Queries and documents appear by id only, so that a run can be exported without its corpus.
"""

import math
from collections.abc import Callable
from functools import cache, cached_property, partial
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

MECHANISM_BLOCKS = 4  # every layer's states are held at once
BANDS = 16
GEOMETRY_DOCUMENTS = 2000  # every pair of them is compared


class Recorder:
    """Measure a run's models for the notebooks, with one method for each kind of recording.

    A model is loaded once, and only when a recording needs it.
    """

    def __init__(self, run: RunFolder, shown_queries: Callable[[], dict[str, str]]) -> None:
        self.run = run
        self.shown_queries = shown_queries  # returns each shown query's id, by its text
        self.index = Search(run.folder, run.config, read_stored(run.folder))
        self.retriever = cache(self._open)
        # Without BM25's guidance, so that a typed question is searched as the recorded ones were.
        self.loaded = cache(partial(load_run, run.folder, device=run.config.device, guided=False))

    @cached_property
    def inputs(self) -> Inputs:
        """Return the run's data and base model, which are loaded on first use."""
        return read_inputs(self.run.config, self.run.folder)

    def _open(self, method: str) -> Retriever:
        """Load a method's retriever, or the base model for `base`."""
        if method == "base":
            return Retriever(self.inputs.teacher, self.inputs.template)
        return open_model(self.run.folder / method, self.run.config)

    def model(self, method: str) -> SidModel:
        """Return a method's model, or the base model for `base`."""
        return self.retriever(method).model

    def geometry(self, method: str) -> list[dict[str, Any]]:
        """Return the documents' mean cosine similarity by the length of their shared SID prefix.

        It is the same for every method, since they share their SIDs.
        """
        stride = math.ceil(len(self.index.sids) / GEOMETRY_DOCUMENTS)
        return similarity_by_prefix(self.index.vectors[::stride], self.index.sids[::stride])

    def snapshot(self, method: str) -> dict[str, Any]:
        """Return a snapshot of the finished model, with its drift on the validation text."""
        drift = self.inputs.drift_texts["probe"].measure(self.model(method)).figures()
        return drift | take_snapshot(self.inputs, self.retriever(method), self.index)

    def searches(self, method: str) -> dict[str, dict[str, Any]]:
        """Return what `search` finds for each shown query, by the query's id."""
        return {id_: self.search(method, text) for text, id_ in self.shown_queries().items()}

    def search(self, method: str, text: str) -> dict[str, Any]:
        """Return the beams after each level, and the three best passages of BM25 and of dense."""
        passages = self.index.collection.passages
        if not passages:
            raise UserError(f"Every document of {self.run.folder} has been removed. Add some.")
        [levels] = self.index.levels(self.retriever(method), [text])
        scores = {}
        for baseline in ("bm25", "dense"):
            [matches] = self.index.best(baseline, [text], depth=3)
            scores[baseline] = {passages[match.row].id: match.score for match in matches}
        rankings = {baseline: list(by_id) for baseline, by_id in scores.items()}
        return {"levels": levels, "scores": scores} | rankings

    def answer(self, method: str, text: str) -> str:
        """Return the model's sampled reply to one chat prompt."""
        return speak(self.inputs, self.model(method), [Prompt(text, chat=True)])[0]["text"]

    def asked(self, method: str) -> dict[str, Any]:
        """Return the passage that is found for each shown query, and the answer read from it."""
        queries = list(self.shown_queries().values())
        said = take_exam(self.index, self.retriever(method), queries, ["retrieved"])
        triples = zip(queries, said["found"], said["retrieved"], strict=True)
        return {query: {"found": found, "retrieved": text} for query, found, text in triples}

    def rollouts(self, method: str) -> list[dict[str, Any]]:
        """Return the model's own samples, with the speak loss at each sampled token."""
        model = self.model(method)
        found = []
        for said in sample(self.inputs, model, SHOWN_PROMPTS):
            scored = token_kl(self.inputs, model, said.prompt + said.sample)
            found.append({name: values[len(said.prompt) :] for name, values in scored.items()})
        return found

    def spectrum(self, method: str) -> dict[str, list[float]]:
        """Return how training changed the middle block's MLP output layer, by band of directions.

        The directions u are eigenvectors of the second moment of the layer's inputs on text, in
        rising order of their scaled eigenvalues s. For the weights' change D, a band's `change` is
        its mean of ‖D·u‖², and its `energy` is that of s. Its `effect` is the mean of their
        product, which measures how far the layer's output on text moves.
        """
        base = _middle(self.model("base")).weight
        tuned = _middle(self.model(method)).weight
        basis, energy = self._spectrum
        change = ((tuned - base).detach().cpu() @ basis).square().sum(0)
        by_direction = {"energy": energy, "change": change, "effect": change * energy}
        return {
            name: [float(band.mean()) for band in values.tensor_split(BANDS)]
            for name, values in by_direction.items()
        }

    @cached_property
    def _spectrum(self) -> Spectrum:
        """Decompose the second moment of that layer's inputs in the base model, on plain text."""
        teacher = self.inputs.teacher
        text = ordinary_text(self.inputs.context(self.run.config, self.retriever("base")))
        tokens = self.run.config.nullspace.tokens_per_input * _middle(teacher).in_features
        return decompose(second_moments(teacher, text, tokens, [_middle(teacher)])[0])

    def mechanism(self, method: str) -> dict[str, Any]:
        """Compare the model with the base model layer by layer, on the first test blocks."""
        teacher = self.model("base")
        student = self.model(method)
        blocks = torch.tensor(self.inputs.drift_texts["test"].blocks[:MECHANISM_BLOCKS])
        return measure_mechanism(teacher, student, blocks)


def _middle(model: SidModel) -> nn.Linear:
    """Return the last linear layer of the MLP in the model's middle block."""
    return mlp_outputs(model)[len(model.layers) // 2]


def similarity_by_prefix(embeddings: Tensor, sids: Tensor) -> list[dict[str, Any]]:
    """Return the mean cosine of document pairs, grouped by how many leading codes they share.

    embeddings: (documents, dimensions), unit vectors. sids: (documents, levels).
    """
    first, second = torch.triu_indices(len(sids), len(sids), offset=1)
    cosines = (embeddings @ embeddings.T)[first, second]
    shared = (sids[first] == sids[second]).cumprod(1).sum(1)
    pairs = pd.Series(cosines.cpu()).groupby(shared.tolist())
    return pairs.agg(pairs="size", cosine="mean").reset_index(names="shared").to_dict("records")
