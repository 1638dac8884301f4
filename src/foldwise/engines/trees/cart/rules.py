"""A tree's settings as the record that kernels read, with the shortcuts that its table allows."""

from typing import Any

import numpy as np

from foldwise.engines.trees.cart import state
from foldwise.engines.trees.cart.keys import HALF, LANES, Keys
from foldwise.engines.trees.cart.settings import Training, TreeSettings
from foldwise.engines.trees.cart.sparse_keys import SparseKeys


def make_rules(training: Training, settings: TreeSettings, **others: int) -> np.ndarray:
    """(1,) RULES, with each limit brought within the table's size."""
    (rows, columns), rules = training.features.shape, np.zeros(1, state.RULES)
    max_depth = min(settings.max_depth or rows, rows)
    limits = {
        "best_first": settings.max_leaves is not None,
        "max_depth": max_depth,
        "max_leaves": min(settings.max_leaves or rows, max(1, rows // settings.min_leaf_rows), 2 ** min(max_depth, 31)),
        "min_split_rows": min(max(settings.min_split_rows, 2 * settings.min_leaf_rows), rows + 1),
        "min_leaf_rows": min(settings.min_leaf_rows, rows),
        "columns": min(settings.columns or columns, columns),
    }
    for name, value in (limits | others | {"classes": training.classes}).items():
        rules[name] = value
    for name in ("entropy", "random_thresholds", "seed", "min_leaf_share", "min_decrease"):
        rules[name] = getattr(settings, name)
    return rules


def allow_shortcuts(rules: Any, keys: Keys | SparseKeys, weight: np.ndarray | None) -> None:
    """No limit that a trim may change has a say here."""
    rules["unweighted"] = weight is None and not rules["draws"]
    if isinstance(keys, SparseKeys) or keys.has_missing or keys.has_categories:
        return
    available, is_narrow = len(keys.categorical), rules["columns"] <= LANES
    is_whole = not rules["balance"] and (rules["draws"] or weight is None or not (weight % 1).any())
    is_gini_forest = rules["classes"] and not (rules["exact"] or rules["entropy"] or rules["best_first"])
    rules["by_pairs"] = not rules["min_leaf_share"]
    rules["by_strips"] = (
        is_narrow and rules["columns"] < available and (rules["random_thresholds"] or not rules["exact"])
    )
    # With more columns than this, comparing eight at a time finds the best cut sooner than masks do.
    are_few = rules["columns"] <= (LANES if rules["random_thresholds"] else HALF) and available <= state.BITS
    rules["by_masks"] = is_gini_forest and is_whole and are_few
