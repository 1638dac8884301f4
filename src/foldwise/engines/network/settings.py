"""A network's hyperparameters, and the training plan and schedules that follow from them and the table's size.

Cost is counted in *products*: one is a weight's share of the forward and backward pass of one row.

The learning rate warms up and then decays linearly. No rows are held out. Instead regularisation follows the *noise*:
the training loss as a share of a constant prediction's. It is measured only early, since later the network starts to
memorise, and would loosen its own penalties.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foldwise.engines.network.steps import CHANNELS, OptimiserSettings
from foldwise.models.network.layers import ROWS, LayerLayout, padded
from foldwise.runtime.threads import spans

# The least and the most that each setting may be.
LIMITS: dict[str, tuple[float, float]] = {
    "width": (1, 1024),
    "depth": (1, 8),
    "members": (1, 64),
    "work": (0.001, 1000),
    "learning_rate": (0.0001, 1),
    "penalty": (0, 1000),
    "dropout": (0, 0.9),
    "sharpness": (0.01, 100),
    "knots": (2, 256),
}
COUNTS = ("width", "depth", "members", "knots")

# At work=1, the products for a table of up to this many rows. They grow fourfold for each tenfold in rows.
_PRODUCTS, _PRODUCTS_TO_ROWS, _GROWTH = 7e9, 3000, 0.6
# The rest of a step, in products: Adam for each weight; a row's input and loss; a curved column of a row; a knot.
_PER_WEIGHT, _PER_ROW, _PER_CURVE, _PER_KNOT = 16, 1500, 150, 150
# Longer runs start to memorise, so any further work goes to more members.
_EPOCHS_FOR_CLASSES, _EPOCHS_FOR_VALUES, _SHORT_RUN, _FEWEST_STEPS = 60, 120, 800, 150
_MEMBERS = 3
_SMALL_BATCH_TO_ROWS = 8000
_NARROW_TO_CLASSES = 4
_DROPOUT_POWER, _DECAY_POWER, _CLASSES_POWER = 0.6, 0.25, -0.6
# Multiples of the learning rate. A layer's weights have it over the root of their inputs.
_LAST_RATE, _BIAS_RATE, _SCALE_RATE, _INCREMENT_RATE = 3.0, 0.03, 0.15, 4.0
# Shares of the run: the rate rises, then falls to 0; the penalties rise, so that the signal is found first.
_WARMUP_SHARE, _RAMP_SHARE = 0.1, 0.2
_MEASURED_EPOCHS = 20
# Inputs are dropped less on tables of fewer columns than this, where others cannot stand in for them.
_REDUNDANT_COLUMNS = 60
# With more columns than rows any labels are soon memorised, so a low loss is no sign of little noise.
# Deep networks get less of this penalty, as they go flat sooner.
_WIDE_POWER, _PENALTY_WHEN_WIDE = 0.7, 1.0
# Between these numbers of columns the penalty grows, since each column is likely to matter less.
_FEW_COLUMNS, _MANY_COLUMNS, _COLUMNS_POWER = 12, 120, 0.35
# Counted with the rows. Without them the penalty would flatten the network on a tiny table, however clear its signal.
_SPARE_ROWS = 250
_PHASES, _PRODUCTS_PER_PHASE = 20, 1_000_000_000


@dataclass(frozen=True)
class NetworkSettings:
    """None leaves the choice to `plan`. docs/estimators/network.md says what each one means."""

    width: int | None = None
    depth: int = 2
    members: int | None = None
    work: float = 1.0
    learning_rate: float = 0.05
    penalty: float = 1.0
    dropout: float = 0.15
    sharpness: float = 0.5
    knots: int = 48


class TrainingPlan(NamedTuple):
    sizes: list[int]  # of the inputs, each hidden layer and the scores
    parameters: int  # the length of `NetworkState.parameters`
    batch: int
    steps: int  # of each member
    members: int
    step_products: int


def plan(settings: NetworkSettings, rows: int, inputs: int, curved: int, classes: int) -> TrainingPlan:
    width = settings.width or (64 if classes <= _NARROW_TO_CLASSES else 128)
    sizes = [inputs, *[width] * settings.depth, classes or 1]
    batch = padded(min(rows, 64 if rows <= _SMALL_BATCH_TO_ROWS and width <= 128 else 128), ROWS)
    weights = int(LayerLayout.of(sizes).weights[-1])
    parameters = weights + padded(inputs) + padded(curved * settings.knots * CHANNELS)
    step = weights * (batch + _PER_WEIGHT) + batch * _PER_ROW
    step += curved * (batch * _PER_CURVE + settings.knots * _PER_KNOT)
    affordable = settings.work * _PRODUCTS * max(rows / _PRODUCTS_TO_ROWS, 1) ** _GROWTH / step
    useful = max((_EPOCHS_FOR_CLASSES if classes else _EPOCHS_FOR_VALUES) * rows / batch, _SHORT_RUN)
    most_members = min(_MEMBERS * settings.work**0.5, LIMITS["members"][1])
    members = settings.members or max(1, round(min(affordable / useful, most_members)))
    steps = max(int(min(useful, affordable / members)), _FEWEST_STEPS)
    return TrainingPlan(sizes, parameters, batch, steps, members, step)


class _Regularisation(NamedTuple):
    """Penalties are on the sum of the rows' losses, so they fade on long tables. They are stated for pure noise."""

    weights: float
    scales: float
    increments: float
    decay: float
    input_dropout: float  # as a share of the hidden layers' dropout
    power: float  # of the noise, by which penalties shrink


