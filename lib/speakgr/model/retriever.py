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

    @torch.no_grad()
    def search(
        self, queries: Sequence[str], trie: Trie, beams: int, batch_size: int = 32
    ) -> list[list[Hit]]:
        """Return each query's hits, best first. Documents are rows of the trie's SID table."""

        def search_some(prompts: Sequence[TokenIds]) -> list[list[Hit]]:
            """Search for this process's prompts, in batches of similar length."""
            by_length = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
            hits: list[list[Hit]] = [[] for _ in prompts]
            for batch in batched(by_length, batch_size):
                leaves, scores = self._beam_search([prompts[index] for index in batch], trie, beams)
                for index, best, score in zip(batch, leaves.tolist(), scores.tolist(), strict=True):
                    buckets = [trie.bucket(leaf) for leaf in best]
                    hits[index] = list(zip(buckets, score, strict=True))
            return hits

        prompts = [self.template.encode(query) for query in queries]
        with self.model.keeping_casts():
            return processes.spread(search_some, prompts)

    def _beam_search(
        self, prompts: list[TokenIds], trie: Trie, beams: int
    ) -> tuple[Tensor, Tensor]:
        """Return the trie's best leaves and their scores, both (prompts, beams)."""
        rows = self.model.vocabulary.level_rows
        shares_rows = max(map(len, prompts)) + len(trie.codes) <= self.model.longest_shared
        kind = BeamDecoder if shares_rows else Decoder
        decoder = kind(self.model, "retrieve")

        def step(level: int, parents: Tensor, codes: Tensor) -> Tensor:
            logits = decoder.extend(parents, rows[level - 1, codes.cpu()], rows[level])
            return logits.log_softmax(-1).to(codes.device)

        first = decoder.start(prompts, rows[0]).log_softmax(-1)
        return beam_search(first.to(trie.buckets.device), step, trie, beams)


def new_retriever(
    teacher: SidModel, template: Template, levels: int, codes: int, **growth: Any
) -> Retriever:
    """Return a trainable copy of the teacher with SID tokens. `grow_vocabulary` takes `growth`."""
    lm = deepcopy(teacher.lm).requires_grad_()
    tokenizer = deepcopy(template.tokenizer)
    vocabulary = grow_vocabulary(lm, tokenizer, levels, codes, **growth)
    model = SidModel(lm, vocabulary, bfloat16=teacher.autocast)
    return Retriever(model, parse_template(tokenizer, template.text))
