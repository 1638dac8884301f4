"""Linear models, Naive Bayes and trees. Each gives a column for each class, or one of values."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.engines.trees.boosting import BoostedTrees
from foldwise.engines.trees.cart.adaboost import WeightedVote
from foldwise.engines.trees.cart.forest import AveragedTrees
from foldwise.engines.trees.losses import GAMMA, POISSON
from foldwise.export.encoding import Parts
from foldwise.export.forest import Forest
from foldwise.families.bayes import MixedBayes
from foldwise.models.graph import Block
from foldwise.models.linear import LinearModel
from foldwise.models.trees.ensemble import TreeEnsemble

Translators = dict[type, Callable[[Any, Any], Block]]

# PostgreSQL raises an error where exp, or a later product, leaves the doubles. No probability moves by over 1e-130.
_MAX_EXPONENT = 300.0


def logistic(scores: Block) -> Block:
    return 1 / ((0 - scores.clipped(-_MAX_EXPONENT, _MAX_EXPONENT)).of("exp") + 1)


def probabilities(scores: Block) -> Block:
    """The softmax. A single column is the log odds of the second of two classes."""
    graph = scores.graph
    if scores.width == 1:
        return logistic(scores * np.array([-1.0, 1.0]))
    gaps = scores - graph.reduce(scores, "largest")
    odds = (gaps < -_MAX_EXPONENT).then(-_MAX_EXPONENT, gaps).of("exp")
    return odds / graph.reduce(odds, "sum")


def _linear(model: LinearModel, features: Block) -> Block:
    scores = features.graph.linear(features, model.coefficients, model.intercepts)
    return probabilities(scores) if model.link == "logit" else scores


def _bayes(model: MixedBayes, parts: Parts) -> Block:
    graph, values = parts.numbers.graph, parts.numbers.filled(0)
    powers = graph.join([parts.numbers.of("missing").then(0, 1), values, values * values])
    joint = graph.linear(powers, model.number_slopes, model.log_priors)
    for place, logs in enumerate(np.split(model.level_logs.T, model.edges[1:])[:-1]):
        joint = joint + graph.lookup(parts.codes[place].filled(-1), np.arange(len(logs)) - 1, logs)
    return probabilities(joint)


def _sums(trees: TreeEnsemble, features: Block) -> Block:
    graph, forest = features.graph, Forest.of(trees)
    if not len(forest.roots):
        return graph.constant(forest.start)
    blocks, order = [features], np.arange(features.width)
    for (column, bins), levels in zip(forest.bins.items(), trees.levels, strict=True):
        order[column] = features.width + len(blocks) - 1
        known = levels[: bins - 1].astype(np.int64)
        blocks.append(graph.lookup(features[column], known, np.arange(1.0, bins)[:, None]))
    return graph.trees(graph.join(blocks)[order], forest) + forest.start


def _averaged(model: AveragedTrees, features: Block) -> Block:
    trees = model.trees
    if len(trees.start) != 2:
        return _sums(trees, features) / model.divisor
    # Two classes' shares add up to 1, so half of the work will do.
    second = _sums(replace(trees, start=trees.start[1:], values=trees.values[:, 1:].copy()), features) / model.divisor
    return features.graph.join([1 - second, second])


def _boosted(model: BoostedTrees, features: Block) -> Block:
    scores = _sums(model.trees, features)
    if model.loss.classes:
        return probabilities(scores)
    return scores.of("exp") if model.loss.kind in (POISSON, GAMMA) else scores


PLAIN: Translators = {
    LinearModel: _linear,
    MixedBayes: _bayes,
    AveragedTrees: _averaged,
    WeightedVote: lambda model, features: probabilities(_sums(model.trees, features)),
    BoostedTrees: _boosted,
}
