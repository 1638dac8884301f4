"""Fitting a network in a fixed number of steps, so that no rows need be held out."""

from collections.abc import Iterator

import numpy as np

from foldwise.engines.network.inputs import Inputs, prepare, starting_shapes
from foldwise.engines.network.layers import LANES, ROWS, Levels, padded
from foldwise.engines.network.model import Embedding, Network, Perceptron
from foldwise.engines.network.settings import Settings
from foldwise.engines.network.steps import CHANNELS, Curves, Pace, Rows, State, take_steps
from foldwise.runtime.kernels import aligned_zeros, as_input
from foldwise.runtime.threads import checkpoint, map_tasks, spans

_PRODUCTS_PER_CALL = 500_000_000
_PHASES = 20


def _orders(weight: np.ndarray, counts: list[int], random: np.random.Generator) -> Iterator[np.ndarray]:
    """That many rows at a time, from shuffled epochs in which each row comes as often as its weight says."""
    bounds, left = np.cumsum(weight), np.empty(0, np.int64)
    bounds *= len(weight) / bounds[-1]
    for count in counts:
        epochs = [left]
        for _ in range(-((len(left) - count) // len(weight))):
            repeats = np.diff(np.floor(bounds + random.random()).astype(np.int64), prepend=0)
            epochs.append(random.permutation(np.repeat(np.arange(len(weight)), repeats)))
        order, left = np.split(np.concatenate(epochs), [count])
        yield order


def _member(inputs: Inputs, rows: Rows, weight, biases, settings: Settings, random: np.random.Generator) -> Perceptron:
    s = settings
    sizes = [len(inputs.curved) * CHANNELS + sum(one.width for one in inputs.plain), *[s.width] * s.depth, len(biases)]
    levels = Levels.of(sizes)
    shapes = starting_shapes(inputs, s.frequency, s.height, random)
    curves = Curves(shapes, inputs.gaps.astype(np.float32), np.zeros_like(shapes), np.zeros_like(shapes))
    count = int(levels.weights[-1] + levels.widths[0] + padded(shapes.size))
    batch = padded(min(s.batch, len(weight)), ROWS)
    state = State(
        *(aligned_zeros(count, np.float32) for _ in range(4)),
        np.zeros(levels.widths[0], np.float32),
        levels.batch(batch),
        levels.batch(batch),
        aligned_zeros(int(((levels.widths[:-1] + LANES) * levels.widths[1:]).max()), np.float32),
        np.arange(LANES, dtype=np.uint32),
    )
    blocks, rates, decays = [], [], []
    for layer in range(s.depth + 1):
        matrix, fan = levels.matrix(state.values, layer), sizes[layer]
        if not layer:
            fan = max(1.0, inputs.codes[:512, len(shapes) :].var(axis=0).sum() + shapes.var(axis=1).sum() / 2)
        if layer < s.depth:
            noise = random.standard_normal((sizes[layer], s.width), np.float32)
            matrix[: sizes[layer], : s.width] = noise * (s.init * np.sqrt((2 if layer else 1) / fan))
            matrix[-1, : s.width] = random.standard_normal(s.width) * 0.3
        else:
            matrix[-1, : len(biases)] = biases
        blocks += [levels.weights[layer], levels.weights[layer] + matrix[:-1].size]
        factor = s.first_rate if not layer else s.last_rate if layer == s.depth else 1
        rates += [factor / np.sqrt(sizes[layer]), s.bias_rate]
        decays += [1, 0]
    blocks += [levels.weights[-1], levels.weights[-1] + levels.widths[0], count]
    rates += [s.scale_rate, s.curve_rate]
    decays += [s.scale_decay, s.curve_decay]
    budget = s.work * 2.5e9 * (max(len(weight), 3000) / 3000) ** 0.6 / s.members
    steps = max(20, int(min(max(s.epochs * len(weight) / batch, 100), budget / (levels.weights[-1] * (batch + 30)))))
    pace = Pace(
        np.array(blocks, np.int64), np.array(rates) * s.learning_rate,
        np.array(decays, float) * s.weight_decay * batch / len(weight) * 10,
        float(s.dropout), float(s.input_dropout), float(s.sharpness), s.memory, int(random.integers(2**63)),
    )  # fmt: skip
    calls = spans(steps, max(1, min(steps // _PHASES, _PRODUCTS_PER_CALL // int(levels.weights[-1] * batch))))
    base, ratio = (1 - (np.exp(biases) ** 2).sum() if len(rows.smoothing) else 1.0) + 1e-9, 1.0
    for (first, last), order in zip(calls, _orders(weight, [(b - a) * batch for a, b in calls], random), strict=True):
        checkpoint()
        done = (np.arange(first, last) + 0.5) / steps
        speeds = np.minimum(done / s.warm, (1 - done) / (1 - s.warm))
        now = pace._replace(
            dropout=s.dropout * ratio**s.adapt,
            input_dropout=s.input_dropout * ratio**s.adapt,
            decays=pace.decays * ratio**s.adapt_decay,
        )
        ratio = min(1.0, take_steps(levels, state, curves, rows, now, order, speeds, first) / (last - first) / base)
    matrices = [levels.matrix(state.values, layer)[:, : sizes[layer + 1]] for layer in range(s.depth + 1)]
    weights = [matrix[:size].copy() for matrix, size in zip(matrices, sizes, strict=False)]
    weights[0] *= state.scales[: sizes[0], None]
    curved = (Embedding(inputs.curved, inputs.knots, curves.current),) if len(shapes) else ()
    return Perceptron(
        (*curved, *inputs.plain), tuple(weights), tuple(m[-1].copy() for m in matrices), float(s.sharpness)
    )


def fit(features, truth, weight, classes: int, settings: Settings, seed: int, threads: int) -> Network:
    features = as_input(features, np.float64)
    weight = np.ones(len(truth)) if weight is None else weight / weight.max()
    random = np.random.default_rng(seed)
    inputs = prepare(features, settings.knots, settings.most_curved, random)
    if classes:
        counts = np.bincount(truth, weight / weight.mean(), classes) + 0.5
        shares = counts / counts.sum()
        biases, target, smoothing, scaling = np.log(shares), truth, shares * settings.smoothing, ()
    else:
        unit = np.abs(truth).max() or 1.0  # Squares of the target itself could overflow or vanish.
        centre = np.average(truth / unit, weights=weight)
        spread = np.sqrt(np.average((truth / unit - centre) ** 2, weights=weight)) or 1.0
        biases, target, smoothing = np.zeros(1), (truth / unit - centre) / spread, np.empty(0)
        scaling = tuple(map(float, (centre * unit, spread * unit, truth.min(), truth.max())))
    rows = Rows(inputs.codes, target.astype(np.float32), smoothing.astype(np.float32))
    members = map_tasks(
        lambda one: _member(inputs, rows, weight, biases, settings, one), random.spawn(settings.members), threads
    )
    return Network(tuple(members), features.shape[1], classes, *scaling)
