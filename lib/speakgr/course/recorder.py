"""Ask a run's models what the notebooks show. Each answer fits in JSON.

Queries and documents appear by id only, so that a run can be exported without its corpus.
"""

from functools import cache, cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from speakgr.config import Config
from speakgr.data.collection import Collection
from speakgr.data.prompts import Prompt
from speakgr.decoding import build_trie
from speakgr.errors import UserError
from speakgr.exam import take_exam
from speakgr.experiment.inputs import Inputs, read_inputs
from speakgr.experiment.snapshots import SHOWN_PROMPTS, sample, speak, take_snapshot, token_kl
from speakgr.measure.comparison import compare_layers, compare_outputs
from speakgr.measure.machine import choose_device
from speakgr.measure.rankers import rank_bm25, rank_dense
from speakgr.methods.nullspace import ordinary_text
from speakgr.model import Retriever, SidModel
from speakgr.model.embedding import Embedder, load_embedder
from speakgr.model.spectrum import Spectrum, decompose, mlp_outputs, second_moments
from speakgr.runs.indexing import Index, load_index
from speakgr.runs.models import open_model
from speakgr.serving import load_run
from speakgr.sids import to_tokens
from speakgr.stored import read_removed

MECHANISM_BLOCKS = 8  # every layer's states are held at once
BANDS = 16
GEOMETRY_DOCUMENTS = 2000  # every pair of them is compared


class Recorder:
    """Each model is loaded once, and only for a question that needs it."""

    def __init__(
        self, folder: Path, config: Config, collection: Collection, queries: list[str]
    ) -> None:
        self.folder, self.config, self.collection, self.queries = (
            folder,
            config,
            collection,
            queries,
        )
        self.retriever = cache(lambda method: open_model(folder / method, config))
        self.loaded = cache(lambda method: load_run(folder, method, config.device))

    @cached_property
    def inputs(self) -> Inputs:
        return read_inputs(self.config)

    @cached_property
    def index(self) -> Index:
        return load_index(self.folder, self.collection)

    @cached_property
    def embed(self) -> Embedder:
        return load_embedder(self.config.sids.embedder, str(choose_device(self.config.device)))

    def model(self, method: str) -> SidModel:
        return self.inputs.teacher if method == "base" else self.retriever(method).model

    def geometry(self, method: str) -> list[dict[str, Any]]:
        """The same for every method, since they share their SIDs."""
        every = -(-len(self.index.sids) // GEOMETRY_DOCUMENTS)
        return similarity_by_prefix(self.index.documents[::every], self.index.sids[::every])

    def snapshot(self, method: str) -> dict[str, Any]:
        drift = self.inputs.drift_texts["probe"].measure(self.model(method)).figures()
        return drift | take_snapshot(self.inputs, self.retriever(method), self.index.sids)

    def searches(self, method: str) -> dict[str, dict[str, Any]]:
        rows = [self.collection.splits.held_out.index(query) for query in self.queries]
        texts = [self.collection.corpus.queries[query] for query in self.queries]
        found = self._search(method, texts, self.index.queries[rows])
        return dict(zip(self.queries, found, strict=True))

    def search(self, method: str, text: str) -> dict[str, Any]:
        return self._search(method, [text], self.embed([], [text])[1])[0]

    def _search(self, method: str, texts: list[str], vectors: Tensor) -> list[dict[str, Any]]:
        """The beams that each level leaves, and the documents that BM25 and dense rank first."""
        retriever, removed = self.retriever(method), read_removed(self.folder)
        kept = torch.tensor([owner not in removed for owner in self.collection.owners])
        if not kept.any():
            raise UserError(f"Every document of {self.folder} has been removed. Add some.")
        documents = dict(compress(self.collection.texts.items(), kept.tolist()))
        found: list[dict[str, Any]] = [{"levels": []} for _ in texts]
        for depth in range(1, self.index.sids.shape[1] + 1):
            # Searching the SIDs cut to this depth ends with the full search's beams there.
            prefixes = self.index.sids[kept, :depth]
            trie = build_trie(prefixes.to(retriever.model.device))
            hits = retriever.search(texts, trie, self.config.evaluation.beams)
            for search, beams in zip(found, hits, strict=True):
                level = [("".join(to_tokens(prefixes[rows[0]].tolist())), s) for rows, s in beams]
                search["levels"].append(dict(level))
        rankings = {
            "bm25": rank_bm25(documents, texts),
            "dense": rank_dense(self.index.documents[kept], list(documents), vectors),
        }
        for name, ranked in rankings.items():
            for search, ids in zip(found, ranked, strict=True):
                search[name] = ids[:3]
        return found

    def answer(self, method: str, text: str) -> str:
        return speak(self.inputs, self.model(method), [Prompt(text, chat=True)])[0]["text"]

    def asked(self, method: str) -> dict[str, Any]:
        """The passage found for each shown query, and the answer from it."""
        is_base = method == "base"
        opened = (
            Retriever(self.inputs.teacher, self.inputs.template)
            if is_base
            else self.retriever(method)
        )
        said = take_exam(
            self.folder, self.config, self.collection, method, self.queries, ["retrieved"], opened
        )
        triples = zip(self.queries, said["found"], said["retrieved"], strict=True)
        return {query: {"found": found, "retrieved": text} for query, found, text in triples}

    def rollouts(self, method: str) -> list[dict[str, Any]]:
        """The model's own samples, with the speak loss at each sampled token."""
        model, found = self.model(method), []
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
        text = ordinary_text(
            self.inputs.context(self.config, Retriever(teacher, self.inputs.template))
        )
        tokens = self.config.nullspace.tokens_per_input * _middle(teacher).in_features
        return decompose(second_moments(teacher, text, tokens, [_middle(teacher)])[0])

    def mechanism(self, method: str) -> dict[str, Any]:
        teacher, student = self.inputs.teacher, self.model(method)
        blocks = torch.tensor(self.inputs.drift_texts["test"].blocks[:MECHANISM_BLOCKS])
        return compare_outputs(teacher, student, blocks) | compare_layers(teacher, student, blocks)


def _middle(model: SidModel) -> nn.Linear:
    return mlp_outputs(model)[len(model.layers) // 2]


def similarity_by_prefix(embeddings: Tensor, sids: Tensor) -> list[dict[str, Any]]:
    """The cosine between pairs of documents, grouped by how many leading codes they share.

    embeddings: (documents, dimensions), unit vectors. sids: (documents, levels).
    """
    first, second = torch.triu_indices(len(sids), len(sids), offset=1)
    cosines = (embeddings @ embeddings.T)[first, second]
    shared = (sids[first] == sids[second]).cumprod(1).sum(1)
    groups = {length: cosines[shared == length] for length in shared.unique().tolist()}
    return [
        {"shared": length, "pairs": len(group), "cosine": float(group.mean())}
        for length, group in groups.items()
    ]
