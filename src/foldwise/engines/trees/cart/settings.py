"""What a caller can choose about a tree, and the rows that it is grown on."""

from dataclasses import dataclass
from typing import NamedTuple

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


class Training(NamedTuple):
    features: np.ndarray
    categorical: np.ndarray  # (columns,) bool
    target: np.ndarray  # numbers, or class codes
    weight: np.ndarray | None
    classes: int  # 0 for regression
