"""How fast each parameter moves, and how strongly it is held back, as training goes on.

No rows are held out. Instead the restraint follows the *noise*: the training loss as a share of a constant
prediction's. It is measured only early, since later the network starts to memorise, and would loosen its own restraint.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foldwise.engines.network.settings import Plan, Settings
from foldwise.engines.network.state import Pace
from foldwise.models.network.layers import Levels
from foldwise.runtime.threads import spans


class _Restraint(NamedTuple):
    """Penalties are on the sum of the rows' losses, so they fade on long tables. They are stated for pure noise."""

    weights: float
    scales: float
    rises: float
    decay: float
    input_dropout: float  # as a share of the hidden layers' dropout
    power: float  # of the noise, by which penalties shrink


# For values, a penalty in proportion to the noise is a fixed prior. The numbers come from a search on many tables.
_FOR_VALUES = _Restraint(weights=60, scales=0.3, rises=0.05, decay=0, input_dropout=0, power=1.05)
_FOR_CLASSES = _Restraint(weights=42, scales=0.4, rises=0.3, decay=24, input_dropout=1, power=0.5)
_DROPOUT_POWER, _DECAY_POWER, _CLASSES_POWER = 0.6, 0.25, -0.6
# Multiples of the learning rate. A layer's weights have it over the root of their inputs.
_LAST_RATE, _BIAS_RATE, _SCALE_RATE, _RISE_RATE = 3.0, 0.03, 0.15, 4.0
# Shares of the run: the speed rises, then falls to 0; the restraint rises, so that the signal is found first.
_WARM_SHARE, _RESTRAINT_SHARE = 0.1, 0.2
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


class Schedule:
    """For one member. `rows` is the effective number of rows, which unequal weights lower.

    `variance` is the sum of the inputs', which counts a number as about one column and a rare flag as next to none.
    """

    def __init__(self, settings: Settings, plan: Plan, rows: float, variance: float, key: int) -> None:
        outputs, levels = plan.sizes[-1], Levels.of(plan.sizes)
        restraint = _FOR_VALUES if outputs == 1 else _FOR_CLASSES
        penalty = restraint.weights * (max(outputs, 2) / 2) ** _CLASSES_POWER
        blocks = []  # start, rate, penalty, decay
        for layer, inputs in enumerate(plan.sizes[:-1]):
            rate = (_LAST_RATE if layer == settings.depth else 1) / np.sqrt(inputs)
            biases = levels.weights[layer] + levels.widths[layer] * levels.widths[layer + 1]
            blocks += [(levels.weights[layer], rate, penalty, restraint.decay), (biases, _BIAS_RATE, 0, 0)]
        blocks.append((levels.weights[-1], _SCALE_RATE, restraint.scales, 0))
        blocks.append((levels.weights[-1] + levels.widths[0], _RISE_RATE, restraint.rises, restraint.decay))
        starts, rates, penalties, decays = np.array(blocks).T
        wideness, dropout = variance / (variance + rows), float(settings.dropout)
        strength = settings.penalty / (rows + _SPARE_ROWS)
        strength *= np.clip(variance / _FEW_COLUMNS, 1, _MANY_COLUMNS / _FEW_COLUMNS) ** _COLUMNS_POWER
        strength *= 1 + _PENALTY_WHEN_WIDE * (wideness / max(settings.depth - 1, 1)) ** 2
        self._full = Pace(
            np.append(starts, plan.parameters).astype(np.int64),
            rates * settings.learning_rate,
            penalties * strength,
            decays * strength * settings.learning_rate * np.sqrt(plan.batch),
            dropout,
            dropout * restraint.input_dropout * min(variance / _REDUNDANT_COLUMNS, 1),
            float(settings.sharpness),
            key,
        )
        self._steps, self._power, self._noise = plan.steps, restraint.power, 1.0
        self._least_noise = wideness**_WIDE_POWER
        self._measured_steps = max(_RESTRAINT_SHARE * plan.steps, _MEASURED_EPOCHS * rows / plan.batch)
        self._phase_steps = max(1, min(plan.steps // _PHASES, _PRODUCTS_PER_PHASE // plan.step_products))

    def phases(self) -> Iterator[tuple[int, np.ndarray, Pace]]:
        """For each run of steps: its first step's number, each step's speed, and the pace."""
        for first, last in spans(self._steps, self._phase_steps):
            done = (np.arange(first, last) + 0.5) / self._steps
            full, noise, share = self._full, self._noise, min(1, last / self._steps / _RESTRAINT_SHARE)
            pace = full._replace(
                penalties=full.penalties * (share * noise**self._power),
                decays=full.decays * (share * noise**_DECAY_POWER),
                dropout=full.dropout * noise**_DROPOUT_POWER,
                input_dropout=full.input_dropout * noise**_DROPOUT_POWER,
            )
            yield first, np.minimum(done / _WARM_SHARE, (1 - done) / (1 - _WARM_SHARE)), pace

    def observe(self, steps_done: int, noise: float) -> None:
        if steps_done <= self._measured_steps:
            self._noise = min(max(noise, self._least_noise), 1.0)
