"""The first step: read the table, and type its target and columns."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from foldwise.errors import InputError
from foldwise.models.finding import Finding
from foldwise.pipeline.options import Request
from foldwise.table.cells import Table
from foldwise.table.dataset import Labels, read_labels
from foldwise.table.kinds import Kind
from foldwise.table.options import Expected
from foldwise.table.schema import Field, infer_fields
from foldwise.table.sources import read_table
from foldwise.table.target import Target, infer_target, spells_numbers
from foldwise.table.values import as_levels


@dataclass(frozen=True)
class Intake:
    """The labelled rows of a typed table."""

    target: Target
    labels: Labels
    fields: list[Field]  # the possible features
    dropped: list[Field]  # by the user, as far as they can be read
    group: Field | None  # as named by the user
    time: Field | None
    array_columns: tuple[str, ...]
    findings: list[Finding]


def take_in(request: Request) -> Intake:
    table = read_table(request.data, request.reading, Expected(request.named_columns))
    for name in request.named_columns:
        table.column(name)
    cells = table.column_or_values(request.target, "target")
    is_numeric = spells_numbers(cells, request.task)
    inputs = [name for name in table.columns if cells.table is not table or name != cells.name]
    unwanted = {*request.drop, *([request.weight] if isinstance(request.weight, str) else [])}
    wanted = [name for name in inputs if name not in unwanted]

    types = dict(request.types)
    if isinstance(request.group, str) and request.group not in request.keep:
        types.setdefault(request.group, "category")
    # A target of numbers is read with the features, because they settle each other's decimal mark.
    is_among = is_numeric and cells.table is table
    fields = infer_fields(
        table, wanted + [cells.name] * is_among, types | {cells.name: "number"} if is_among else types, request.threads
    )
    numbers = fields.pop() if is_among else _field(table, request.target, "target", "number") if is_numeric else None
    values = None if numbers is None else pl.Series(numbers.values, nan_to_null=True)
    target = infer_target(cells, values, request.task, request.positive)
    weights = None if request.weight is None else table.column_or_values(request.weight, "weight")
    labels = read_labels(target, cells, weights, None if numbers is None else numbers.column.spelling)

    fields = [
        _as_category(field) if field.kind == "identifier" and field.name in request.keep else field for field in fields
    ]
    dropped = (
        []
        if request.split == "random"
        else [*_legible(table, [name for name in request.drop if name in inputs], request)]
    )
    group, time = field_for(table, fields, request.group, "group"), field_for(table, fields, request.time, "time")
    intake = Intake(
        target, labels, fields, dropped, group, time, tuple(inputs), [*_about_reading(table, target, labels)]
    )
    return intake if len(labels.rows) == table.height else _labelled_only(intake)


def _field(table: Table, given: Any, role: str, kind: Kind | None) -> Field:
    cells = table.column_or_values(given, role)
    alone = replace(cells.table, columns={cells.name: cells.values})
    return infer_fields(alone, [cells.name], {cells.name: kind} if kind else {})[0]


def field_for(table: Table, fields: list[Field], given: Any, role: str) -> Field | None:
    if given is None:
        return None
    field = next((field for field in fields if isinstance(given, str) and field.name == given), None)
    field = field or _field(table, given, role, "category" if role == "group" else None)
    if role == "time" and field.kind not in ("date", "number"):
        raise InputError(f"The time, {field.name!r}, holds neither dates nor numbers. Set its type, or name another.")
    if field.missing.all():
        raise InputError(f"The {role}, {field.name!r}, has no values. Name another column.")
    return field


def _legible(table: Table, names: list[str], request: Request) -> Iterator[Field]:
    """Dropping a column is also the cure for one that cannot be read."""
    for name in names:
        with suppress(InputError):
            yield _field(table, name, name, request.types.get(name))


def _as_category(field: Field) -> Field:
    return Field(replace(field.column, kind="category"), as_levels(field.values))


def _labelled_only(intake: Intake) -> Intake:
    """A column with two roles stays one object."""
    everything = [*intake.fields, *intake.dropped, *filter(None, (intake.group, intake.time))]
    taken = {id(field): field.take(intake.labels.rows) for field in everything}
    fields, dropped = ([taken[id(field)] for field in part] for part in (intake.fields, intake.dropped))
    return replace(
        intake, fields=fields, dropped=dropped, group=taken.get(id(intake.group)), time=taken.get(id(intake.time))
    )


def _about_reading(table: Table, target: Target, labels: Labels) -> Iterator[Finding]:
    if table.unnamed.issuperset(table.columns):
        message = "The file has no header, so its columns are named column_1, column_2 and so on."
        yield Finding("header", (), "none", message, "header=1")
    if left_out := table.height - len(labels.rows):
        cause = "no target" if labels.weight is None else "no target or a weight of 0"
        yield Finding("unlabelled", (target.name,), "dropped", f"Rows left out for having {cause}: {left_out:,}.")
