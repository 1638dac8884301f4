"""Typed columns: inferred once from the fitted table, then read the same way from every later one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from foldwise.choices import Kind
from foldwise.errors import InputError
from foldwise.runtime.threads import map_tasks
from foldwise.store.records import record
from foldwise.table.cells import Cells, Table
from foldwise.table.inputs import Coded, Inputs, Words
from foldwise.table.kinds import infer_kind
from foldwise.table.spelling import DATES, NUMBERS, Spelling, settle
from foldwise.table.values import as_booleans, as_levels, simplified, unreadable

_NOTATIONS = {"number": NUMBERS, "date": DATES}
_ROWS_WORTH_THREADS = 20_000

type FieldValues = Any  # by kind: floats with NaN, `Coded` for a category, or a Polars series for text and identifiers


@record("column")
class Column:
    """A column's name, and how to read it."""

    name: str
    kind: Kind
    spelling: Spelling | None = None  # for a cell with two readings
    absolute: bool = True  # false for a date of which only the recurring parts are features
    complete: bool = False  # whether every training row had a value

    def __post_init__(self) -> None:
        if self.spelling and self.spelling not in (DATES if self.kind == "date" else NUMBERS).spellings:
            raise ValueError("a column's spelling does not fit its type")


@dataclass(frozen=True)
class Field:
    """A column and its values."""

    column: Column
    values: FieldValues

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def kind(self) -> Kind:
        return self.column.kind

    def __len__(self) -> int:
        return len(self.values.codes if isinstance(self.values, Coded) else self.values)

    @property
    def missing(self) -> np.ndarray:
        if isinstance(self.values, pl.Series):
            return ~self.values.str.contains(r"\S").fill_null(False).to_numpy()
        return self.values.codes < 0 if isinstance(self.values, Coded) else np.isnan(self.values)

    def take(self, positions: np.ndarray) -> Self:
        values = self.values
        taken = values.gather(positions) if isinstance(values, pl.Series) else values.take(positions)
        return type(self)(self.column, taken)

    def having(self, **changes: Any) -> Self:
        """With these changes to its column."""
        return replace(self, column=replace(self.column, **changes))


def infer_fields(table: Table, names: Sequence[str], types: Mapping[str, Kind], threads: int = 1) -> list[Field]:
    """Type and read the columns with these names."""

    def infer(name: str) -> tuple[Kind, np.ndarray | None]:
        kind, plain = (types[name], None) if name in types else infer_kind(table.column(name))
        return kind, plain.to_numpy() if kind == "number" and plain is not None else None

    threads = threads if table.height >= _ROWS_WORTH_THREADS else 1
    found = dict(zip(names, map_tasks(infer, names, threads), strict=True))
    columns = spelled(table, [Column(name, kind) for name, (kind, _) in found.items()])

    def read(column: Column) -> Field:
        cells, plain = table.column(column.name), found[column.name][1]
        if plain is not None and (column.spelling == "." or cells.values.dtype.is_numeric()):
            return Field(column, plain)
        field = read_field(cells, column)
        if column.kind == "boolean":
            for position in unreadable(simplified(cells), pl.Series(field.values, nan_to_null=True)):
                raise InputError(f"{cells.describe(position)}, which is not a boolean. Set its type to category.")
        return field

    # Dates take longest, so they start first.
    fields = map_tasks(read, sorted(columns, key=lambda column: column.kind != "date"), threads)
    by_name = {field.name: field for field in fields}
    return [by_name[name] for name in names]


def spelled(table: Table, columns: Sequence[Column]) -> list[Column]:
    """The columns, with the spellings that their numbers and dates have in this table."""
    spellings: dict[str, Spelling | None] = {}
    for kind, notation in _NOTATIONS.items():
        chosen = [column for column in columns if column.kind == kind]
        found = settle(
            notation, [table.column(column.name) for column in chosen], [column.spelling for column in chosen]
        )
        spellings |= {column.name: spelling for column, spelling in zip(chosen, found, strict=True)}
    return [
        column if (spelling := spellings.get(column.name)) == column.spelling else replace(column, spelling=spelling)
        for column in columns
    ]


def read_field(cells: Cells, column: Column) -> Field:
    """The cells as values of the column's kind. For a boolean, another word is like a new category: missing."""
    if column.kind in _NOTATIONS:
        return Field(column, _NOTATIONS[column.kind].values(cells, column.spelling).to_numpy())
    values = simplified(cells)
    if column.kind == "boolean":
        return Field(column, as_booleans(values).to_numpy())
    return Field(column, as_levels(values) if column.kind == "category" else values.cast(pl.String))


def read_fields(table: Table, columns: Sequence[Column]) -> list[Field]:
    """These columns of `table`, found by name, in the spellings that they already have."""
    return [read_field(table.column(column.name), column) for column in columns]


def inputs_of(fields: Sequence[Field], rows: int) -> Inputs:
    """The fields as encoders take them."""

    def of(*kinds: Kind) -> list[FieldValues]:
        return [field.values for field in fields if field.kind in kinds]

    absolute = [field.column.absolute for field in fields if field.kind == "date"]
    return Inputs.of(
        rows, of("number", "boolean"), of("date"), absolute, of("category"), [*map(Words.split, of("text"))]
    )
