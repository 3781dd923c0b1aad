"""A model with its query template: build its training input, and search with it."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from speakgr.decoding import Trie, beam_search
from speakgr.model.decoders import BeamDecoder, Decoder
from speakgr.model.network import SidModel
from speakgr.model.packing import Tokens
from speakgr.model.vocabulary import grow_vocabulary
from speakgr.utils import processes
from speakgr.utils.sequences import batched
from speakgr.utils.templates import Template, TokenIds, parse_template

Hit = tuple[list[int], float]  # the documents that share a SID, and that SID's log-probability
HitsAndScores = tuple[list[Hit], list[float]]  # a query's hits, and the scores of its given SIDs


@dataclass(frozen=True)
class Retriever:
    """A model that has SID tokens, and the template that turns a query into its prompt."""

    model: SidModel
    template: Template

    def teacher_force(self, queries: Sequence[str], sids: Tensor) -> Tokens:
        """Return each query followed by its SID, selecting the positions that predict SID tokens.

        sids: (queries, levels). No loss reads what follows the last code, so neither it
        nor an end token is fed.
        """
        sequences = [
            self.template.encode(query) + self.model.vocabulary.sid_ids(sid[:-1])
            for query, sid in zip(queries, sids.tolist(), strict=True)
        ]
        tokens = self.model.pack(sequences, last=[sids.shape[1]] * len(sids))
        return replace(tokens, wanted=tokens.wanted.view(sids.shape))

    def search(
        self, queries: Sequence[str], trie: Trie, beams: int, batch_size: int = 32
    ) -> list[list[Hit]]:
        """Return each query's hits, best first. Documents are rows of the trie's SID table."""
        no_sids = torch.zeros(len(queries), 0, len(trie.codes), dtype=torch.long)
        found = self.search_and_score(queries, trie, beams, no_sids, batch_size)
        return [hits for hits, _ in found]

    @torch.no_grad()
    def search_and_score(
        self, queries: Sequence[str], trie: Trie, beams: int, sids: Tensor, batch_size: int = 32
    ) -> list[HitsAndScores]:
        """Return each query's hits, and the log-probabilities of the SIDs that it was given.

        sids: (queries, given, levels).
        """
        prompts = [self.template.encode(query) for query in queries]

        def search_some(indices: Sequence[int]) -> list[HitsAndScores]:
            """Search for this process's queries, in batches of similar length."""
            found: dict[int, HitsAndScores] = {}
            by_length = sorted(indices, key=lambda index: len(prompts[index]))
            for batch in batched(by_length, batch_size):
                own_prompts = [prompts[index] for index in batch]
                results = self._decode(own_prompts, trie, beams, sids[list(batch)])
                found.update(zip(batch, results, strict=True))
            return [found[index] for index in indices]

        with self.model.keeping_casts():
            return processes.spread(search_some, range(len(queries)))

    def _decode(
        self, prompts: list[TokenIds], trie: Trie, beams: int, sids: Tensor
    ) -> list[HitsAndScores]:
        """Run the beam search for one batch, and score the given SIDs in the same forward passes.

        A prefix that several SIDs or beams share is fed once. sids: (prompts, given, levels).
        """
        rows = self.model.vocabulary.level_rows
        width = rows.shape[1]
        shares_rows = max(map(len, prompts)) + len(trie.codes) <= self.model.longest_shared
        decoder = (BeamDecoder if shares_rows else Decoder)(self.model, "retrieve")
        first = decoder.start(prompts, rows[0]).log_softmax(-1)
        # The row of the decoder's last output that continues each beam, and each given SID.
        beam_rows = torch.arange(len(prompts))
        given_rows = beam_rows[:, None].expand(sids.shape[:2])
        given_scores = [first[given_rows, sids[..., 0]]]

        def step(level: int, parents: Tensor, codes: Tensor) -> Tensor:
            nonlocal beam_rows, given_rows
            # As in the trie, an edge is a parent and a code in one number.
            beam_edges = (beam_rows[parents.cpu()] * width + codes.cpu()).view(len(prompts), -1)
            given_edges = given_rows * width + sids[..., level - 1]
            edges, places = _distinct_by_row(torch.cat([beam_edges, given_edges], dim=1))
            logits = decoder.extend(edges // width, rows[level - 1, edges % width], rows[level])
            log_probs = logits.log_softmax(-1)
            beam_rows = places[:, : beam_edges.shape[1]].flatten()
            given_rows = places[:, beam_edges.shape[1] :]
            given_scores.append(log_probs[given_rows, sids[..., level]])
            return log_probs[beam_rows].to(codes.device)

        leaves, scores = beam_search(first.to(trie.buckets.device), step, trie, beams)
        hits = [
            list(zip(map(trie.bucket, best), score, strict=True))
            for best, score in zip(leaves.tolist(), scores.tolist(), strict=True)
        ]
        return list(zip(hits, torch.stack(given_scores).sum(0).tolist(), strict=True))


def _distinct_by_row(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's distinct values, and the place of each value among them all.

    values and places: (rows, columns). The distinct values are flat, and equally many for each
    row, since a row with fewer repeats its least.
    """
    ordered, order = values.sort(dim=1)
    slots = (ordered.diff(dim=1, prepend=ordered[:, :1]) > 0).cumsum(1)
    most = int(slots.max()) + 1
    distinct = ordered[:, :1].repeat(1, most).scatter(1, slots, ordered)
    places = torch.empty_like(slots).scatter(1, order, slots)
    return distinct.flatten(), places + most * torch.arange(len(values))[:, None]


def new_retriever(
    teacher: SidModel, template: Template, levels: int, codes: int, **growth: Any
) -> Retriever:
    """Return a trainable copy of the teacher with SID tokens. `grow_vocabulary` takes `growth`."""
    lm = deepcopy(teacher.lm).requires_grad_()
    tokenizer = deepcopy(template.tokenizer)
    vocabulary = grow_vocabulary(lm, tokenizer, levels, codes, **growth)
    model = SidModel(lm, vocabulary, bfloat16=teacher.autocast)
    return Retriever(model, parse_template(tokenizer, template.text))
