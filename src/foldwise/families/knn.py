"""Nearest neighbours. Candidates with the same rows and metric share one index, and one search at the largest k."""

from collections.abc import Callable, Sequence

import numpy as np

from foldwise.annotations import MatrixLike
from foldwise.choices import Task
from foldwise.engines.neighbors.fitting import IndexSettings, fit_many
from foldwise.families.base import Device, Family, Fit, Problem, Sample, Settings, Trial
from foldwise.families.parameters import SHARE, Parameter, count_from, one_of
from foldwise.models.encoders import DenseEncoder
from foldwise.models.graph import Block, graph_of
from foldwise.models.neighbors.index import NeighborIndex
from foldwise.models.neighbors.predictor import TIE_TOLERANCE, NeighborVote, Weighting

_POWERS = {"euclidean": 2.0, "manhattan": 1.0, "cosine": 2.0}
_PARAMETERS = {
    "n_neighbors": count_from(1),
    "weights": one_of("uniform", "distance"),
    "metric": one_of(*_POWERS),
    "ties": one_of("random", "all"),
    "max_rows": count_from(1).or_none(),
    "recall": SHARE.or_none(),
}
_COUNTS = {"quick": (15,), "standard": (5, 15, 50), "thorough": (3, 8, 20, 50)}
_METRICS = {"quick": ("manhattan",), "standard": ("manhattan",), "thorough": ("manhattan", "euclidean")}
# Rows times kept rows times columns. A larger table keeps a sample, and `max_rows` in the settings says so.
_CELLS = {"quick": 2e10, "standard": 6e10, "thorough": 6e11}
_MIN_KEPT_ROWS = 5000
_RECALL_AT_NEIGHBORS = 20


def _searcher(index: NeighborIndex, device: Device) -> NeighborIndex:
    """A device's copy of the rows lasts for one search, and the models keep the ordinary index."""
    if device == "cpu":
        return index
    from foldwise.engines.device.neighbors import on_device

    return on_device(index)


def _index_settings(settings: Settings, seed: int) -> IndexSettings:
    metric, recall = str(settings.get("metric", "euclidean")), float(settings.get("recall") or 1)
    exact = IndexSettings("cosine" if metric == "cosine" else "minkowski", _POWERS[metric])
    return exact._replace(recall=recall, neighbors=_RECALL_AT_NEIGHBORS, seed=seed)


