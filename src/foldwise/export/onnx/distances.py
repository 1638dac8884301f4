"""The predictors that compare a row with stored ones: nearest neighbours and support vector machines."""

from typing import Any

import numpy as np

from foldwise.engines.svm.probability import _SMALLEST, Calibrated
from foldwise.export.onnx.graph import graph_of
from foldwise.export.predictors import logistic
from foldwise.families.knn import NeighborVote
from foldwise.models.graph import Block
from foldwise.models.neighbors.voting import TIE_TOLERANCE
from foldwise.models.svm.expansion import KernelExpansion


def _reduced_distances(queries: Block, rows: np.ndarray, power: float) -> Block:
    """Added up column by column as the engine does, since rounding decides between rows that are equally far."""
    graph = graph_of(queries)

    def step(column: str, total: str) -> str:
        own = graph.block(1, "Gather", queries, graph.node("Unsqueeze", column, [0]), axis=1)
        gaps = own - graph.block(len(rows), "Gather", rows.T.astype(np.float64), column)
        return graph.node("Add", total, gaps * gaps if power == 2 else gaps.of("abs"))

    zeros = graph.node("Expand", np.zeros(len(rows)), graph.node("Shape", queries[0]))
    return Block(graph, len(rows), graph.loop(queries.width, zeros, step))


def neighbours(model: NeighborVote, features: Block) -> Block:
    graph, index, count = graph_of(features), model.index, model.count
    kept, width = len(index.rows), model.classes or 1
    outcomes = np.eye(model.classes)[model.targets] if model.classes else model.targets[:, None]
    says = np.ones(kept) if model.row_weights is None else model.row_weights
    ballots = np.column_stack([outcomes, np.ones(kept)]) * says[:, None]

    def rooted(reduced: Block) -> Block:
        return graph.block(reduced.width, "Sqrt", reduced) if index.power == 2 else reduced

    def tally(queries: Block) -> Block:
        reduced = _reduced_distances(queries, index.rows, index.power)
        # Of equal values, TopK takes the earlier.
        least, places = graph.node("TopK", reduced, [count], outputs=2, largest=0)
        nearest = rooted(Block(graph, count, least))
        distances = rooted(reduced) if model.ties_vote else nearest
        weights = (distances > 0).then(nearest[0] / distances if model.weights == "distance" else 1, 1)
        if model.ties_vote:
            weights = (distances > nearest[count - 1] * (1 + TIE_TOLERANCE)).then(0, weights)
            return graph.block(width + 1, "MatMul", weights, ballots)
        votes = graph.node("Mul", graph.node("Unsqueeze", weights, [2]), graph.node("Gather", ballots, places))
        return graph.block(width + 1, "ReduceSum", votes, [1], keepdims=0)

    # Small batches keep the running distances in the cache.
    totals = graph.in_batches(features, 16 * kept + count * width, width + 1, tally)
    shares = totals[:width] / totals[width]
    return (shares * count + ballots[:, :width].sum(axis=0) / says.sum()) / (count + 1) if model.classes else shares


def _expanded(expansion: KernelExpansion, queries: Block) -> Block:
    graph, kernel, vectors = graph_of(queries), expansion.kernel, expansion.vectors
    if not len(vectors):
        return graph.linear(queries, np.zeros((len(expansion.intercepts), queries.width)), expansion.intercepts)
    if kernel.name == "linear":
        return graph.linear(queries, expansion.coefficients * expansion.scale, expansion.intercepts)
    if kernel.name == "poly":
        products = graph.linear(queries, vectors * kernel.gamma, np.full(len(vectors), kernel.coef0))
        similarities = graph.block(len(vectors), "Pow", products, float(kernel.degree))
    else:
        centre = kernel.centre(vectors)
        queries, vectors = queries - centre, vectors - centre
        products = graph.linear(queries, 2 * kernel.gamma * vectors, -kernel.gamma * (vectors**2).sum(axis=1))
        similarities = (products - graph.reduce(queries * queries, "sum") * kernel.gamma).of("exp")
    # Each group's sums, and then the outputs that they add to. One matrix for both would be mostly zeros.
    spans = [slice(*ends) for ends in zip(expansion.starts[:-1], expansion.starts[1:], strict=True)]
    groups = [group for group, span in enumerate(spans) if span.stop > span.start]
    zeros = np.zeros(expansion.weights.shape[1])
    sums = graph.join(
        [graph.linear(similarities[spans[one]], expansion.weights[spans[one]].T, zeros) for one in groups]
    )
    routes = np.arange(len(expansion.intercepts))[:, None] == expansion.outputs[groups].ravel()
    return graph.linear(sums, routes * expansion.scale, expansion.intercepts)


def _coupled(wins: Block, classes: int) -> Block:
    """`engines.svm.probability._couple`. The system is positive definite, so elimination needs no pivoting."""
    graph, (first, second) = graph_of(wins), np.triu_indices(classes, 1)
    places = np.zeros((classes, classes), np.int64)
    places[first, second], places[second, first] = 1 + np.arange(2 * wins.width).reshape(2, -1)
    odds = graph.node("Gather", graph.join([wins[0] * 0, wins, 1 - wins]), places, axis=1)
    squares = graph.node("Mul", graph.node("ReduceSum", graph.node("Mul", odds, odds), [1]), np.eye(classes))
    system = graph.node("Sub", squares, graph.node("Mul", odds, graph.node("Transpose", odds, perm=[0, 2, 1])))
    system = graph.node("Add", graph.node("Pad", system, [0, 0, 0, 0, 0, 1]), 1.0)  # the last column is the right side
    for pivot, unit in enumerate(np.eye(classes)):
        row = graph.node("Gather", system, [pivot], axis=1)
        row = graph.node("Div", row, graph.node("Gather", row, [pivot], axis=2))
        factors = graph.node("Sub", graph.node("Gather", system, [pivot], axis=2), unit[:, None])
        system = graph.node("Sub", system, graph.node("Mul", factors, row))
    shares = graph.block(classes, "Gather", system, classes, axis=2).clipped(_SMALLEST**2, np.inf)
    return shares / graph.reduce(shares, "sum")


def support_vectors(model: Any, features: Block) -> Block:
    """A `Calibrated` classifier or a `KernelRegression`."""
    graph, classes = graph_of(features), model.classes if isinstance(model, Calibrated) else 0

    def predict(queries: Block) -> Block:
        scores = _expanded(model.expansion, queries)
        if not classes:
            return scores
        wins = logistic(scores * model.sigmoids[:, 0] + model.sigmoids[:, 1]).clipped(_SMALLEST, 1 - _SMALLEST)
        return graph.join([wins, 1 - wins]) if classes == 2 else _coupled(wins, classes)

    return graph.in_batches(features, features.width + len(model.expansion.vectors) + classes**2, classes or 1, predict)
