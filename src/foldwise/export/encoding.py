"""From raw columns to what predictors take: the schema and `foldwise.features`, as operations of a graph."""

import unicodedata
from copy import copy
from itertools import combinations, islice
from typing import NamedTuple, Self

import numpy as np

from foldwise.export.refusals import Obstacle
from foldwise.features import BayesEncoder, DenseEncoder, Encoder, TreeEncoder, WeightedEncoder
from foldwise.features.calendar import DAY, HOUR, MAX_GAPS, Calendar
from foldwise.features.crosses import CrossAxis, CrossedEncoder, Formula, Statistic
from foldwise.features.encoders import MAX_CODES, MAX_CODES_WHEN_CROWDED
from foldwise.features.levels import Levels
from foldwise.features.scaling import MAX_DEVIATIONS, Scaler
from foldwise.features.weighing import MOST_DEVIATIONS
from foldwise.models.graph import Block, Graph, Operation
from foldwise.table.kinds import EXACT_INTEGERS
from foldwise.table.schema import Schema
from foldwise.table.values import BOOLEAN_LEVELS

_FORMULAS: dict[str, Operation] = {"difference": "subtract", "product": "multiply", "ratio": "divide"}
# In deviations. PostgreSQL raises an error where a product underflows, so a smaller number counts as 0.
_NEGLIGIBLE = 1e-100


class Cells(NamedTuple):
    """Inputs after the steps that all encodings share."""

    amounts: Block
    cycles: Block
    slots: list[Block]


class Parts(NamedTuple):
    """What Naive Bayes takes. Codes are -1 or missing where they say nothing."""

    numbers: Block
    codes: Block


class Columns:
    """A schema's inputs in a graph."""

    def __init__(self, graph: Graph, schema: Schema) -> None:
        self.graph = graph
        self.numbers = graph.join(
            [
                graph.number(column.name)
                if column.kind == "number"
                else graph.match(column.name, BOOLEAN_LEVELS, np.nan, True)
                for column in schema.columns
                if column.kind in ("number", "boolean")
            ]
        )
        self.dates = graph.join([graph.seconds(column.name) for column in schema.columns if column.kind == "date"])
        self.categories = [column.name for column in schema.columns if column.kind == "category"]

    def beside(self, number: Block) -> Self:
        """With one more column of numbers."""
        wider = copy(self)
        wider.numbers = self.graph.join([self.numbers, number])
        return wider

    def encode(self, encoder: Encoder) -> Block | Parts:
        graph = self.graph
        amounts, cycles = _calendar(encoder.calendar, self.dates)
        slots = [self._slots(name, levels) for name, levels in zip(self.categories, encoder.levels, strict=True)]
        cells = Cells(
            graph.join([self.numbers if encoder.kept is None else self.numbers[encoder.kept], amounts]), cycles, slots
        )
        if isinstance(encoder, BayesEncoder):
            return _parts(graph, encoder, cells)
        if isinstance(encoder, WeightedEncoder):
            dense, most = _dense(graph, encoder, cells), MOST_DEVIATIONS
            return (dense < -most).then(-most, dense > most, most, dense) * encoder.weights
        if isinstance(encoder, DenseEncoder):
            return _dense(graph, encoder, cells)
        assert isinstance(encoder, TreeEncoder)
        plain = _for_trees(graph, encoder, cells)
        crosses = encoder.crosses if isinstance(encoder, CrossedEncoder) else ()
        return graph.join([plain, *(_cross(cross, plain) for cross in crosses)])

    def _slots(self, name: str, levels: Levels) -> Block:
        slots = {value: slot for slot, value in enumerate(levels.values)} | {"": levels.missing}
        decomposed = {unicodedata.normalize("NFD", value): slot for value, slot in slots.items()}
        return self.graph.match(name, slots | decomposed, levels.unseen)


def _quotient(whole: Block, divisor: int) -> Block:
    return (whole / divisor).of("floor")


def _remainder(whole: Block, divisor: int) -> Block:
    return whole - _quotient(whole, divisor) * divisor


def _month(days: Block) -> Block:
    """From 0. The Gregorian calendar repeats every 146,097 days, counted here from 1 March of the year 0."""
    day = _remainder(days + 719_468, 146_097)
    year = _quotient(day - _quotient(day, 1_460) + _quotient(day, 36_524) - _quotient(day, 146_096), 365)
    since_march = day - (year * 365 + _quotient(year, 4) - _quotient(year, 100))
    return _remainder(_quotient(since_march * 5 + 2, 153) + 2, 12)