def _fit(sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[NeighborVote]:
    models = {}
    for max_rows in {one.get("max_rows") for one in candidates}:
        group = {number: one for number, one in enumerate(candidates) if one.get("max_rows") == max_rows}
        # Ties go to the earlier row, and a table may be sorted by its target.
        kept = sample.take(np.random.default_rng(seed).permutation(sample.layout.subset(int(max_rows or 2**62), seed)))
        y = kept.y.astype(np.int64 if sample.classes else np.float64)
        row_weights = None if kept.weight is None else kept.weight.astype(np.float64)
        settings = [_index_settings(one, seed) for one in group.values()]
        fits = fit_many(kept.features, y, sample.classes, settings, threads)
        for (number, one), fit in zip(group.items(), fits, strict=True):
            count, ties_vote = min(int(one.get("n_neighbors") or 5), len(y)), one.get("ties") == "all"
            weights: Weighting = "distance" if one.get("weights") == "distance" else "uniform"
            models[number] = NeighborVote(*fit, row_weights, sample.classes, count, weights, ties_vote)
    return [models[number] for number in range(len(candidates))]


class NeighborsFamily(Family):
    encoder = DenseEncoder
    complexity = 40
    keeps_rows = True
    export_formats = ("ONNX",)
    title = "nearest neighbours"
    caption = "The nearest training rows vote, so the picture follows them closely."
    overfitting_remedy = "Raise n_neighbors."
    defining_settings = ("metric",)
    wide_kernel_columns = 5  # the IVF, in place of a k-d tree

    def portfolio(self, problem: Problem) -> list[Settings]:
        affordable = _CELLS[problem.effort] / (problem.rows * max(problem.dense_columns, 1))
        kept = max(_MIN_KEPT_ROWS, int(round(affordable, -3)))
        counts = [count for count in _COUNTS[problem.effort] if count <= problem.rows / 3] or [1]
        common: Settings = {"weights": "distance", "max_rows": kept} if kept < problem.rows else {"weights": "distance"}
        metrics = _METRICS[problem.effort]
        return [{"n_neighbors": count, "metric": metric, **common} for metric in metrics for count in counts]

    def work(self, problem: Problem, settings: Settings) -> float:
        searched = min(problem.rows, int(settings.get("max_rows") or problem.rows))
        return 1e-3 + 4e-12 * min(problem.rows, 100_000) * searched * max(problem.dense_columns, 12)

    def parameters(self, task: Task) -> dict[str, Parameter]:
        return _PARAMETERS

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        return [Fit(*pair) for pair in zip(_fit(sample, candidates, seed, threads), candidates, strict=True)]

    def try_out(
        self, sample: Sample, candidates: Sequence[Settings], queries: MatrixLike, seed: int, threads: int
    ) -> list[Trial]:
        models = _fit(sample, candidates, seed, threads)
        predictions: dict[NeighborVote, np.ndarray] = {}
        for index in {model.index for model in models}:
            group, searcher = [model for model in models if model.index is index], _searcher(index, sample.device)
            votes = NeighborVote.predict_together(group, queries, threads, searcher)
            predictions.update(zip(group, votes, strict=True))
        return [Trial(predictions[model], settings, model) for model, settings in zip(models, candidates, strict=True)]

    def translate(self, predictor: NeighborVote, features: Block) -> Block:
        graph, index, count = graph_of(features), predictor.index, predictor.count
        kept, width = len(index.rows), predictor.classes or 1
        outcomes = np.eye(predictor.classes)[predictor.targets] if predictor.classes else predictor.targets[:, None]
        row_weights = np.ones(kept) if predictor.row_weights is None else predictor.row_weights
        row_votes = np.column_stack([outcomes, np.ones(kept)]) * row_weights[:, None]

        def rooted(reduced: Block) -> Block:
            return graph.block(reduced.width, "Sqrt", reduced) if index.power == 2 else reduced

        def tally(queries: Block) -> Block:
            reduced = _reduced_distances(queries, index.rows, index.power)
            # Of equal values, TopK takes the earlier.
            least, indices = graph.node("TopK", reduced, [count], outputs=2, largest=0)
            nearest = rooted(Block(graph, count, least))
            distances = rooted(reduced) if predictor.ties_vote else nearest
            weights = (distances > 0).then(nearest[0] / distances if predictor.weights == "distance" else 1, 1)
            if predictor.ties_vote:
                weights = (distances > nearest[count - 1] * (1 + TIE_TOLERANCE)).then(0, weights)
                return graph.block(width + 1, "MatMul", weights, row_votes)
            votes = graph.node("Mul", graph.node("Unsqueeze", weights, [2]), graph.node("Gather", row_votes, indices))
            return graph.block(width + 1, "ReduceSum", votes, [1], keepdims=0)

        # Small batches keep the running distances in the cache.
        totals = graph.in_batches(features, 16 * kept + count * width, width + 1, tally)
        shares = totals[:width] / totals[width]
        prior = row_votes[:, :width].sum(axis=0) / row_weights.sum()
        return (shares * count + prior) / (count + 1) if predictor.classes else shares

    def inexact_export(self, settings: Settings) -> str | None:
        """Which neighbours these find depends on details of the engine's search and rounding."""
        if settings.get("metric") == "cosine":
            return "k-NN by cosine distance"
        return "approximate k-NN" if float(settings.get("recall") or 1) < 1 else None

    def raw_votes(self, predictor: NeighborVote, predict: Callable[[], np.ndarray]) -> tuple[np.ndarray, str]:
        shares = (predict() * (predictor.count + 1) - predictor.prior) / predictor.count
        return shares, "its neighbours' votes are level"


def _reduced_distances(queries: Block, rows: np.ndarray, power: float) -> Block:
    """Added up column by column as the engine does, since rounding decides between rows that are equally far."""
    graph = graph_of(queries)

    def step(column: str, total: str) -> str:
        own = graph.block(1, "Gather", queries, graph.node("Unsqueeze", column, [0]), axis=1)
        gaps = own - graph.block(len(rows), "Gather", rows.T.astype(np.float64), column)
        return graph.node("Add", total, gaps * gaps if power == 2 else gaps.of("abs"))

    zeros = graph.node("Expand", np.zeros(len(rows)), graph.node("Shape", queries[0]))
    return Block(graph, len(rows), graph.loop(queries.width, zeros, step))


FAMILY = NeighborsFamily()
