"""The hyperparameters of a tree or an ensemble, and the rows that it is grown on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from foldwise.annotations import SparseMatrix

# The limits in which a trim of a tree that grew depth first may be tighter.
_TRIMMED = ("max_depth", "min_samples_split", "min_impurity_decrease")


@dataclass(frozen=True)
class TreeSettings:
    """Names that scikit-learn has mean the same here, but sizes are always counts."""

    # A forest tries up to 255 cuts in each column of a node, and the others try all.
    method: Literal["tree", "forest", "adaboost"] = "tree"
    n_estimators: int = 1
    entropy: bool = False  # for classes, in place of Gini
    random_thresholds: bool = False
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    max_features: int | None = None
    ccp_alpha: float = 0.0
    relative_alpha: bool = False  # whether `ccp_alpha` is in units of the root's impurity over its rows
    bootstrap_size: int = 0  # the rows that each tree draws with replacement; with 0 it takes all
    balance: bool = False  # whether each tree gives the classes of its bootstrap equal weight
    learning_rate: float = 1.0  # AdaBoost's
    seed: int = 0

    @cached_property
    def growth(self) -> Self:
        """What decides the shape of each tree before it is pruned."""
        return replace(self, n_estimators=1, ccp_alpha=0.0, relative_alpha=False)

    def covers(self, other: Self) -> bool:
        """Whether each of the other's trees is a trim of this one's."""
        own, other = self.growth, other.growth
        if own.max_leaf_nodes and other.max_leaf_nodes:
            # Any other limit would change which nodes win the leaves.
            is_alike = own == replace(other, max_leaf_nodes=own.max_leaf_nodes)
            return is_alike and own.max_leaf_nodes >= other.max_leaf_nodes
        return (
            (own.max_depth or np.inf) >= (other.max_depth or np.inf)
            and own.min_samples_split <= other.min_samples_split
            and own.min_impurity_decrease <= other.min_impurity_decrease
            and own == replace(other, **{name: getattr(own, name) for name in _TRIMMED})
        )


class CartData(NamedTuple):
    features: np.ndarray | SparseMatrix  # if sparse, a sound CSR matrix that has no missing values or categories
    categorical: np.ndarray  # (columns,) bool
    y: np.ndarray  # numbers, or class codes
    weight: np.ndarray | None
    classes: int  # 0 for regression
