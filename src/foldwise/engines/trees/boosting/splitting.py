"""The third step of growth: choose a node's best split from its histogram.

An offer's `gain` holds the sum of both sides' scores until `settle` turns it into the gain itself.
"""

from typing import Any

import numpy as np

from foldwise.engines.trees.boosting.gain import Terms, side_score, split_score, terms_for, value_unit
from foldwise.engines.trees.boosting.levels import scan_levels
from foldwise.engines.trees.boosting.packing import unpack
from foldwise.engines.trees.boosting.state import LANES, Table
from foldwise.engines.trees.boosting.thresholds import draw_thresholds, scan_thresholds
from foldwise.runtime.kernels import kernel
from foldwise.runtime.randomness import derive
from foldwise.runtime.vectors import load, lowest_bit, mask_bits

# A gain below this share of the parent's score is rounding error.
_NOISE = 1e-12


@kernel(inline=True)
def open_offer(rules: Any, progress: Any, node: Any, sums: np.ndarray, bins: int, offer: Any) -> Terms:
    """Set the node's total, which a root takes from the `sums` of any group."""
    offer.total = node.split.total
    if node.parent < 0:
        offer.total = 0
        for level in range(bins):
            offer.total += sums[level * LANES]
    return terms_for(rules, progress, offer.total, node.lower, node.upper)


@kernel(inline=True)
def scan_group(
    rules: Any,
    terms: Terms,
    table: Table,
    group: int,
    node: Any,
    allowed: np.ndarray,
    sums: np.ndarray,
    scratch: np.ndarray,
    offer: Any,
) -> None:
    """Improve `offer` with the group's `allowed` columns."""
    columns, signs = load(table.lane_columns, group * LANES, LANES), load(table.lane_signs, group * LANES, LANES)
    wanted = np.int64(mask_bits(load(allowed, group * LANES, LANES) != 0)) * (terms.hessian >= 2 * terms.min_hessian)
    numbers, categories = wanted & table.groups[group].numeric, wanted & ~table.groups[group].numeric
    if numbers:
        # Lanes are in order of falling bin count, and a scan takes two bins at a time.
        own = sums[: (table.about[table.lane_columns[group, lowest_bit(numbers)]].bins + 1) // 2 * 2 * LANES]
        if rules.random_thresholds:
            draw_thresholds(terms, derive(node.key, 3), table, group, numbers, own, scratch, offer)
        else:
            scan_thresholds(rules.plain, terms, node.rows, columns, signs, numbers, own, scratch, offer)
    while categories:
        index = lowest_bit(categories)
        categories &= categories - 1
        column = table.lane_columns[group, index]
        scan_levels(rules.plain, terms, column, sums[index:], table.about[column].bins, scratch, offer)


@kernel(inline=True)
def settle(rules: Any, progress: Any, terms: Terms, split: Any) -> float:
    """Set the winning offer's gain in the loss's own units (0 if it is not worth taking); give the values' midpoint."""
    gradient, hessian, _ = unpack(split.left, terms.count_bits, terms.gradient_shift)
    low, high, score = split_score(terms, np.float64(gradient), np.float64(hessian))
    parent, unit = side_score(terms, terms.gradient, terms.hessian)[1], value_unit(rules, progress)
    gain = (score - parent) / (unit * rules.gradient_unit * progress.gradient_scale)
    split.gain = gain if score - parent > _NOISE * abs(parent) and gain > rules.min_gain else 0.0
    return (low + high) / 2 / unit
