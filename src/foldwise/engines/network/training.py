"""Fitting a network in a planned number of steps. Members differ in their seeds, and each runs on one thread."""

from typing import NamedTuple

import numpy as np

from foldwise.engines.network.inputs import Inputs, prepare, starting_curves
from foldwise.engines.network.schedule import Schedule
from foldwise.engines.network.settings import Plan, Settings, plan
from foldwise.engines.network.state import Curves, Rows, State
from foldwise.engines.network.steps import take_steps
from foldwise.errors import InputError
from foldwise.models.network.layers import Levels
from foldwise.models.network.model import Embedding, Network, Perceptron
from foldwise.runtime.kernels import as_input
from foldwise.runtime.threads import checkpoint, map_tasks

_SMOOTHING = 0.002
_BIAS_SPREAD = 0.3


class _Target(NamedTuple):
    rows: Rows
    weight: np.ndarray  # with a mean of 1
    biases: np.ndarray  # the scores of the best constant prediction
    loss: float  # its loss, as `take_steps` measures it


class Epochs:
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


def _start(matrices: list[np.ndarray], sizes: list[int], variance: float, random: np.random.Generator) -> None:
    """Hidden layers keep the variance of their inputs, of which `variance` is the first layer's sum."""
    for layer, matrix in enumerate(matrices[:-1]):
        spread = np.sqrt(2 / sizes[layer] if layer else 1 / max(variance, 1))
        matrix[: sizes[layer]] = random.standard_normal((sizes[layer], sizes[layer + 1]), np.float32) * spread
        matrix[-1] = random.standard_normal(sizes[layer + 1]) * _BIAS_SPREAD


def _input_variance(inputs: Inputs, curves: Curves) -> float:
    plain = inputs.codes[:: len(inputs.codes) // 256 + 1, len(inputs.curved) :]
    # Knots crowd the tails more than rows do, which about doubles the variance.
    return float(plain.var(axis=0).sum() + curves.shapes.var(axis=1).sum() / 2)


def _fit_member(
    inputs: Inputs, target: _Target, settings: Settings, planned: Plan, random: np.random.Generator
) -> Perceptron:
    sizes, levels, curves = planned.sizes, Levels.of(planned.sizes), starting_curves(inputs, random)
    state = State.zeros(levels, planned.parameters, planned.batch)
    matrices = [levels.matrix(state.values, layer)[:, :size] for layer, size in enumerate(sizes[1:])]
    variance = _input_variance(inputs, curves)
    _start(matrices, sizes, variance, random)
    matrices[-1][-1] = target.biases
    effective_rows = len(target.weight) / np.square(target.weight).mean()
    schedule = Schedule(settings, planned, float(effective_rows), variance, int(random.integers(2**63)))
    epochs = Epochs(target.weight, random)
    for first, speeds, pace in schedule.phases():
        checkpoint()
        order = epochs.take(len(speeds) * planned.batch)
        loss = take_steps(levels, state, curves, target.rows, pace, order, speeds, first)
        if not np.isfinite(loss):
            raise InputError("The network's training diverged. Lower learning_rate, or raise penalty.")
        schedule.observe(first + len(speeds), loss / target.loss)
    weights = [matrix[:size].copy() for matrix, size in zip(matrices, sizes[:-1], strict=True)]
    weights[0] *= state.scales[: sizes[0], None]
    curved = (Embedding(inputs.curved, inputs.knots, curves.current),) if len(inputs.curved) else ()
    biases = tuple(matrix[-1].copy() for matrix in matrices)
    return Perceptron((*curved, *inputs.plain), tuple(weights), biases, float(settings.sharpness))


def _classes(codes: np.ndarray, y: np.ndarray, weight: np.ndarray, classes: int) -> _Target:
    """Half a row more of each class gives one that has no row a small chance."""
    shares = (np.bincount(y, weight, classes) + 0.5) / (len(y) + classes / 2)
    rows = Rows(codes, y.astype(np.float32), (shares * _SMOOTHING).astype(np.float32))
    return _Target(rows, weight, np.log(shares), float(1 - np.square(shares).sum()) or 1.0)


def _values(codes: np.ndarray, y: np.ndarray, weight: np.ndarray) -> tuple[_Target, tuple[float, ...]]:
    """The standardised target, and the last fields of a `Network`."""
    unit = np.abs(y).max() or 1.0  # Squares of the target itself could overflow or vanish.
    centre = np.average(y / unit, weights=weight)
    misses = y / unit - centre
    spread = np.sqrt(np.average(misses**2, weights=weight)) or 1.0
    rows = Rows(codes, (misses / spread).clip(-1e6, 1e6).astype(np.float32), np.empty(0, np.float32))
    scaling = (centre * unit, spread * unit, y.min(), y.max())
    return _Target(rows, weight, np.zeros(1), 1.0), tuple(map(float, scaling))


def fit(
    features: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray | None,
    classes: int,
    settings: Settings,
    seed: int,
    threads: int,
) -> Network:
    """`features` are finite; `y` holds class codes, or values if `classes` is 0; some weight is above 0."""
    if weight is not None and not weight.all():
        features, y, weight = features[weight > 0], y[weight > 0], weight[weight > 0]
    weight = np.ones(len(y)) if weight is None else weight / weight.max()
    weight /= weight.mean()
    random = np.random.default_rng(seed)
    inputs = prepare(as_input(features, np.float64), settings.knots, random, threads)
    planned = plan(settings, len(y), inputs.width, len(inputs.curved), classes)
    target, scaling = (_classes(inputs.codes, y, weight, classes), ()) if classes else _values(inputs.codes, y, weight)
    members = map_tasks(
        lambda own: _fit_member(inputs, target, settings, planned, own), random.spawn(planned.members), threads
    )
    return Network(tuple(members), features.shape[1], classes, *scaling)
