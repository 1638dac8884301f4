"""Networks, by the formulas in `engines.network.model`, but in doubles."""

from functools import reduce
from operator import add

import numpy as np

from foldwise.export.predictors import probabilities
from foldwise.models.graph import Block
from foldwise.models.network.model import Network, Perceptron


def _scores(member: Perceptron, features: Block) -> Block:
    graph = features.graph
    units = graph.join(
        [graph.curves(features[one.columns], one.knots, one.curves.astype(np.float64)) for one in member.embeddings]
    )
    for layer, (weights, biases) in enumerate(zip(member.weights, member.biases, strict=True)):
        if layer:
            units = units * (units * member.sharpness + 0.5).clipped(0.0, 1.0)
        units = graph.linear(units, weights.T, biases)
    return units


def network(model: Network, features: Block) -> Block:
    def predict(rows: Block) -> Block:
        scores = [_scores(member, rows) for member in model.members]
        mean = reduce(add, map(probabilities, scores) if model.classes else scores) / len(scores)
        return mean if model.classes else (mean * model.spread + model.centre).clipped(model.low, model.high)

    cells = sum(one.knots.size for one in model.members[0].embeddings) + max(map(len, model.members[0].weights))
    return features.graph.in_batches(features, cells, model.classes or 1, predict)
