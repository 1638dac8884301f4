"""The kernels against plain NumPy in doubles."""

import numpy as np
import pytest

from foldwise.engines.network.inputs import prepare, starting_curves
from foldwise.engines.network.settings import NetworkSettings, plan
from foldwise.engines.network.steps import CHANNELS, EncodedRows, NetworkState, OptimiserSettings, train_steps
from foldwise.engines.network.training import EpochSampler
from foldwise.models.network.layers import LayerLayout
from foldwise.runtime.kernels import as_input

ROWS, SHARPNESS = 12, 0.4


class Case:
    def __init__(self, width, depth, classes):
        self.random = random = np.random.default_rng(width)
        features = np.column_stack([random.normal(size=(ROWS, 5)).round(1), random.random((ROWS, 3)) < 0.5])
        self.inputs = prepare(as_input(features), 6, random, 1)
        planned = plan(NetworkSettings(width, depth, knots=6), ROWS, self.inputs.width, 5, classes)
        self.sizes, self.layout = planned.sizes, LayerLayout.of(planned.sizes)
        self.curves, self.state = (
            starting_curves(self.inputs, random),
            NetworkState.zeros(self.layout, planned.parameters, ROWS),
        )
        y = random.integers(0, classes, ROWS) if classes else random.normal(size=ROWS)
        self.rows = EncodedRows(self.inputs.codes, y.astype(np.float32), np.full(classes, 0.01, np.float32))
        for part in self.parts(self.state.parameters):
            part[:] = random.normal(size=part.shape) * 0.2

    def parts(self, values):
        """Views of the log scales, the increments, then each layer's weights and biases."""
        start, shapes = self.layout.weights[-1], self.curves.shapes
        parts = [values[start:][: self.sizes[0]], values[start + self.layout.widths[0] :][: shapes.size]]
        for layer, size in enumerate(self.sizes[1:]):
            matrix = self.layout.matrix(values, layer)[:, :size]
            parts += [matrix[: self.sizes[layer]], matrix[-1]]
        return parts

    def loss(self, values):
        scales, increments, *layers = self.parts(values)
        heights = (increments.reshape(self.curves.shapes.shape) * self.curves.gaps[:, :, None]).cumsum(axis=1)
        curves, codes = self.curves.shapes + heights - heights.mean(axis=1, keepdims=True), self.rows.codes
        curved = [np.interp(codes[:, i], range(6), curves[i, :, c]) for i in range(5) for c in range(CHANNELS)]
        sums = (np.column_stack([*curved, codes[:, 5:]]) * np.exp(scales)) @ layers[0] + layers[1]
        for weights, biases in zip(layers[2::2], layers[3::2], strict=True):
            sums = (sums * np.clip(0.5 + SHARPNESS * sums, 0, 1)) @ weights + biases
        if not len(smoothing := self.rows.smoothing):
            return np.mean((sums[:, 0] - self.rows.y) ** 2) / 2
        labels = np.eye(len(smoothing))[self.rows.y.astype(int)] * (1 - smoothing.sum()) + smoothing
        return -(labels * (sums - np.log(np.exp(sums).sum(axis=1, keepdims=True)))).sum() / ROWS

    def step(self, rate=0.0, penalty=0.0, decay=0.0, dropout=0.0, number=0):
        blocks, each = np.array([0, len(self.state.parameters)]), np.array([[rate], [penalty], [decay]])
        optimiser = OptimiserSettings(blocks, *each, dropout, dropout, SHARPNESS, 7)
        train_steps(self.layout, self.state, self.curves, self.rows, optimiser, np.arange(ROWS), np.ones(1), number)


@pytest.mark.parametrize("shape", [(3, 1, 0), (17, 2, 2), (64, 2, 0), (81, 3, 19)])
def test_the_gradient_is_the_slope_of_the_loss(shape):
    case = Case(*shape)
    case.step(number=1)  # Nothing of one step may stay behind for the next.
    case.step()
    values = case.state.parameters.astype(float)
    for index in range(len(case.parts(values))):
        direction = np.zeros_like(values)
        part = case.parts(direction)[index]
        part[:] = case.random.normal(size=part.shape)
        slope = (case.loss(values + 1e-7 * direction) - case.loss(values - 1e-7 * direction)) / 2e-7
        assert case.state.gradient @ direction == pytest.approx(slope, rel=1e-3, abs=1e-5)


def test_steps_are_adams():
    case, mean, square = Case(20, 2, 3), 0, 0
    for number in range(3):
        before = case.state.parameters.astype(float)
        case.step(rate=0.01, penalty=0.5, decay=0.1, number=number)
        gradient = case.state.gradient + 0.5 * before
        mean, square = 0.9 * mean + 0.1 * gradient, 0.95 * square + 0.05 * gradient**2
        move = mean / (np.sqrt(square) + 1e-8) * np.sqrt(1 - 0.95 ** (number + 1)) / (1 - 0.9 ** (number + 1))
        expected = case.parts(before * np.exp(-0.1) - 0.01 * move)
        for ours, theirs in zip(case.parts(case.state.parameters), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=2e-5)


def test_dropout_drops_its_share_afresh_and_keeps_the_mean():
    case, seen = Case(16, 1, 0), []
    case.step()
    whole = case.state.units[:, : case.sizes[0]].copy()
    for number in range(200):
        case.step(dropout=0.25, number=number)
        seen.append(case.state.units[:, : case.sizes[0]] / whole)
    assert np.mean(np.equal(seen, 0)) == pytest.approx(0.25, abs=0.01)
    np.testing.assert_allclose(np.mean(seen, axis=0), 1, atol=0.2)


@pytest.mark.parametrize("weight", [[1, 1, 1, 1], [0.1, 2.5, 1, 0.4]])
def test_rows_come_as_often_as_their_weights_say(weight):
    epochs = EpochSampler(np.array(weight, float), np.random.default_rng(0))
    order = np.concatenate([epochs.take(count) for count in (1, 2, 3997)])
    np.testing.assert_allclose(np.bincount(order) / 1000, weight, atol=0.04)
