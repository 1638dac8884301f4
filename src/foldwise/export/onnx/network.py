"""Networks, by the formulas in `engines.network.model`, but in doubles."""

from functools import reduce
from operator import add

import numpy as np

from foldwise.engines.network.model import Embedding, Network, Perceptron
from foldwise.export.graph import Block
from foldwise.export.onnx.graph import graph_of
from foldwise.export.predictors import probabilities


def _embedded(embedding: Embedding, features: Block) -> Block:
    """A curve is its first value, plus each piece's rise times the share of that piece that the input has passed."""
    graph, curves = graph_of(features), embedding.curves.astype(np.float64)
    starts, gaps = embedding.knots[:, None, :-1], np.diff(embedding.knots)[:, None]
    columns = graph.node("Unsqueeze", graph.node("Transpose", features[embedding.columns]), [2])
    shares = graph.node(
        "Clip", graph.node("Div", graph.node("Sub", columns, starts), np.where(gaps, gaps, 1)), 0.0, 1.0
    )
    rises = graph.node("Transpose", graph.node("MatMul", shares, np.diff(curves, axis=1)), perm=[1, 0, 2])
    return graph.block(embedding.width, "Flatten", rises) + curves[:, 0].ravel()


def _scores(member: Perceptron, features: Block) -> Block:
    graph = graph_of(features)
    units = graph.join([_embedded(embedding, features) for embedding in member.embeddings])
    for layer, (weights, biases) in enumerate(zip(member.weights, member.biases, strict=True)):
        if layer:
            units = units * graph.block(units.width, "Clip", units * member.sharpness + 0.5, 0.0, 1.0)
        units = graph.linear(units, weights.T, biases)
    return units


def network(model: Network, features: Block) -> Block:
    def respond(rows: Block) -> Block:
        scores = [_scores(member, rows) for member in model.members]
        mean = reduce(add, map(probabilities, scores) if model.classes else scores) / len(scores)
        return mean if model.classes else (mean * model.spread + model.centre).clipped(model.low, model.high)

    cells = sum(one.knots.size for one in model.members[0].embeddings) + max(map(len, model.members[0].weights))
    return graph_of(features).in_batches(features, cells, model.classes or 1, respond)
