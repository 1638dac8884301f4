"""Fitting a network in a planned number of steps. Members differ in their seeds, and each runs on one thread."""

from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from foldwise.engines.network.inputs import NetworkInputs, prepare, starting_curves
from foldwise.engines.network.settings import NetworkSettings, Schedule, TrainingPlan, plan
from foldwise.engines.network.steps import Curves, EncodedRows, NetworkState, train_steps
from foldwise.errors import InputError
from foldwise.models.network.layers import LayerLayout
from foldwise.models.network.model import Embedding, Network, Perceptron
from foldwise.runtime.kernels import as_input
from foldwise.runtime.threads import checkpoint, map_tasks

_SMOOTHING = 0.002
_BIAS_SPREAD = 0.3


class _Target(NamedTuple):
    y: np.ndarray  # this and the next are as in `EncodedRows`
    smoothing: np.ndarray
    weight: np.ndarray  # with a mean of 1
    biases: np.ndarray  # the scores of the best constant prediction
    loss: float  # its loss, as `train_steps` measures it
    scaling: tuple[float, ...] = ()  # for values, the last fields of a `Network`


class EpochSampler:
    """Rows in shuffled epochs. In each, a row comes as often as its weight says, rounded up or down at random.

    Weighting the losses instead would let a few heavy rows shake the steps that they fall in.
    """

    def __init__(self, weight: np.ndarray, random: np.random.Generator) -> None:
        self._weight, self._random, self._left = weight, random, np.empty(0, np.int64)
        self._are_equal = bool((weight == 1).all())

    def take(self, count: int) -> np.ndarray:
        parts, found = [self._left], len(self._left)
        while found < count:
            rows = np.arange(len(self._weight))
            if not self._are_equal:
                rows = rows.repeat((self._weight + self._random.random(len(rows))).astype(np.int64))
            self._random.shuffle(rows)
            parts.append(rows)
            found += len(rows)
        order = np.concatenate(parts) if len(parts) > 1 else self._left
        self._left = order[count:]
        return order[:count]


def _initialise(matrices: list[np.ndarray], sizes: list[int], variance: float, random: np.random.Generator) -> None:
    """Hidden layers keep the variance of their inputs, of which `variance` is the first layer's sum."""
    for layer, matrix in enumerate(matrices[:-1]):
        spread = np.sqrt(2 / sizes[layer] if layer else 1 / max(variance, 1))
        matrix[: sizes[layer]] = random.standard_normal((sizes[layer], sizes[layer + 1]), np.float32) * spread
        matrix[-1] = random.standard_normal(sizes[layer + 1]) * _BIAS_SPREAD


def _input_variance(inputs: NetworkInputs, curves: Curves) -> float:
    plain = inputs.codes[:: len(inputs.codes) // 256 + 1, len(inputs.curved) :]
    # Knots crowd the tails more than rows do, which about doubles the variance.
    return float(plain.var(axis=0).sum() + curves.shapes.var(axis=1).sum() / 2)


def _fit_member(
    inputs: NetworkInputs, target: _Target, settings: NetworkSettings, planned: TrainingPlan, rng: np.random.Generator
) -> Perceptron:
    sizes, layout, curves = planned.sizes, LayerLayout.of(planned.sizes), starting_curves(inputs, rng)
    state = NetworkState.zeros(layout, planned.parameters, planned.batch)
    matrices = [layout.matrix(state.parameters, layer)[:, :size] for layer, size in enumerate(sizes[1:])]
    variance = _input_variance(inputs, curves)
    _initialise(matrices, sizes, variance, rng)
    matrices[-1][-1] = target.biases
    effective_rows = len(target.weight) / np.square(target.weight).mean()
    schedule = Schedule(settings, planned, float(effective_rows), variance, int(rng.integers(2**63)))
    epochs, rows = EpochSampler(target.weight, rng), EncodedRows(inputs.codes, target.y, target.smoothing)
    for first, rate_factors, optimiser in schedule.phases():
        checkpoint()
        order = epochs.take(len(rate_factors) * planned.batch)
        loss = train_steps(layout, state, curves, rows, optimiser, order, rate_factors, first)
        if not np.isfinite(loss):
            raise InputError("The network's training diverged. Lower learning_rate, or raise penalty.")
        schedule.observe(first + len(rate_factors), loss / target.loss)
    weights = [matrix[:size].copy() for matrix, size in zip(matrices, sizes[:-1], strict=True)]
    weights[0] *= state.scales[: sizes[0], None]
    curved = (Embedding(inputs.curved, inputs.knots, curves.current),) if len(inputs.curved) else ()
    biases = tuple(matrix[-1].copy() for matrix in matrices)
    return Perceptron((*curved, *inputs.plain), tuple(weights), biases, float(settings.sharpness))


def _encode_classes(y: np.ndarray, weight: np.ndarray, classes: int) -> _Target:
    """Half a row more of each class gives one that has no row a small chance."""
    shares = (np.bincount(y, weight, classes) + 0.5) / (len(y) + classes / 2)
    smoothing, loss = (shares * _SMOOTHING).astype(np.float32), float(1 - np.square(shares).sum()) or 1.0
    return _Target(y.astype(np.float32), smoothing, weight, np.log(shares), loss)


def _encode_values(y: np.ndarray, weight: np.ndarray) -> _Target:
    unit = np.abs(y).max() or 1.0  # Squares of the target itself could overflow or vanish.
    centre = np.average(y / unit, weights=weight)
    residuals = y / unit - centre
    spread = np.sqrt(np.average(residuals**2, weights=weight)) or 1.0
    standardised = (residuals / spread).clip(-1e6, 1e6).astype(np.float32)
    scaling = tuple(map(float, (centre * unit, spread * unit, y.min(), y.max())))
    return _Target(standardised, np.empty(0, np.float32), weight, np.zeros(1), 1.0, scaling)


def fit_many(
    features: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray | None,
    classes: int,
    settings: Sequence[NetworkSettings],
    seed: int,
    threads: int,
) -> list[Network]:
    """A network for each of the settings. Those with as many knots share their inputs, and all members the threads.

    `features` are finite; `y` holds class codes, or values if `classes` is 0; some weight is above 0.
    """
    if weight is not None and not weight.all():
        features, y, weight = features[weight > 0], y[weight > 0], weight[weight > 0]
    weight = np.ones(len(y)) if weight is None else weight / weight.max()
    weight /= weight.mean()
    features = as_input(features, np.float64)
    target = _encode_classes(y, weight, classes) if classes else _encode_values(y, weight)
    inputs_with = cache(lambda knots: prepare(features, knots, np.random.default_rng(seed), threads))
    tasks, counts = [], []
    for one in settings:
        inputs = inputs_with(one.knots)
        planned = plan(one, len(y), inputs.width, len(inputs.curved), classes)
        counts.append(planned.members)
        tasks += [(inputs, target, one, planned, random) for random in np.random.default_rng(seed).spawn(counts[-1])]
    members = iter(map_tasks(lambda task: _fit_member(*task), tasks, threads))
    return [Network(tuple(islice(members, count)), features.shape[1], classes, *target.scaling) for count in counts]
