"""What `Model.explain` returns."""

from dataclasses import dataclass, fields

import numpy as np
import polars as pl

from foldwise.explain.columns import input_columns
from foldwise.explain.contributions import Contributions
from foldwise.explain.text import as_text
from foldwise.fitted import insights
from foldwise.fitted.insights import Diagnosis, Insights, plain
from foldwise.store.records import Json
from foldwise.table.schema import Schema
from foldwise.table.target import Target

_TYPES: dict[object, pl.DataType] = {str: pl.String(), int: pl.Int64(), tuple[str, ...]: pl.List(pl.String)}
_ROWS_PRINTED = 10
ROW_FIELDS = ("prediction", "output", "base", "value", "undecided", "reasons")


@dataclass(frozen=True)
class ExplainedRows:
    contributions: Contributions
    predictions: np.ndarray
    undecided: list[bool]
    reasons: list[list[str]]
    carried: dict[str, pl.Series]


@dataclass(frozen=True, repr=False)
class Explanation:
    """Prints as text. A frame has no rows where there is nothing to show."""

    schema: Schema
    target: Target
    insights: Insights
    is_measured_anew: bool  # whether the importances are from the given rows, and not from cross-validation
    explained: ExplainedRows | None

    @property
    def scale(self) -> str | None:
        """Of the contributions: probability, log_odds or target."""
        return self.explained.contributions.scale if self.explained else None

    @property
    def contributions(self) -> pl.DataFrame:
        """A column for each feature. A row's sum, plus its `base` in `predictions`, is its `value` there."""
        columns = input_columns(self.schema)
        parts = self.explained.contributions.parts if self.explained else np.empty((0, len(columns)))
        by_name = dict(zip((column.name for column in columns), np.ascontiguousarray(parts.T), strict=True))
        return pl.DataFrame({column.name: by_name[column.name] for column in self.schema.columns})

    @property
    def predictions(self) -> pl.DataFrame:
        """For each row: prediction, output (the class or target that is explained), base, value, undecided, reasons."""
        known = {"base": pl.Float64(), "value": pl.Float64(), "undecided": pl.Boolean(), "reasons": pl.List(pl.String)}
        carried = self.explained.carried if self.explained else {}
        return pl.DataFrame({**carried, **self._by_row()}, schema_overrides=known)

    @property
    def importances(self) -> pl.DataFrame:
        return _frame(insights.Importance, self.insights.importances.columns if self.insights.importances else ())

    @property
    def dependence(self) -> pl.DataFrame:
        """The mean prediction at each value of a column. `position` is the value as a number, if it is one."""
        rows = [
            (curve.column, label, curve.positions[point] if curve.positions else None, output, line[point])
            for curve in self.insights.dependence
            for output, line in zip(curve.outputs, curve.responses, strict=True)
            for point, label in enumerate(curve.labels)
        ]
        schema = {"column": str, "value": str, "position": float, "output": str, "response": float}
        return pl.DataFrame(rows, schema, orient="row")

    @property
    def coefficients(self) -> pl.DataFrame:
        return _frame(insights.Coefficient, self.insights.coefficients.terms if self.insights.coefficients else ())

    @property
    def rules(self) -> pl.DataFrame:
        return _frame(insights.TreeRule, self.insights.rules.leaves if self.insights.rules else ())

    @property
    def learning_curve(self) -> pl.DataFrame:
        curve, schema = plain(self.insights.learning_curve), {"rows": int, "training": float, "validation": float}
        return pl.DataFrame({name: curve[name] if curve else [] for name in schema}, schema)

    @property
    def segments(self) -> pl.DataFrame:
        return _frame(insights.Segment, self.insights.segments)

    @property
    def diagnoses(self) -> tuple[Diagnosis, ...]:
        return self.insights.diagnoses

    def summary(self, rows: int | None = None) -> dict[str, Json]:
        """Everything as plain values, with the first `rows` rows or all: what `foldwise explain --json` prints."""
        found = self.explained.contributions if self.explained else None
        by_row, names = self._by_row(rows), [column.name for column in input_columns(self.schema)]
        by_row["contributions"] = (
            [dict(zip(names, row, strict=True)) for row in found.parts[:rows].tolist()] if found else []
        )
        return self.insights.summary() | {
            "importances_from": "data" if self.is_measured_anew else "cross-validation",
            "scale": self.scale,
            "sampled_share": found.sampled_share if found else None,
            "rows": [dict(zip(by_row, row, strict=True)) for row in zip(*by_row.values(), strict=True)],
        }

    def columns_to_write(self) -> dict[str, pl.Series]:
        """What `foldwise explain --out` holds: `predictions` with a column for each reason, then the contributions."""
        known = {column.name: column for column in self.predictions}
        words, most = known.pop("reasons").list, max(map(len, self._by_row()["reasons"]), default=0)
        reasons = {f"reason_{rank + 1}": words.get(rank, null_on_oob=True) for rank in range(most)}
        return known | reasons | {f"contribution_{column.name}": column for column in self.contributions}

    def text(self, rows: int | None = _ROWS_PRINTED) -> str:
        return as_text(self.summary(rows), len(self.explained.reasons) if self.explained else 0)

    def __repr__(self) -> str:
        return self.text()

    def _by_row(self, rows: int | None = None) -> dict[str, list[Json]]:
        if not (explained := self.explained):
            return {name: [] for name in ROW_FIELDS}
        found, outputs = explained.contributions, self.target.classes.tolist() or [self.target.name]
        numbers = found.bases[:rows].tolist(), found.totals[:rows].tolist()
        labels = explained.predictions[:rows].tolist(), [outputs[code] for code in found.outputs[:rows]]
        values = *labels, *numbers, explained.undecided[:rows], explained.reasons[:rows]
        return dict(zip(ROW_FIELDS, values, strict=True))


def _frame(kind: type, records: tuple[object, ...]) -> pl.DataFrame:
    schema = {field.name: _TYPES.get(field.type, pl.Float64()) for field in fields(kind)}
    return pl.DataFrame(plain(records), schema)
