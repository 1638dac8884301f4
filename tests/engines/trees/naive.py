"""Slow, obvious versions of the tree algorithms."""

from dataclasses import replace

import numpy as np

from foldwise.models.trees.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_RIGHT


def predict(trees, features):
    scores = np.tile(trees.start, (len(features), 1))
    for score, row in zip(scores, features.astype(np.float64), strict=True):
        for root, output in zip(trees.roots, trees.outputs, strict=False):
            node = trees.nodes[root]
            while not node["test"] & LEAF:
                node = trees.nodes[root + node["child"] + _goes_right(trees, node, row)]
            score[output : output + trees.values.shape[1]] += trees.values[node["child"]]
    return scores


def _goes_right(trees, node, row):
    column = node["test"] >> FLAG_BITS
    if node["test"] & CATEGORY:
        places = np.flatnonzero(trees.levels[list(trees.category_columns).index(column)] == row[column])
        bits = np.unpackbits(trees.level_sets[int(node["threshold"])], bitorder="little")
        return int(bits[places[0] + 1 if len(places) else 0])
    return int(node["test"] & MISSING_RIGHT if np.isnan(row[column]) else row[column] > node["threshold"])


def newton_tree(features, gradient, hessian, leaves, min_rows, l1, l2):
    """Each row's value in one tree grown best-first, trying every threshold and both sides for missing values."""

    def shrunk(rows):
        return np.sign(gradient[rows].sum()) * max(abs(gradient[rows].sum()) - l1, 0)

    def score(rows):
        return shrunk(rows) ** 2 / (hessian[rows].sum() + l2)

    def best_split(rows):
        best = (0.0, None, None)
        for values in features[rows].T:
            for threshold in np.unique(values[~np.isnan(values)]):
                for left in (values <= threshold, ~(values > threshold)):
                    if min(left.sum(), (~left).sum()) >= min_rows:
                        gain = score(rows[left]) + score(rows[~left]) - score(rows)
                        best = max(best, (gain, rows[left], rows[~left]), key=lambda split: split[0])
        return (*best, rows)

    grown = [best_split(np.arange(len(features)))]
    while len(grown) < leaves and max(split[0] for split in grown) > 0:
        _, left, right, _ = grown.pop(int(np.argmax([split[0] for split in grown])))
        grown += [best_split(left), best_split(right)]
    values = np.empty(len(features))
    for *_, rows in grown:
        values[rows] = -shrunk(rows) / (hessian[rows].sum() + l2)
    return values


def leaf_rows(trees, features):
    """How many rows reach each leaf."""
    counts = np.zeros(len(trees.values), int)
    numbered = replace(
        trees, start=np.zeros(1), outputs=trees.outputs * 0, values=np.arange(len(counts))[:, None] * 1.0
    )
    for tree in range(len(trees.outputs)):
        np.add.at(counts, numbered.select(np.array([tree])).predict(features)[:, 0].astype(int), 1)
    return counts
