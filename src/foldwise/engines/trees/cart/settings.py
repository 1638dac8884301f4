"""What a caller can choose about a tree, and the rows that it is grown on."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True)
class TreeSettings:
    entropy: bool = False  # for classes, in place of Gini
    random_thresholds: bool = False
    max_depth: int | None = None
    max_leaves: int | None = None
    min_split_rows: int = 2
    min_leaf_rows: int = 1
    min_leaf_share: float = 0.0  # of the weight
    min_decrease: float = 0.0  # of impurity, weighted by the node's share
    columns: int | None = None  # drawn for each node
    pruning: float = 0.0  # the cost of a leaf, in weighted impurity
    seed: int = 0

    @property
    def unpruned(self) -> "TreeSettings":
        return replace(self, pruning=0.0)

    def covers(self, other: "TreeSettings") -> bool:
        """Whether the other's tree is the top of this one's, before any pruning."""
        own, other = self.unpruned, other.unpruned
        if own.max_leaves and other.max_leaves:
            # Any other limit would change which nodes win the leaves.
            return own.max_leaves >= other.max_leaves and own == replace(other, max_leaves=own.max_leaves)
        return (
            (own.max_depth or np.inf) >= (other.max_depth or np.inf)
            and own.min_split_rows <= other.min_split_rows
            and own.min_decrease <= other.min_decrease
            and own
            == replace(other, max_depth=own.max_depth, min_split_rows=own.min_split_rows, min_decrease=own.min_decrease)
        )


class Training(NamedTuple):
    features: Any  # an array, or a sound CSR matrix that has no missing values or categories
    categorical: np.ndarray  # (columns,) bool
    target: np.ndarray  # numbers, or class codes
    weight: np.ndarray | None
    classes: int  # 0 for regression
