"""Make a retriever read a history of items where it would read a query."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from speakgr.data.histories import from_query
from speakgr.model.retriever import Retriever
from speakgr.utils.templates import Template, TokenIds


@dataclass(frozen=True)
class HistoryTemplate(Template):
    """Encodes a history as the markup, any user token, and each item's SID, oldest first."""

    item_ids: dict[str, TokenIds]
    user_ids: range

    def encode(self, query: str) -> TokenIds:
        """Return the token ids of a history that `as_query` has written as text."""
        user, items = from_query(query)
        ids = super().encode("")
        if self.user_ids:  # users share tokens by a hash, as in TIGER
            ids.append(self.user_ids[zlib.crc32(ascii(user).encode()) % len(self.user_ids)])
        return ids + [token for item in items for token in self.item_ids[item]]


def as_recommender(retriever: Retriever, items: Iterable[str], sids: Tensor) -> Retriever:
    """Return the same model with a template that reads histories. `sids` is (items, levels)."""
    vocabulary = retriever.model.vocabulary
    item_ids = {
        item: vocabulary.sid_ids(sid) for item, sid in zip(items, sids.tolist(), strict=True)
    }
    fields: dict[str, Any] = {"item_ids": item_ids, "user_ids": vocabulary.user_rows}
    template = HistoryTemplate(**(vars(retriever.template) | fields))
    return replace(retriever, template=template)
