"""Constrained decoding for transformers' own `generate`, from a saved model's folder alone."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from transformers import LogitsProcessor

from speakgr.errors import UserError, intact
from speakgr.model.pretrained import load_tokenizer
from speakgr.model.vocabulary import DESCRIPTION_FILE, Vocabulary, saved_vocabulary
from speakgr.sids import from_tokens
from speakgr.utils.files import read_json
from speakgr.utils.templates import HISTORY_TEMPLATE, TokenIds, parse_template

TABLE_FILE = "sids.json"


class SidLogitsProcessor(LogitsProcessor):
    """A logits processor that lets `generate` produce only the SIDs of real passages.

    A model with a search token may reply with free text, or with that token and a SID. Only the
    end of each row is read, so beams, samples and left-padded batches all work.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        sids: Mapping[str, Sequence[int]],
        end_id: int,
        reply_start: Sequence[int] = (),
    ) -> None:
        """Index the passages' SIDs. `reply_start` is the tokens that come before a chat reply."""
        self.vocabulary = vocabulary
        self.end_id = end_id
        self.reply_start = list(reply_start)
        self.children: dict[tuple[int, ...], set[int]] = {}
        self.leaves: dict[tuple[int, ...], list[str]] = {}
        for passage, sid in sids.items():
            ids = tuple(vocabulary.sid_ids(sid))
            self.leaves.setdefault(ids, []).append(passage)
            for level, token in enumerate(ids):
                self.children.setdefault(ids[:level], set()).add(token)

    @classmethod
    def from_pretrained(cls, folder: str | Path) -> Self:
        """Return the processor for a method's saved `model/` folder."""
        path = Path(folder).absolute()
        saved = read_json(path / DESCRIPTION_FILE)
        if saved.get("adapter") or saved.get("query_template", "").endswith(HISTORY_TEMPLATE):
            raise UserError(
                f"{folder} is a recommender, or searches through an adapter, which `generate` "
                "does not know. Use `speakgr recommend` or `speakgr search`."
            )
        table = path / TABLE_FILE
        runs_table = path.parent.parent / TABLE_FILE
        if not table.exists() and runs_table.exists():
            table = runs_table
        with intact(table):
            sids = {passage: from_tokens(tokens) for passage, tokens in read_json(table).items()}
        with intact(path / DESCRIPTION_FILE):
            vocabulary = saved_vocabulary(saved)
            tokenizer = load_tokenizer(str(path))
            if tokenizer is None:
                raise ValueError("there is no tokenizer beside it")
            template = parse_template(tokenizer, saved["query_template"])
        start = template.closing[:-1] if vocabulary.switch else []
        end = tokenizer.eos_token_id
        # These are what `generate` stops at.
        ends = read_json(path / "generation_config.json").get("eos_token_id") or [end]
        ends = ends if isinstance(ends, list) else [ends]
        return cls(vocabulary, sids, end if end in ends else ends[0], start)

    def passages(self, ids: Sequence[int] | Tensor) -> list[str]:
        """Return the ids of the passages that a generated row's last SID names, if it has one."""
        tokens = torch.as_tensor(ids).tolist()
        codes = [token for token in tokens if self._is_code(token)]
        return list(self.leaves.get(tuple(codes[-self.vocabulary.levels :]), []))

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        """Return `scores` (rows, vocabulary) with −inf for what may not follow `input_ids`."""
        tail = max(self.vocabulary.levels, len(self.reply_start))
        allowed = torch.full_like(scores, -torch.inf)
        for row, ids in enumerate(input_ids[:, -tail:].tolist()):
            columns, values = self._choices(ids, scores[row])
            allowed[row, columns] = values
        return allowed

    def _choices(self, ids: TokenIds, scores: Tensor) -> tuple[Any, Any]:
        """Return the tokens that may follow `ids`, and their scores."""
        vocabulary = self.vocabulary
        start = len(ids)
        while start > 0 and self._is_code(ids[start - 1]):
            start -= 1
        begun = tuple(ids[start:])  # the SID so far
        if begun or not vocabulary.switch or ids[-1] == vocabulary.search_id:
            if begun not in self.children:  # the SID is complete
                return self.end_id, 0.0
            # As in training, a code competes with its own level only.
            first = vocabulary.first_sid + len(begun) * vocabulary.codes
            columns = list(self.children[begun])
            return columns, scores[columns] - scores[first : first + vocabulary.codes].logsumexp(0)
        text = scores[vocabulary.text_rows]
        is_start = ids[len(ids) - len(self.reply_start) :] == self.reply_start
        search = scores[vocabulary.search_id] + vocabulary.search_shift
        # Decided here, or else beams would weigh the two kinds of reply by their lengths.
        if is_start and search > text.logsumexp(0):
            return vocabulary.search_id, 0.0
        return vocabulary.text_rows, text

    def _is_code(self, token: int) -> bool:
        return self.vocabulary.first_sid <= token < self.vocabulary.user_rows.start