# For values, a penalty in proportion to the noise is a fixed prior. The numbers come from a search on many tables.
_FOR_VALUES = _Regularisation(weights=60, scales=0.3, increments=0.05, decay=0, input_dropout=0, power=1.05)
_FOR_CLASSES = _Regularisation(weights=42, scales=0.4, increments=0.3, decay=24, input_dropout=1, power=0.5)


class Schedule:
    """For one member. `rows` is the effective number of rows, which unequal weights lower.

    `variance` is the sum of the inputs', which counts a number as about one column and a rare flag as next to none.
    """

    def __init__(self, settings: NetworkSettings, plan: TrainingPlan, rows: float, variance: float, key: int) -> None:
        outputs, layout = plan.sizes[-1], LayerLayout.of(plan.sizes)
        prior = _FOR_VALUES if outputs == 1 else _FOR_CLASSES
        penalty = prior.weights * (max(outputs, 2) / 2) ** _CLASSES_POWER
        blocks = []  # start, rate, penalty, decay
        for layer, inputs in enumerate(plan.sizes[:-1]):
            rate = (_LAST_RATE if layer == settings.depth else 1) / np.sqrt(inputs)
            biases = layout.weights[layer] + layout.widths[layer] * layout.widths[layer + 1]
            blocks += [(layout.weights[layer], rate, penalty, prior.decay), (biases, _BIAS_RATE, 0, 0)]
        blocks.append((layout.weights[-1], _SCALE_RATE, prior.scales, 0))
        blocks.append((layout.weights[-1] + layout.widths[0], _INCREMENT_RATE, prior.increments, prior.decay))
        starts, rates, penalties, decays = np.array(blocks).T
        wideness, dropout = variance / (variance + rows), float(settings.dropout)
        strength = settings.penalty / (rows + _SPARE_ROWS)
        strength *= np.clip(variance / _FEW_COLUMNS, 1, _MANY_COLUMNS / _FEW_COLUMNS) ** _COLUMNS_POWER
        strength *= 1 + _PENALTY_WHEN_WIDE * (wideness / max(settings.depth - 1, 1)) ** 2
        self._full = OptimiserSettings(
            np.append(starts, plan.parameters).astype(np.int64),
            rates * settings.learning_rate,
            penalties * strength,
            decays * strength * settings.learning_rate * np.sqrt(plan.batch),
            dropout,
            dropout * prior.input_dropout * min(variance / _REDUNDANT_COLUMNS, 1),
            float(settings.sharpness),
            key,
        )
        self._steps, self._power, self._noise = plan.steps, prior.power, 1.0
        self._least_noise = wideness**_WIDE_POWER
        self._measured_steps = max(_RAMP_SHARE * plan.steps, _MEASURED_EPOCHS * rows / plan.batch)
        self._phase_steps = max(1, min(plan.steps // _PHASES, _PRODUCTS_PER_PHASE // plan.step_products))

    def phases(self) -> Iterator[tuple[int, np.ndarray, OptimiserSettings]]:
        """For each run of steps: its first step's number, each step's factor of the learning rate, and the settings."""
        for first, last in spans(self._steps, self._phase_steps):
            done = (np.arange(first, last) + 0.5) / self._steps
            full, noise, share = self._full, self._noise, min(1, last / self._steps / _RAMP_SHARE)
            optimiser = full._replace(
                penalties=full.penalties * (share * noise**self._power),
                decays=full.decays * (share * noise**_DECAY_POWER),
                dropout=full.dropout * noise**_DROPOUT_POWER,
                input_dropout=full.input_dropout * noise**_DROPOUT_POWER,
            )
            yield first, np.minimum(done / _WARMUP_SHARE, (1 - done) / (1 - _WARMUP_SHARE)), optimiser

    def observe(self, steps_done: int, noise: float) -> None:
        if steps_done <= self._measured_steps:
            self._noise = min(max(noise, self._least_noise), 1.0)
