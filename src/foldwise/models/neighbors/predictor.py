"""The k-nearest-neighbours predictor that a model file holds."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from foldwise.models.neighbors.index import NeighborIndex
from foldwise.models.neighbors.voting import Ballot, poll
from foldwise.store.checks import require, require_array
from foldwise.store.records import record


@record("nearest_neighbors", eq=False)
class NeighborVote:
    """The class frequencies get one vote beside the k neighbours, so that no class is called impossible."""

    index: NeighborIndex
    targets: np.ndarray  # (rows,) int64 class codes, or float64 values
    row_weights: np.ndarray | None
    classes: int  # 0 for regression
    count: int
    weights: Literal["uniform", "distance"]
    ties_vote: bool

    def __post_init__(self) -> None:
        rows = len(self.index.rows)
        require(self, "classes", 0 <= self.classes < 2**16)
        require_array(self, "targets", np.int64 if self.classes else np.float64, rows, below=self.classes or None)
        require(self, "count", 0 < self.count <= rows)
        if self.row_weights is not None:
            require_array(self, "row_weights", np.float64, rows)

    @property
    def prior(self) -> np.ndarray:
        """The class frequencies."""
        totals = np.bincount(self.targets, self.row_weights, self.classes)
        return totals / totals.sum()

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        return self.predict_together([self], features, threads)[0]

    def shared_state(self) -> tuple[object, ...]:
        return self.classes, self.targets, self.row_weights, self.index

    @classmethod
    def predict_together(
        cls, models: Sequence[Self], features: np.ndarray, threads: int, index: NeighborIndex | None = None
    ) -> list[np.ndarray]:
        """One search at the largest k. An `index` stands in for the models' own, as its copy on a GPU does."""
        first, ballots = models[0], [Ballot(model.count, model.weights, model.ties_vote) for model in models]
        votes = poll(index or first.index, first.targets, first.classes, features, ballots, threads, first.row_weights)
        if not first.classes:
            return votes
        prior = first.prior
        return [(shares * model.count + prior) / (model.count + 1) for model, shares in zip(models, votes, strict=True)]
