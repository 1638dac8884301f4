"""Small networks, which learn smooth shapes and sums of many columns that trees can only approach in steps."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from foldwise.choices import Task
from foldwise.engines.network.inputs import MOST_CURVED
from foldwise.engines.network.settings import COUNTS, LIMITS, NetworkSettings, plan
from foldwise.engines.network.steps import CHANNELS
from foldwise.engines.network.training import fit_many
from foldwise.families.base import Family, Fit, Problem, Sample, Settings
from foldwise.families.parameters import Parameter
from foldwise.models.encoders import DenseEncoder
from foldwise.models.graph import Block
from foldwise.models.network.model import Embedding, Network, Perceptron, embed
from foldwise.objectives.links import SOFTMAX
from foldwise.runtime.kernels import as_input
from foldwise.table.disclosure import microaggregate

# Ordered by about what each added to a blend with boosting and the earlier ones, over many tables.
_KINDS: list[Settings] = [
    {},
    {"depth": 3, "sharpness": 4, "penalty": 0.5, "dropout": 0.05},
    {"width": 128, "depth": 3, "dropout": 0.25},
    {"learning_rate": 0.12, "penalty": 0.6, "dropout": 0.05},
    {"penalty": 2.5},
    {"penalty": 0.35, "dropout": 0.05},
    {"depth": 1, "width": 128, "dropout": 0.3},
]
_OPENING = 2
_LONG_KINDS: list[Settings] = [{"width": 256, "depth": 3, "dropout": 0.3}, {"sharpness": 2, "dropout": 0.25}]
_WORKS = (0.1, 0.2, 0.3, 0.5, 1, 2, 3, 5, 10)
_QUICK_WORK, _USUAL_WORK = 0.2, 3
# With less work than this, a wider network learns less than the usual one.
_WIDE_FROM_WORK = 2
_SECONDS_PER_PRODUCT, _SECONDS_PER_MEMBER, _SECONDS_PER_VALUE = 2.4e-11, 3e-3, 2e-8
_MICROSECONDS_PER_WEIGHT, _MICROSECONDS_PER_COLUMN = 1.2e-5, 8e-3


def _within(name: str) -> Parameter:
    (least, most), is_count = LIMITS[name], name in COUNTS
    return Parameter(
        f"a {'whole ' * is_count}number from {least:,} to {most:,}",
        lambda value: type(value) in ((int,) if is_count else (int, float)) and least <= value <= most,
    )


def _for_engine(settings: Settings) -> NetworkSettings:
    given = dict(vars(NetworkSettings()), **settings)
    return NetworkSettings(**{name: given[name] for name in LIMITS})


class NetworkFamily(Family):
    encoder = DenseEncoder
    shares_work = False
    complexity = 90
    priority = 3
    unscreened_at = ("standard", "thorough")
    export_formats = ("ONNX", "SQL")
    may_be_large = True
    title = "the neural network"
    caption = "Layers of weighted sums, bent into curves."
    is_flexible = True

    def portfolio(self, problem: Problem) -> list[Settings]:
        if problem.effort == "quick":
            return [self._sized(problem, {}, problem.allowance, _QUICK_WORK)]
        most = 1 if problem.effort == "standard" else _USUAL_WORK
        return [self._sized(problem, kind, problem.allowance, most) for kind in _KINDS[:_OPENING]]

    def reserve(self, problem: Problem) -> list[Settings]:
        usual = [self._sized(problem, kind, problem.allowance, _USUAL_WORK) for kind in _KINDS[_OPENING:]]
        longer = [self._sized(problem, kind, 2 * problem.allowance, _WORKS[-1]) for kind in _LONG_KINDS]
        return usual + longer

    def _sized(self, problem: Problem, kind: Settings, allowance: float, most: float) -> Settings:
        """With as much work as the allowance has room for."""
        fitting = [one for one in _WORKS if one <= most and self.work(problem, kind | {"work": one}) <= allowance]
        work = max(fitting, default=_WORKS[0])
        kept = {name: value for name, value in kind.items() if name != "width" or work >= _WIDE_FROM_WORK}
        return kept | {"work": work}

    def work(self, problem: Problem, settings: Settings) -> float:
        # Each category has a target statistic, which is a number like any other.
        curved = problem.columns if problem.columns <= MOST_CURVED else 0
        inputs = problem.dense_columns + (CHANNELS - 1) * curved
        planned = plan(_for_engine(settings), problem.rows, inputs, curved, problem.classes)
        member = _SECONDS_PER_MEMBER + _SECONDS_PER_PRODUCT * planned.steps * planned.step_products
        return planned.members * member + _SECONDS_PER_VALUE * problem.rows * problem.dense_columns

    def prediction_cost(self, predictor: Network) -> float:
        weights = sum(layer.size for member in predictor.members for layer in member.weights)
        columns = len(predictor.members) * predictor.columns
        return _MICROSECONDS_PER_WEIGHT * weights + _MICROSECONDS_PER_COLUMN * columns

    def parameters(self, task: Task) -> dict[str, Parameter]:
        return {name: _within(name) for name in LIMITS}

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        settings = list(map(_for_engine, candidates))
        networks = fit_many(sample.features, sample.y, sample.weight, sample.classes, settings, seed, threads)
        return list(map(Fit, [_without_rows(network, sample) for network in networks], candidates))

    def translate(self, predictor: Network, features: Block) -> Block:
        def predict(rows: Block) -> Block:
            scores = [_translated_scores(member, rows) for member in predictor.members]
            if predictor.classes:
                return reduce(add, map(SOFTMAX.inverse_block, scores)) / len(scores)
            mean = reduce(add, scores) / len(scores)
            return (mean * predictor.spread + predictor.centre).clipped(predictor.low, predictor.high)

        member = predictor.members[0]
        cells = sum(one.knots.size for one in member.embeddings) + max(map(len, member.weights))
        return features.graph.in_batches(features, cells, predictor.classes or 1, predict)


def _without_rows(network: Network, sample: Sample) -> Network:
    """Knots, and the ends of a regression's range, are single rows' values. Each moves to a mean of several."""
    if sample.min_count == 1:
        return network
    # Members share their knots, and differ in their curves.
    knots = [_moved_knots(embedding, sample) for embedding in network.members[0].embeddings]
    members = tuple(replace(one, embeddings=tuple(map(_resampled, one.embeddings, knots))) for one in network.members)
    if network.classes:
        return replace(network, members=members)
    low, high = microaggregate(np.array([network.low, network.high]), sample.y, sample.min_count).tolist()
    return replace(network, members=members, low=low, high=high)


def _moved_knots(embedding: Embedding, sample: Sample) -> np.ndarray:
    knots = embedding.knots.copy()
    for index in np.flatnonzero(~np.isin(knots, (0, 1)).all(axis=1)):  # an indicator's 0 and 1 are nobody's
        knots[index] = microaggregate(knots[index], sample.features[:, embedding.columns[index]], sample.min_count)
    return knots


def _resampled(embedding: Embedding, knots: np.ndarray) -> Embedding:
    """Its curves, through these knots."""
    columns, count, channels = embedding.curves.shape
    outputs = np.empty((count, embedding.width), np.float32)
    embed((replace(embedding, columns=np.arange(columns)),), as_input(knots.T, np.float64), outputs)
    return replace(embedding, knots=knots, curves=outputs.reshape(count, columns, channels).transpose(1, 0, 2))


def _translated_scores(member: Perceptron, features: Block) -> Block:
    graph = features.graph
    units = graph.join(
        [graph.curves(features[one.columns], one.knots, one.curves.astype(np.float64)) for one in member.embeddings]
    )
    for layer, (weights, biases) in enumerate(zip(member.weights, member.biases, strict=True)):
        if layer:
            units = units * (units * member.sharpness + 0.5).clipped(0.0, 1.0)
        units = graph.linear(units, weights.T, biases)
    return units


FAMILY = NetworkFamily()
