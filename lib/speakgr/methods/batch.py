"""One step's examples."""

from dataclasses import dataclass

from speakgr.errors import UserError


@dataclass(frozen=True)
class Batch:
    stage: str
    queries: list[str]
    documents: list[int]  # rows of the SID table
    weights: list[float] | None = None  # of 2, an example counts as if it were there twice

    def __post_init__(self) -> None:
        weights = [1.0] * len(self.queries) if self.weights is None else self.weights
        if not len(self.queries) == len(self.documents) == len(weights) or not sum(weights) > 0:
            raise UserError(
                f"A batch has {len(self.queries)} queries, {len(self.documents)} documents and "
                f"{len(weights)} weights. Give equally many of each, and a total weight above 0."
            )
