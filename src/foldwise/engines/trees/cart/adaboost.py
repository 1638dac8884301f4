"""AdaBoost by SAMME (Zhu, Zou, Rosset and Hastie, "Multi-class AdaBoost", 2009)."""

import math
from dataclasses import replace

import numpy as np

from foldwise.engines.trees.cart.grower import CartGrower
from foldwise.engines.trees.cart.grown import GrownTrees, TreeCollector
from foldwise.engines.trees.cart.keys import Presorted
from foldwise.engines.trees.cart.settings import CartData, TreeSettings
from foldwise.engines.trees.cart.state import GrowingTree
from foldwise.errors import InputError
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.models.trees.nodes import LEAF
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import checkpoint

# A row never loses its weight altogether.
_LEAST_WEIGHT = float(np.finfo(np.float64).eps)
_CHANCE_SLACK = 1e-12


def weighted_votes(grown: GrownTrees) -> TreeEnsemble:
    """AdaBoost's trees, each leaf giving its tree's weight to its majority class."""
    trees = grown.trees
    is_leaf = trees.nodes["test"] == LEAF
    values = np.zeros((len(is_leaf), len(trees.start)))
    values[is_leaf, trees.values.argmax(axis=1)[trees.nodes["child"][is_leaf]]] = 1
    return grown.with_values(values * np.repeat(grown.estimator_weights, np.diff(trees.roots))[:, None])


def adaboost(data: CartData, settings: TreeSettings, presorted: Presorted, threads: int) -> GrownTrees:
    """Stops after a tree with no error, which is kept, or at one no better than chance, which is not."""
    if data.weight is None:  # which would promise the grower that rows stay equal
        data = data._replace(weight=np.ones(len(data.y)))
    grower, collector = CartGrower(data, [settings], presorted), TreeCollector(settings.n_estimators)
    weight, by_class, wrong = grower.sampler.weight, grower.sampler.by_class, np.zeros(len(data.y), bool)
    weight /= weight.sum()
    alphas: list[float] = []
    errors = []
    for number in range(settings.n_estimators):
        checkpoint()
        (batch,) = grower.grow(number, number + 1, threads)
        error = _mark_errors(grower.workspace()[0], by_class, np.empty(len(batch.stats), np.int64), wrong)
        if error > 0 and error >= 1 - 1 / data.classes - _CHANCE_SLACK:
            break
        collector.add(number, batch)
        errors.append(error)
        if not error:
            alphas.append(1.0 + sum(alphas))  # A perfect tree must outvote all before it.
            break
        alphas.append(settings.learning_rate * math.log((1 - error) / error * (data.classes - 1)))
        _reweigh(weight, wrong, error, math.exp(-alphas[-1]))
    if not alphas:
        raise InputError("AdaBoost's first tree is no better than chance, so it cannot start. Use deeper trees.")
    return replace(collector.finish(), estimator_weights=tuple(alphas), estimator_errors=tuple(errors))


@kernel
def _mark_errors(tree: GrowingTree, by_class: np.ndarray, stack: np.ndarray, wrong: np.ndarray) -> float:
    """Mark the rows that are not of their leaf's majority class, and give their share of the weight."""
    stack[0], depth, error = 0, 1, 0.0
    while depth:
        depth -= 1
        node = tree.nodes[stack[depth]]
        if node.child:
            stack[depth], stack[depth + 1] = node.child, node.child + 1
            depth += 2
            continue
        for row in tree.order[node.start : node.stop]:
            is_wrong = get(tree.targets, row) != node.value
            put(wrong, get(by_class, row), is_wrong)
            error += get(tree.weights, row) * is_wrong
    return error / tree.nodes[0].weight


@kernel
def _reweigh(weight: np.ndarray, wrong: np.ndarray, error: float, discount: float) -> None:
    """Shrinking the right rows, where the textbook grows the wrong ones, cannot overflow."""
    whole = error + (1 - error) * discount
    for row in range(len(weight)):
        scaled = weight[row] * (1.0 if wrong[row] else discount) / whole
        weight[row] = max(scaled, _LEAST_WEIGHT) if weight[row] > 0 else 0.0
