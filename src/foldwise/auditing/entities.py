"""Codes that name a repeated entity, such as a customer with many rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from foldwise.auditing.statistics import SAMPLE_ROWS, anova_r2, are_years, codes, correlation, ranks, whole_numbers
from foldwise.table import names
from foldwise.table.fields import Field

MIN_ENTITIES, MAX_SHARE_OF_ONE = 50, 0.05
_CODE = r"\d|^[A-Z]{4,}$"
_POSTCODE = r"^([A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d|\d{5}-\d{4})$"
_MIN_DENSITY, _CODE_DIGITS = 0.8, 5
_DETERMINED_R2 = 0.8
_MAX_AUTOCORRELATION = 0.3  # along the sorted values: near 0 for codes, and high for quantities
_MAX_COVARIATES, _SAMPLED_VALUES, _MAX_SAMPLED_ROWS = 20, 300, 20_000


@dataclass(frozen=True)
class Entity:
    """A column whose values name things, and each row's thing."""

    field: Field
    groups: np.ndarray  # a row with no value is a group of its own
    effect_share: float | None = None  # for one that only the target revealed

    @classmethod
    def of(cls, field: Field) -> Self:
        found = codes(field).astype(np.int64)
        blank = np.flatnonzero(found < 0)
        found[blank] = found.max() + 1 + np.arange(len(blank))
        return cls(field, found)

    @property
    def evidence(self) -> str:
        sizes = np.bincount(self.groups[~self.field.missing])
        share = sizes[sizes > 1].sum() / len(self.groups)
        text = f"{self.field.name!r} has {np.count_nonzero(sizes):,} values, and {share:.0%} of rows share theirs"
        if self.effect_share:
            text += (
                f". They act as codes: jumps between neighbours hold {self.effect_share:.0%} of the target's variance"
            )
        return text

    def new_share(self, earlier: np.ndarray, later: np.ndarray) -> float:
        """The share of the `later` rows whose entity none of the `earlier` rows has."""
        is_known = np.bincount(self.groups[earlier], minlength=self.groups.max() + 1) > 0
        return float(np.mean(~is_known[self.groups[later]] & ~self.field.missing[later]))


def find_entities(fields: Sequence[Field]) -> list[Entity]:
    """Every such column: first those named like an entity, and among equals the one with the largest groups."""
    covariates = [field for field in fields if field.kind == "number"][: _MAX_COVARIATES + 1]
    found = [Entity.of(field) for field in fields if not names.is_place(field.name) and _is_entity(field, covariates)]
    return sorted(
        found, key=lambda entity: (not names.is_entity(entity.field.name), np.count_nonzero(np.bincount(entity.groups)))
    )


def _is_entity(field: Field, covariates: Sequence[Field]) -> bool:
    if field.kind == "category":
        found = field.values.codes
        if len(field.values.values) < MIN_ENTITIES or not _repeats(np.bincount(found + 1)[1:], len(found)):
            return False
        levels = pl.Series(field.values.values[:: 1 + len(field.values.values) // SAMPLE_ROWS].tolist())
        is_code, is_postcode = (levels.str.contains(form).sum() >= 0.9 * len(levels) for form in (_CODE, _POSTCODE))
        return names.is_entity(field.name) or (is_code and not is_postcode and not names.is_calendar(field.name))
    if (numbers := repeated_numbers(field)) is None:
        return False
    return names.is_entity(field.name) or (
        not names.is_amount(field.name) and _acts_as_code(field, *numbers, covariates)
    )


def repeated_numbers(field: Field) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct values and their counts, if they are whole numbers that repeat as an entity's code does."""
    if (values := whole_numbers(field)) is None or names.is_calendar(field.name) or np.ptp(values) + 1 < MIN_ENTITIES:
        return None
    distinct, sizes = np.unique(values, return_counts=True)
    return (distinct, sizes) if _repeats(sizes, len(field.values)) else None


def _repeats(sizes: np.ndarray, rows: int) -> bool:
    enough = np.count_nonzero(sizes) >= MIN_ENTITIES
    return bool(enough and sizes.max() <= MAX_SHARE_OF_ONE * rows and 2 * sizes[sizes > 1].sum() > rows)


def _acts_as_code(field: Field, distinct: np.ndarray, sizes: np.ndarray, covariates: Sequence[Field]) -> bool:
    """Whole numbers are codes if they were handed out like serial numbers, and their order means nothing."""
    is_dense = len(distinct) >= _MIN_DENSITY * np.ptp(distinct)
    is_long = (
        len(str(int(distinct[0]))) == len(str(int(distinct[-1]))) >= _CODE_DIGITS and (distinct % 5 != 0).mean() > 0.5
    )
    if (
        distinct[0] < 0
        or are_years(distinct)
        or not (is_dense or is_long)
        or _autocorrelation(sizes) > _MAX_AUTOCORRELATION
    ):
        return False
    rows = np.flatnonzero(field.values <= distinct[:_SAMPLED_VALUES][-1])
    rows = rows[:: 1 + len(rows) // _MAX_SAMPLED_ROWS]
    groups = np.unique(field.values[rows], return_inverse=True)[1]
    determines_another = False
    for other in (other for other in covariates if other is not field):
        scores = ranks(other.values[rows])
        if np.ptp(scores) and anova_r2(groups, scores) >= _DETERMINED_R2:
            determines_another |= (
                abs(_autocorrelation(np.bincount(groups, scores) / np.bincount(groups))) < _MAX_AUTOCORRELATION
            )
    is_in_runs = np.count_nonzero(np.diff(field.values)) < 1.1 * len(distinct)
    return determines_another or bool(is_in_runs and (is_long or distinct[0] <= 1 or distinct[0] % 100 <= 1))


def _autocorrelation(series: np.ndarray) -> float:
    return correlation(series[:-1].astype(np.float64), series[1:].astype(np.float64))
