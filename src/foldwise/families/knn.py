"""Nearest neighbours. Candidates with the same rows and metric share one index, and one search at the largest k."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from foldwise.families.base import Device, Family, Fit, Problem, Sample, Settings, Trial
from foldwise.families.parameters import SHARE, Parameter, count_from, one_of
from foldwise.features import DenseEncoder
from foldwise.models.neighbors.index import NeighborIndex
from foldwise.models.neighbors.voting import Ballot, poll
from foldwise.store.checks import require, require_array
from foldwise.store.records import record
from foldwise.table.target import Task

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


@record("nearest_neighbors", eq=False)
class NeighborVote:
    """The class frequencies get one vote beside the k neighbours, so that no class is called impossible."""

    index: NeighborIndex
    targets: np.ndarray  # (rows,) int64 class codes, or float64 values
    row_weights: np.ndarray | None
    classes: int  # 0 for regression
    count: int
    weights: Literal["uniform", "distance"]
    ties_vote: bool

    def __post_init__(self) -> None:
        rows = len(self.index.rows)
        require(self, "classes", 0 <= self.classes < 2**16)
        require_array(self, "targets", np.int64 if self.classes else np.float64, rows, below=self.classes or None)
        require(self, "count", 0 < self.count <= rows)
        if self.row_weights is not None:
            require_array(self, "row_weights", np.float64, rows)

    def predict(self, features: Any, threads: int = 1) -> np.ndarray:
        return predict_together([self], self.index, features, threads)[0]


def predict_together(
    models: Sequence[NeighborVote], index: NeighborIndex, features: np.ndarray, threads: int
) -> list[np.ndarray]:
    first, ballots = models[0], [Ballot(model.count, model.weights, model.ties_vote) for model in models]
    answers = poll(index, first.targets, first.classes, features, ballots, threads, first.row_weights)
    if not first.classes:
        return answers
    totals = np.bincount(first.targets, first.row_weights, first.classes)
    prior = totals / totals.sum()
    return [(shares * model.count + prior) / (model.count + 1) for model, shares in zip(models, answers, strict=True)]


def _searcher(index: NeighborIndex, device: Device) -> NeighborIndex:
    """A device's copy of the rows lasts for one search, and the models keep the ordinary index."""
    if device == "cpu":
        return index
    from foldwise.engines.device.neighbors import on_device

    return on_device(index)


def _groups(
    sample: Sample, candidates: Sequence[Settings], seed: int, threads: int
) -> Iterator[dict[int, NeighborVote]]:
    """The models that share each index, by their place among the candidates."""
    places: dict[Any, list[int]] = {}
    for place, settings in enumerate(candidates):
        key = settings.get("metric", "euclidean"), settings.get("max_rows"), settings.get("recall")
        places.setdefault(key, []).append(place)
    for (metric, max_rows, recall), members in places.items():
        # Ties go to the earlier row, and a table may be sorted by its target.
        kept = sample.take(np.random.default_rng(seed).permutation(sample.layout.subset(max_rows or 2**62, seed)))
        index = NeighborIndex(np.asarray(kept.features), _POWERS[metric], metric == "cosine")
        if recall and recall < 1:
            from foldwise.engines.neighbors.clustering import approximate

            index = approximate(index, _RECALL_AT_NEIGHBORS, recall, seed, threads)
        targets = kept.y.astype(np.int64 if sample.classes else np.float64)
        weights = None if kept.weight is None else kept.weight.astype(np.float64)
        chosen: dict[int, Any] = {place: candidates[place] for place in members}
        yield {
            place: NeighborVote(
                index,
                targets,
                weights,
                sample.classes,
                min(settings.get("n_neighbors", 5), len(targets)),
                settings.get("weights", "uniform"),
                settings.get("ties") == "all",
            )
            for place, settings in chosen.items()
        }


class Neighbors(Family):
    encoder = DenseEncoder

    def portfolio(self, problem: Problem) -> list[Settings]:
        kept = max(
            _MIN_KEPT_ROWS, int(round(_CELLS[problem.effort] / (problem.rows * max(problem.dense_columns, 1)), -3))
        )
        counts = [count for count in _COUNTS[problem.effort] if count <= problem.rows / 3] or [1]
        common: Settings = {"weights": "distance", "max_rows": kept} if kept < problem.rows else {"weights": "distance"}
        return [
            {"n_neighbors": count, "metric": metric, **common}
            for metric in _METRICS[problem.effort]
            for count in counts
        ]

    def work(self, problem: Problem, settings: Any) -> float:
        searched = min(problem.rows, settings.get("max_rows") or problem.rows)
        return 1e-3 + 4e-12 * min(problem.rows, 100_000) * searched * max(problem.dense_columns, 12)

    def parameters(self, task: Task) -> dict[str, Parameter]:
        return _PARAMETERS

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        models = {place: one for group in _groups(sample, candidates, seed, threads) for place, one in group.items()}
        return [Fit(models[place], settings) for place, settings in enumerate(candidates)]

    def try_out(
        self, sample: Sample, candidates: Sequence[Settings], queries: Any, seed: int, threads: int
    ) -> list[Trial]:
        trials = {}
        for group in _groups(sample, candidates, seed, threads):
            models = list(group.values())
            responses = predict_together(models, _searcher(models[0].index, sample.device), queries, threads)
            for place, prediction in zip(group, responses, strict=True):
                trials[place] = Trial(prediction, candidates[place], group[place])
        return [trials[place] for place in range(len(candidates))]


FAMILY = Neighbors()