def _calendar(calendar: Calendar, dates: Block) -> tuple[Block, Block]:
    """The amounts and the cycles."""
    graph, seconds = dates.graph, dates.of("floor")
    pairs = np.array([*islice(combinations(range(dates.width), 2), MAX_GAPS)], np.int64).reshape(-1, 2)
    amounts = graph.join([dates[calendar.absolute], dates[pairs[:, 1]] - dates[pairs[:, 0]]]) / DAY
    days = _quotient(seconds, DAY)
    parts = graph.join([_quotient(seconds - days * DAY, HOUR), _remainder(days + 3, 7), _month(days)])
    date, cycle = np.nonzero(calendar.varying)
    return amounts, parts[cycle * dates.width + date]


def _effects(graph: Graph, encoder: TreeEncoder | DenseEncoder, cells: Cells) -> list[Block]:
    tables = zip(encoder.summaries.effects, cells.slots, strict=True)
    return [graph.lookup(slots, np.arange(len(table)), table) for table, slots in tables if table.shape[1]]


def _stacked(graph: Graph, blocks: list[Block]) -> Block:
    matrix = graph.join(blocks)
    return matrix if matrix.width else graph.constant(np.zeros(1))


def _for_trees(graph: Graph, encoder: TreeEncoder, cells: Cells) -> Block:
    codes = []
    for levels, slots in zip(encoder.levels, cells.slots, strict=True):
        room = MAX_CODES if len(levels.values) <= MAX_CODES else MAX_CODES_WHEN_CROWDED
        codes.append((slots < levels.leading(room)).then(slots, np.nan))
    return _stacked(graph, [cells.amounts, cells.cycles, *_effects(graph, encoder, cells), *codes])


def _scores(scaler: Scaler, numbers: Block) -> Block:
    """Values are bounded before the arithmetic, which then cannot overflow."""
    lowest, highest, mean, deviation = scaler.moments
    with np.errstate(over="ignore"):
        reach = np.where(lowest < highest, MAX_DEVIATIONS * deviation, 0)
        low, high = mean - reach, mean + reach
    bounded = numbers.of("equal", -np.inf).then(
        lowest,
        *(numbers.of("equal", np.inf), highest),
        *(numbers < low, low),
        *(numbers > high, high),
        *(numbers.of("abs") < _NEGLIGIBLE * reach / MAX_DEVIATIONS, 0),
        numbers,
    )
    return (bounded - mean) / deviation


def _dense(graph: Graph, encoder: DenseEncoder, cells: Cells) -> Block:
    numbers = graph.join([cells.amounts, *_effects(graph, encoder, cells)])
    blocks = [_scores(encoder.scaler, numbers).filled(0), numbers[encoder.scaler.has_missing].of("missing").then(1, 0)]
    for place, period in enumerate(encoder.calendar.periods):
        blocks.append(cells.cycles[place].of("equal", np.arange(period)).then(1, 0))
    for levels, slots in zip(encoder.levels, cells.slots, strict=True):
        blocks.append(slots.of("equal", np.flatnonzero(levels.codes(encoder.indicators) >= 0)).then(1, 0))
    return _stacked(graph, blocks)


def _parts(graph: Graph, encoder: BayesEncoder, cells: Cells) -> Parts:
    codes = [cells.cycles]
    for levels, slots in zip(encoder.levels, cells.slots, strict=True):
        blank = levels.codes(MAX_CODES)[levels.missing]
        codes.append((slots < levels.leading(MAX_CODES)).then(slots, slots.of("equal", levels.missing), blank, -1))
    return Parts(_scores(encoder.scaler, cells.amounts), graph.join(codes))


def _steps(axis: CrossAxis, columns: Block) -> Block:
    graph = columns.graph
    origin, step = (graph.constant(np.array([value])) for value in (axis.origin, axis.step))
    steps = graph.formula("divide", graph.formula("subtract", columns[axis.column], origin), step).of("floor")
    return (steps < 0).then(axis.size, steps < axis.size, steps, axis.size)


def _cross(cross: Formula | Statistic, columns: Block) -> Block:
    if isinstance(cross, Formula):
        return columns.graph.formula(_FORMULAS[cross.operation], columns[cross.left], columns[cross.right])
    if cross.cells[-1] >= EXACT_INTEGERS:
        raise Obstacle("a generated column has more cells than a double can count")
    cells = _steps(cross.axes[0], columns)
    for axis in cross.axes[1:]:
        cells = cells * (axis.size + 1) + _steps(axis, columns)
    return columns.graph.lookup(cells, cross.cells, cross.effects)
