"""The sample that the client audits and searches on."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from foldwise.auditing.entities import find_entities
from foldwise.auditing.statistics import whole_numbers
from foldwise.cluster.keys import SAMPLE, THINNING, draws, plain_field, value_keys
from foldwise.cluster.pieces import Batches, Pieces, Reader
from foldwise.errors import InputError
from foldwise.table import names
from foldwise.table.cells import Table, stacked
from foldwise.table.fields import infer_fields
from foldwise.table.kinds import Kind
from foldwise.table.schema import Field

SAMPLE_ROWS, SAMPLE_CELLS = 200_000, 10_000_000
# A class is sampled more densely where it would otherwise expect fewer rows than this.
_ROWS_OF_RARE_CLASS = 20
# Where this share of a sample's rows have distinct values, it has too few rows of each to stand for a group.
_SCATTERED = 0.2
_PROBE_ROWS, _MOST_PROBES = 20_000, 8

Choice = Callable[[np.ndarray, Table], np.ndarray]


class TableSample(NamedTuple):
    table: Table
    positions: np.ndarray  # in the whole table, ascending

    @property
    def frame(self) -> pl.DataFrame:
        return pl.DataFrame(self.table.columns).rechunk()


def sample_share(pieces: Pieces) -> float:
    return min(1.0, min(SAMPLE_ROWS, SAMPLE_CELLS / len(pieces.summaries[0].names)) / pieces.rows)


def draw_sample(pieces: Pieces, seed: int, group: str | None = None) -> TableSample:
    """Single rows, or whole groups."""
    labels: Counter[int] = Counter()
    if all(summary.labels is not None for summary in pieces.summaries):
        labels = sum((summary.labels or Counter() for summary in pieces.summaries), labels)
    share = sample_share(pieces)
    rare = {key: _ROWS_OF_RARE_CLASS / rows for key, rows in labels.items() if rows * share < _ROWS_OF_RARE_CLASS}
    if len(labels) * _ROWS_OF_RARE_CLASS > share * pieces.rows:  # they are values, and no classes
        rare = {}
    (sample,) = _take(pieces, [_Drawn(pieces.reader, share, seed, group, rare)])
    if (excess := len(sample.positions) / (share * pieces.rows)) > 2:  # a huge group was drawn
        kept = np.flatnonzero(draws(sample.positions, seed, THINNING) < 2 / excess)
        return TableSample(_rows(sample.table, kept), sample.positions[kept])
    return sample


def is_scattered(field: Field) -> bool:
    return len(np.unique(value_keys(field))) >= _SCATTERED * len(field)


def find_hidden_entity(
    pieces: Pieces, sample: TableSample, ignored: Collection[str], types: Mapping[str, Kind], seed: int
) -> str | None:
    """An entity with a few rows seldom has two in a sample. So the audit also sees all rows of some of its values."""
    fields = []
    for name in (name for name in sample.table.columns if name not in ignored):
        with suppress(InputError):
            fields += infer_fields(sample.table, [name], types)
    codes = [one for one in fields if one.kind in ("category", "identifier") or _may_be_serial(one)]
    suspects = [plain_field(sample.table, one.name) for one in codes]
    suspects = sorted(filter(is_scattered, suspects), key=lambda one: not names.is_entity(one.name))[:_MOST_PROBES]
    if not suspects:
        return None
    share = min(_PROBE_ROWS / pieces.rows, sample_share(pieces))
    # Serial numbers are known by their density, so the lowest are taken.
    choices: list[Choice] = [
        partial(_is_low, one.name, float(np.nanquantile(one.values, share)))
        if one.kind == "number"
        else _Drawn(pieces.reader, share, seed, one.name, {})
        for one in suspects
    ]
    numbers = [one.name for one in fields if one.kind == "number"]
    for suspect, probe in zip(suspects, _take(pieces, choices), strict=True):
        with suppress(InputError):
            seen = infer_fields(probe.table, list(dict.fromkeys([suspect.name, *numbers])), types)
            if probe.table.height and suspect.name in [entity.field.name for entity in find_entities(seen)]:
                return suspect.name
    return None


def _may_be_serial(field: Field) -> bool:
    """The lowest values of a quantity can pass for codes, but its median is seldom near the middle of its range."""
    if (values := whole_numbers(field)) is None:
        return False
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    is_even = abs(middle - (low + high) / 2) <= (high - low) / 4
    return names.is_entity(field.name) or is_even or len(str(int(low))) == len(str(int(high)))


@dataclass(frozen=True)
class _Drawn:
    reader: Reader
    share: float
    seed: int
    group: str | None
    rare: dict[int, float]  # the shares of some labels, by key

    def __call__(self, positions: np.ndarray, table: Table) -> np.ndarray:
        alone = units = draws(positions, self.seed, SAMPLE)
        if self.group is not None:
            field = plain_field(table, self.group)
            units = np.where(field.missing, alone, draws(value_keys(field), self.seed, SAMPLE))
        chosen = units < self.share
        if self.rare:
            labels, indices = np.unique(self.reader.labels(table), return_inverse=True)
            chosen |= alone < np.array([self.rare.get(key, 0.0) for key in labels.tolist()])[indices]
        return chosen


def _is_low(name: str, limit: float, _: np.ndarray, table: Table) -> np.ndarray:
    return plain_field(table, name).values <= limit


def _take(pieces: Pieces, choices: Sequence[Choice]) -> list[TableSample]:
    by_piece = pieces.gather(partial(_chosen, choices))
    return [_joined(parts) for parts in zip(*by_piece, strict=True)]


def _chosen(choices: Sequence[Choice], batches: Batches) -> list[TableSample]:
    found: list[list[TableSample]] = [[] for _ in choices]
    for positions, table in batches:
        for parts, choice in zip(found, choices, strict=True):
            kept = np.flatnonzero(choice(positions, table))
            parts.append(TableSample(_rows(table, kept), positions[kept]))
    return [*map(_joined, found)]


def _rows(table: Table, kept: np.ndarray) -> Table:
    columns = {name: cells.gather(kept) for name, cells in table.columns.items()}
    return replace(Table(columns, len(kept)), reading=table.reading)


def _joined(parts: Sequence[TableSample]) -> TableSample:
    tables, positions = zip(*parts, strict=True)
    return TableSample(stacked(tables), np.concatenate(positions))
