"""The training examples of one step."""

from dataclasses import dataclass

from speakgr.errors import UserError


@dataclass(frozen=True)
class Batch:
    """Queries, each with the row of the SID table that it should retrieve."""

    stage: str
    queries: list[str]
    documents: list[int]  # rows of the SID table
    weights: list[float] | None = None  # an example of weight 2 counts as two examples

    def __post_init__(self) -> None:
        """Refuse lists of different lengths, and a batch with nothing to train on."""
        weights = [1.0] * len(self.queries) if self.weights is None else self.weights
        have_one_length = len(self.queries) == len(self.documents) == len(weights)
        if not (have_one_length and sum(weights) > 0):
            raise UserError(
                f"A batch has {len(self.queries)} queries, {len(self.documents)} documents and "
                f"{len(weights)} weights. Give equally many of each, and a total weight above 0."
            )
