"""What a fit may be told, and the plan that follows from that and the table's size.

Cost is counted in *products*: one is a weight's share of the forward and backward pass of one row.
"""

from dataclasses import dataclass
from typing import NamedTuple

from foldwise.engines.network.state import CHANNELS
from foldwise.models.network.layers import ROWS, Levels, padded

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
# The rest of a step, in products: Adam for each weight; reading and judging a row; a curved column of a row; a knot.
_PER_WEIGHT, _PER_ROW, _PER_CURVE, _PER_KNOT = 16, 1500, 150, 150
# Longer runs start to memorise, so any further work goes to more members.
_EPOCHS_FOR_CLASSES, _EPOCHS_FOR_VALUES, _SHORT_RUN, _FEWEST_STEPS = 60, 120, 800, 150
_MEMBERS = 3
_SMALL_BATCH_TO_ROWS = 8000
_NARROW_TO_CLASSES = 4


@dataclass(frozen=True)
class Settings:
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


class Plan(NamedTuple):
    sizes: list[int]  # of the inputs, each hidden layer and the scores
    parameters: int  # the length of `State.values`
    batch: int
    steps: int  # of each member
    members: int
    step_products: int


def plan(settings: Settings, rows: int, inputs: int, curved: int, classes: int) -> Plan:
    width = settings.width or (64 if classes <= _NARROW_TO_CLASSES else 128)
    sizes = [inputs, *[width] * settings.depth, classes or 1]
    batch = padded(min(rows, 64 if rows <= _SMALL_BATCH_TO_ROWS and width <= 128 else 128), ROWS)
    weights = int(Levels.of(sizes).weights[-1])
    parameters = weights + padded(inputs) + padded(curved * settings.knots * CHANNELS)
    step = weights * (batch + _PER_WEIGHT) + batch * _PER_ROW
    step += curved * (batch * _PER_CURVE + settings.knots * _PER_KNOT)
    affordable = settings.work * _PRODUCTS * max(rows / _PRODUCTS_TO_ROWS, 1) ** _GROWTH / step
    useful = max((_EPOCHS_FOR_CLASSES if classes else _EPOCHS_FOR_VALUES) * rows / batch, _SHORT_RUN)
    most_members = min(_MEMBERS * settings.work**0.5, LIMITS["members"][1])
    members = settings.members or max(1, round(min(affordable / useful, most_members)))
    steps = max(int(min(useful, affordable / members)), _FEWEST_STEPS)
    return Plan(sizes, parameters, batch, steps, members, step)
