"""The type of each feature: inferred once from the fitted table, then imposed on every later one."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

import polars as pl

from foldwise.errors import InputError
from foldwise.table.inputs import Coded, Inputs
from foldwise.table.sources import Table
from foldwise.table.values import as_levels, as_numbers, as_seconds, describe_cell, simplified, unreadable

Kind = Literal["number", "category", "date"]

_READERS: dict[Kind, Callable[[pl.Series], pl.Series]] = {
    "number": as_numbers,
    "category": as_levels,
    "date": as_seconds,
}
_SPELLINGS: dict[Kind, str] = {
    "number": "Write numbers like -1234.5 and leave missing ones blank",
    "date": "Write dates like 2024-01-31 or 2024-01-31 14:30:00",
}
# Numbers and dates as people write them, in more spellings than we read.
_SIGNS = r"[-+\u2212(')%\p{Sc}\s]*"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_GROUPED_DIGITS = r"\d{1,3}([.,'\u2019\s]\d{2,3})*[.,'\u2019\s]\d{3}"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
_YEAR_LAST = rf"(\d\d?[-/. ]+(\d\d?|{_MONTH})|{_MONTH} \d\d?,?)[-/. ]+(\d\d|\d{{4}})"
_LOOKS: dict[Kind, str] = {
    "number": rf"^{_SIGNS}({_GROUPED_DIGITS}([.,]\d+)?|\d*[.,]?\d+)([eE][-+]?\d+)?{_SIGNS}$",
    "date": rf"(?i)^\s*({_YEAR_FIRST}|{_YEAR_LAST})([T, ]+\d\d?:\d\d.*)?\s*$",
}
# With this share of its distinct values looking like numbers, a column is damaged numbers and not a category.
_LOOKALIKE_SHARE = 0.9
_PROBE_ROWS = 2_000


@dataclass(frozen=True)
class Column:
    """A feature."""

    name: str
    kind: Kind


@dataclass(frozen=True)
class Schema:
    """The features, and the names that the columns of a plain array stand for."""

    columns: tuple[Column, ...]
    array_columns: tuple[str, ...]

    def __post_init__(self) -> None:
        if not self.columns or len({column.name for column in self.columns}) != len(self.columns):
            raise ValueError("a schema needs columns with distinct names")

    def conform(self, table: Table) -> Inputs:
        """The features of `table`, found by name."""
        of = {kind: [read_as(table.column(c.name), kind) for c in self.columns if c.kind == kind] for kind in _READERS}
        distinct = [cells.drop_nulls().unique().sort() for cells in of["category"]]
        coded = [
            Coded(cells.cast(pl.Enum(values)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy(), values.to_numpy())
            for cells, values in zip(of["category"], distinct, strict=True)
        ]
        numbers, dates = ([cells.to_numpy() for cells in of[kind]] for kind in ("number", "date"))
        return Inputs.of(table.frame.height, numbers, dates, [True] * len(dates), coded)

    def blank_row(self) -> Inputs:
        """One row with every value missing."""
        return self.conform(Table(pl.DataFrame(schema={column.name: pl.String for column in self.columns}).clear(1)))


def infer_schema(table: Table, target: str | None, excluded: Collection[str], types: Mapping[str, str]) -> Schema:
    """Type every column but the target and `excluded`. Empty columns and unnamed row numbers are no features."""
    for name in [*excluded, *types]:
        table.column(name)
    overrides = {name: _known_kind(name, kind) for name, kind in types.items()}
    inputs = tuple(name for name in table.frame.columns if name != target)
    kinds = {name: overrides.get(name) or infer_kind(table.column(name)) for name in inputs if name not in excluded}
    columns = tuple(Column(name, kind) for name, kind in kinds.items() if name and kind)
    if not columns:
        raise InputError(f"There is nothing to learn from in {table.origin}. Give a filled column besides the target.")
    return Schema(columns, inputs)


def infer_kind(column: pl.Series, cure: str = "or set its type to category") -> Kind | None:
    """The kind that the values have, or None if all are missing."""
    column = simplified(column)
    if column.dtype != pl.String:
        return None if column.is_null().all() else "date" if column.dtype.is_temporal() else "number"
    probe = column.drop_nulls().head(_PROBE_ROWS)  # settles most text columns without parsing every cell
    for kind in _SPELLINGS:
        if not unreadable(probe, _READERS[kind](probe)).is_empty() and not _looks_like(probe, kind):
            continue
        values = _READERS[kind](column)
        wrong = unreadable(column, values)
        if wrong.is_empty():
            if values.is_null().all():
                return None
            is_code = kind == "number" and column.str.contains(r"^\s*0\d+\s*$").any()
            return "category" if is_code else kind
        if _looks_like(column, kind):
            cell = describe_cell(column, wrong[0])
            raise InputError(f"{cell}, but seems to hold {kind}s. {_SPELLINGS[kind]}, {cure}.")
    return "category"


def read_as(column: pl.Series, kind: Kind) -> pl.Series:
    """The column as values of `kind`. A cell of another kind is an error, never a missing value."""
    column = simplified(column)
    values = _READERS[kind](column)
    if not (wrong := unreadable(column, values)).is_empty():
        raise InputError(f"{describe_cell(column, wrong[0])}, which is not a {kind}. {_SPELLINGS[kind]}.")
    return values


def _looks_like(text: pl.Series, kind: Kind) -> bool:
    distinct = text.unique()
    filled = distinct.gather(unreadable(distinct, distinct.clear(len(distinct))))
    return filled.str.contains(_LOOKS[kind]).sum() >= _LOOKALIKE_SHARE * len(filled)


def _known_kind(name: str, given: str) -> Kind:
    for kind in get_args(Kind):
        if given == kind:
            return kind
    raise InputError(f"Unknown type {given!r} for column {name!r}. Choose from {', '.join(get_args(Kind))}.")
