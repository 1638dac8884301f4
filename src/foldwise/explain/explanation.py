"""What `Model.explain` returns, and its summary as plain text."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import groupby

import numpy as np
import polars as pl

from foldwise.explain.columns import input_columns
from foldwise.explain.contributions import Contributions
from foldwise.explain.words import roughly
from foldwise.fitted import insights
from foldwise.fitted.insights import Diagnosis, Insights, plain
from foldwise.store.records import Json
from foldwise.table.schema import Schema
from foldwise.table.target import Target

_TYPES: dict[object, pl.DataType] = {str: pl.String(), int: pl.Int64(), tuple[str, ...]: pl.List(pl.String)}
_ROWS_PRINTED = 10
ROW_FIELDS = ("prediction", "output", "base", "value", "undecided", "reasons")
_WIDTH, _BAR = 116, 20
_LINES, _OUTPUTS = 15, 3

Summary = Mapping[str, Json]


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
    def keywords(self) -> pl.DataFrame:
        """The words of texts that move the prediction, each by its `effect`."""
        return _frame(insights.Keyword, self.insights.keywords.words if self.insights.keywords else ())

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
        parts = found.parts[:rows].tolist() if found else []
        by_row["contributions"] = [dict(zip(names, row, strict=True)) for row in parts]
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
        return _as_text(self.summary(rows), len(self.explained.reasons) if self.explained else 0)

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


def _as_text(summary: Summary, rows: int) -> str:
    """`rows` were explained, of which the summary may hold only the first."""
    parts = [part(summary) for part in (_importances, _keywords, _dependence, _coefficients, _rules, _diagnoses)]
    sections = [
        "\n".join(_printable(line).rstrip() for line in lines) for lines in (*parts, _row_reasons(summary, rows))
    ]
    return "\n\n".join(filter(None, sections)) or "This model holds no insights. Give rows to explain."


def _printable(line: str) -> str:
    """Names from the user's table must not steer a terminal."""
    return "".join(one if one.isprintable() else repr(one)[1:-1] for one in line)


def _wrapped(text: str, indent: int = 2) -> list[str]:
    lines = textwrap.wrap(_printable(text), _WIDTH - indent, break_long_words=False, break_on_hyphens=False)
    return [" " * indent + line for line in lines]


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The first and the last cells are text, and the rest are numbers."""
    rows = [[*map(_printable, row)] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for first, *numbers, last in rows:
        yield "  " + "  ".join([first.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), last])


def _importances(summary: Summary) -> Iterator[str]:
    if not (found := summary["importances"]):
        return
    whose = "of the given rows" if summary["importances_from"] == "data" else "held-out rows"
    yield f"Importance: the rise in {found['metric']} when a column is shuffled, on {found['rows']:,} {whose}"
    shown = found["columns"][:_LINES]
    unit = max((one["mean"] for one in shown), default=0)

    def row(one: Summary) -> tuple[str, ...]:
        bar = "#" * round(_BAR * one["mean"] / unit) if unit > 0 else ""
        return one["column"], roughly(one["mean"]), "+/-", roughly(one["spread"]), bar

    yield from _table([row(one) for one in shown])
    yield "  Each is +/- one standard error. A mean within two of them of 0 may be luck."
    if more := len(found["columns"]) - len(shown):
        yield f"  {more:,} more columns matter less."
    if found["unmeasured"]:
        yield f"  {found['unmeasured']:,} more did not pass a screen, and were not measured."


def _keywords(summary: Summary) -> Iterator[str]:
    if not (found := summary["keywords"]) or not found["words"]:
        return
    yield "Words that move the prediction"
    yield from _wrapped(found["source"])
    for (column, output, raises), words in groupby(
        found["words"], lambda one: (one["column"], one["output"], one["effect"] > 0)
    ):
        yield f"  In {column}, these {'raise' if raises else 'lower'} {output!r}:"
        yield from _wrapped(", ".join(f"{one['word']} {one['effect']:+.3g}" for one in words), 4)


def _dependence(summary: Summary) -> Iterator[str]:
    if summary["dependence"]:
        yield "Partial dependence: the mean prediction when every row is given each value"
    for curve in summary["dependence"]:
        lines = sorted(zip(curve["outputs"], curve["responses"], strict=True), key=lambda one: -np.ptp(one[1]))
        points = [(f"  {output!r}", *map(roughly, line), "") for output, line in lines[:_OUTPUTS]]
        yield from _table([(curve["column"], *curve["labels"], ""), *points])


def _coefficients(summary: Summary) -> Iterator[str]:
    if not (found := summary["coefficients"]) or not found["terms"]:
        return
    yield "Coefficients"
    yield from _wrapped(f"{found['source']} {found['held_fixed']}")
    shown = found["terms"][:_LINES]
    headings = {"value": "value", "standardised": "per deviation", "odds_ratio": "odds ratio", "vif": "VIF"}
    keys = [key for key in headings if any(term[key] is not None for term in shown)]
    notes = list(dict.fromkeys(term["note"] for term in shown if term["note"]))
    has_many = len({term["output"] for term in found["terms"]}) > 1
    rows = [("", *(headings[key] for key in keys), "")]
    for term in shown:
        numbers = ("" if term[key] is None else f"{term[key]:.4g}" for key in keys)
        mark = f"[{notes.index(term['note']) + 1}]" if term["note"] else ""
        rows.append((f"{term['output']!r}: " * has_many + term["term"], *numbers, mark))
    yield from _table(rows)
    if more := len(found["terms"]) - len(shown) + found["omitted"]:
        yield f"  {more:,} more terms are smaller."
    for number, note in enumerate(notes, 1):
        yield from _wrapped(f"[{number}] {note}")


def _rules(summary: Summary) -> Iterator[str]:
    if not (found := summary["rules"]):
        return
    yield "Rules"
    yield from _wrapped(found["source"])
    for leaf in found["leaves"]:
        condition = f"If {' and '.join(leaf['conditions'])}" if leaf["conditions"] else "Always"
        yield f"  {condition}: {leaf['output']!r} at {roughly(leaf['value'])} ({leaf['share']:.0%} of rows)"


def _diagnoses(summary: Summary) -> Iterator[str]:
    if summary["diagnoses"]:
        yield "Diagnoses"
    for diagnosis in summary["diagnoses"]:
        yield from _wrapped(diagnosis["headline"])
        yield from _wrapped(diagnosis["evidence"], 4)
        for number, remedy in enumerate(diagnosis["remedies"], 1):
            yield from _wrapped(f"{number}. {remedy}", 4)


def _row_reasons(summary: Summary, count: int) -> Iterator[str]:
    if not summary["rows"]:
        return
    scale = {"target": "the target's units", "probability": "probability", "log_odds": "log odds"}[summary["scale"]]
    share = summary["sampled_share"]
    yield f"Reasons, in {scale} from a base ({f'sampled for {share:.0%} of the model' if share else 'exact'})"
    for number, row in enumerate(summary["rows"]):
        change = f"{roughly(row['value'])}, from a base of {roughly(row['base'])}"
        if summary["scale"] != "target":
            change = f"{row['prediction']!r}, with {row['output']!r} at {change}"
        yield f"  Row {number}: {change}"
        yield from (f"    {reason}" for reason in row["reasons"])
    if more := count - len(summary["rows"]):
        yield f"  {more:,} more rows were explained."
