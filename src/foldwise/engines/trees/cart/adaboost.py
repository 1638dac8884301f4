"""AdaBoost by SAMME (Zhu, Zou, Rosset and Hastie, "Multi-class AdaBoost", 2009)."""

import math
from dataclasses import dataclass

import numpy as np

from foldwise.engines.trees.cart.collection import Collection
from foldwise.engines.trees.cart.grower import Grower
from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.engines.trees.cart.settings import Training, TreeSettings
from foldwise.engines.trees.cart.state import Tree
from foldwise.errors import InputError
from foldwise.models.trees.forest import WeightedVote  # forward
from foldwise.models.trees.nodes import LEAF
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get, put
from foldwise.runtime.threads import checkpoint

# A row never loses its weight altogether.
_LEAST_WEIGHT = float(np.finfo(np.float64).eps)
_CHANCE_SLACK = 1e-12


@dataclass(frozen=True)
class AdaBoostResult:
    grown: GrownTrees
    errors: np.ndarray
    says: np.ndarray  # each tree's weight in the vote

    def vote(self) -> WeightedVote:
        trees = self.grown.trees
        is_leaf = trees.nodes["test"] == LEAF
        values = np.zeros((len(is_leaf), len(trees.start)))
        values[is_leaf, trees.values.argmax(axis=1)[trees.nodes["child"][is_leaf]]] = 1
        return WeightedVote(self.grown.with_values(values * np.repeat(self.says, np.diff(trees.roots))[:, None]))


def adaboost(training: Training, settings: TreeSettings, rounds: int, rate: float, threads: int = 1) -> AdaBoostResult:
    """Stops after a tree with no error, which is kept, or at one no better than chance, which is not."""
    if settings.pruning:
        raise InputError("AdaBoost's trees cannot be pruned. Set ccp_alpha to 0, and limit their depth or leaves.")
    if training.weight is None:  # which would promise the grower that rows stay equal
        training = training._replace(weight=np.ones(len(training.target)))
    grower = Grower(training, settings, threads, exact=True)
    weight, wrong = grower.sample.weight, np.zeros(len(training.target), bool)
    weight /= weight.sum()
    collection, errors = Collection(rounds), []
    says: list[float] = []
    for number in range(rounds):
        checkpoint()
        (part,) = grower.grow(number, number + 1, threads)
        error = _mark_errors(grower.workspace()[0], grower.sample.by_class, np.empty(len(part.facts), np.int64), wrong)
        if error > 0 and error >= 1 - 1 / training.classes - _CHANCE_SLACK:
            break
        collection.add(number, part)
        errors.append(error)
        # A perfect tree must outvote all before it.
        says.append(rate * math.log((1 - error) / error * (training.classes - 1)) if error else 1 + sum(says))
        if not error:
            break
        _reweigh(weight, wrong, error, math.exp(-says[-1]))
    if not says:
        raise InputError("AdaBoost's first tree is no better than chance, so it cannot start. Use deeper trees.")
    return AdaBoostResult(collection.finish(), np.array(errors), np.array(says))


@kernel
def _mark_errors(tree: Tree, by_class: np.ndarray, stack: np.ndarray, wrong: np.ndarray) -> float:
    """Mark the rows that are not of their leaf's heaviest class, and give their share of the weight."""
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
