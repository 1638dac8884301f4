"""The rows that a tree starts with."""

from typing import Any

import numpy as np

from foldwise.engines.trees.cart.state import Sample, Scratch, Tree
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import add, get, put
from foldwise.runtime.randomness import below, derive


def make_sample(strata: np.ndarray, weight: np.ndarray | None, bootstrap: bool) -> Sample:
    """A bootstrap draws rows in proportion to their weights, and its trees then weigh rows by their counts."""
    rows, by_class = len(strata), np.argsort(strata, kind="stable").astype(np.int64)
    cumulative = np.empty(0)
    if bootstrap and weight is not None:
        cumulative = np.cumsum(weight)
        cumulative = cumulative / cumulative[-1] * rows
    guide = np.searchsorted(cumulative, np.arange(len(cumulative)), side="right").astype(np.int64)
    return Sample(by_class, np.ones(rows) if weight is None else np.array(weight, np.float64), cumulative, guide)


@kernel
def draw_counts(sample: Sample, seed: Any, tree: int, draws: int, counts: np.ndarray) -> None:
    """How often a tree's bootstrap draws each row."""
    rows, key = len(sample.weight), derive(derive(seed, tree), -1)
    for row in range(rows):
        put(counts, row, 0)
    for draw in range(draws):
        row = below(derive(key, draw), rows)
        if len(sample.cumulative):
            point = row + below(derive(key, draws + draw), 2**20) * 2.0**-20
            row = get(sample.guide, row)
            while get(sample.cumulative, row) <= point:
                row += 1
        add(counts, row, 1)


@kernel(inner=True)
def plant(rules: Any, number: int, sample: Sample, tree: Tree, scratch: Scratch) -> int:
    """Set each row's weight in tree `number`, list those that have any, and count them."""
    counts, weights, kept = scratch.spare, tree.weights, 0
    if rules.draws:
        draw_counts(sample, rules.seed, number, rules.draws, counts)
    for row in range(len(weights)):
        original = get(sample.by_class, row)
        weight = np.float64(get(counts, original)) if rules.draws else get(sample.weight, original)
        put(weights, row, weight)
        put(tree.order, kept, row)
        kept += int(weight > 0)
    start = 0
    for stop in tree.class_ends[: rules.classes * rules.balance]:
        drawn = 0.0
        for weight in weights[start:stop]:
            drawn += weight
        for place in range(start, stop):
            weights[place] *= rules.draws / (rules.classes * max(drawn, 1.0))
        start = stop
    return kept
