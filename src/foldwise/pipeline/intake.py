"""The first step: read the table, and type its target and columns."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from foldwise.annotations import ColumnLike
from foldwise.choices import Kind
from foldwise.errors import InputError
from foldwise.models.finding import Finding
from foldwise.pipeline.recipe import AuditRecipe
from foldwise.table.cells import Table
from foldwise.table.dataset import Labels, read_labels
from foldwise.table.fields import Field, infer_fields
from foldwise.table.options import Expected
from foldwise.table.sources import read_table
from foldwise.table.target import Target, infer_target, spells_numbers
from foldwise.table.values import as_levels


@dataclass(frozen=True)
class TypedTable:
    """The labelled rows of a table, with a type for each column."""

    target: Target
    labels: Labels
    fields: list[Field]  # the possible features
    dropped: list[Field]  # by the user, as far as they can be read
    group: Field | None  # as named by the user
    time: Field | None
    array_columns: tuple[str, ...]
    findings: list[Finding]

    def with_dropped(self, features: list[Field]) -> list[Field]:
        """In the table's order. That settles which column a split obeys, so dropping it must not change the order."""
        order = {name: index for index, name in enumerate(self.array_columns)}
        return sorted([*features, *self.dropped], key=lambda field: order[field.name]) if self.dropped else features


def read_typed(recipe: AuditRecipe) -> TypedTable:
    table = read_table(recipe.data, recipe.reading, Expected(recipe.named_columns))
    for name in recipe.named_columns:
        table.column(name)
    cells = table.column_or_values(recipe.target, "target")
    is_numeric = spells_numbers(cells, recipe.task)
    inputs = [name for name in table.columns if cells.table is not table or name != cells.name]
    unwanted = {*recipe.dropped_columns, recipe.weight_column}
    wanted = [name for name in inputs if name not in unwanted]

    types = dict(recipe.column_types)
    if isinstance(recipe.group, str) and recipe.group not in recipe.kept_columns:
        types.setdefault(recipe.group, "category")
    # A target of numbers is read with the features, because they settle each other's decimal mark.
    is_among = is_numeric and cells.table is table
    fields = infer_fields(
        table, wanted + [cells.name] * is_among, types | {cells.name: "number"} if is_among else types, recipe.n_threads
    )
    numbers = fields.pop() if is_among else _field(table, recipe.target, "target", "number") if is_numeric else None
    values = None if numbers is None else pl.Series(numbers.values, nan_to_null=True)
    target = infer_target(cells, values, recipe.task, recipe.positive)
    weights = None if recipe.weight is None else table.column_or_values(recipe.weight, "weight")
    labels = read_labels(target, cells, weights, None if numbers is None else numbers.column.spelling)

    fields = [
        _as_category(field) if field.kind == "identifier" and field.name in recipe.kept_columns else field
        for field in fields
    ]
    dropped = [] if recipe.split == "random" else [*_readable_dropped(table, inputs, recipe)]
    group, time = role_field(table, fields, recipe.group, "group"), role_field(table, fields, recipe.time, "time")
    typed = TypedTable(
        target, labels, fields, dropped, group, time, tuple(inputs), [*_about_reading(table, target, labels)]
    )
    return typed if len(labels.rows) == table.height else _labelled_only(typed)


def _field(table: Table, given: ColumnLike, role: str, kind: Kind | None) -> Field:
    cells = table.column_or_values(given, role)
    alone = replace(cells.table, columns={cells.name: cells.values})
    return infer_fields(alone, [cells.name], {cells.name: kind} if kind else {})[0]


def role_field(table: Table, fields: list[Field], given: ColumnLike, role: str) -> Field | None:
    if given is None:
        return None
    field = next((field for field in fields if isinstance(given, str) and field.name == given), None)
    field = field or _field(table, given, role, "category" if role == "group" else None)
    if role == "time" and field.kind not in ("date", "number"):
        raise InputError(f"The time, {field.name!r}, holds neither dates nor numbers. Set its type, or name another.")
    if field.missing.all():
        raise InputError(f"The {role}, {field.name!r}, has no values. Name another column.")
    return field


def _readable_dropped(table: Table, inputs: list[str], recipe: AuditRecipe) -> Iterator[Field]:
    """Dropping a column is also the cure for one that cannot be read."""
    for name in filter(inputs.__contains__, recipe.dropped_columns):
        with suppress(InputError):
            yield _field(table, name, name, recipe.column_types.get(name))


def _as_category(field: Field) -> Field:
    return Field(replace(field.column, kind="category"), as_levels(field.values))


def _labelled_only(typed: TypedTable) -> TypedTable:
    """A column with two roles stays one object."""
    everything = [*typed.fields, *typed.dropped, *filter(None, (typed.group, typed.time))]
    taken = {id(field): field.take(typed.labels.rows) for field in everything}
    fields, dropped = ([taken[id(field)] for field in part] for part in (typed.fields, typed.dropped))
    return replace(
        typed, fields=fields, dropped=dropped, group=taken.get(id(typed.group)), time=taken.get(id(typed.time))
    )


def _about_reading(table: Table, target: Target, labels: Labels) -> Iterator[Finding]:
    if table.unnamed.issuperset(table.columns):
        message = "The file has no header, so its columns are named column_1, column_2 and so on."
        yield Finding("header", (), "none", message, "header=1")
    if left_out := table.height - len(labels.rows):
        cause = "no target" if labels.weight is None else "no target or a weight of 0"
        yield Finding("unlabelled", (target.name,), "dropped", f"Rows left out for having {cause}: {left_out:,}.")
