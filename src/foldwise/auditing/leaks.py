"""Target leakage: columns that hold the answer.

Only an exact relation is dropped, since a strong one may be the signal that is sought. A column that carries nearly all
the signal may be a leak that the values cannot prove, so it is named as dominant.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from foldwise.auditing.statistics import anova_r2, codes, correlation, keys, ranks, sample_positions, standardised
from foldwise.models.finding import Finding, dropping, keeping, listed
from foldwise.objectives.tasks import has_classes
from foldwise.table.fields import Field
from foldwise.table.target import Target

_MIN_SURPRISAL = 10  # nats by which a match must beat chance, besides the log of the number of columns tried
_ROUNDED_COPY = 1 - 1e-7  # correlation
_COVERED_SHARE = 0.9  # of its class, by the rows in which a column is filled
_MAX_TERMS, _MAX_SUMS = 30, 3
_SUM_TOLERANCE, _SUM_SHARE = 1e-3, 0.999  # in deviations of the target, to allow for rounding; of the rows
DOMINANT_R2, DOMINANT_GAIN = 0.95, 0.85
_BINS, _MAX_NAMED = 50, 3


def find_leaks(
    fields: Sequence[Field], training: np.ndarray, y: np.ndarray, target: Target, keep: Collection[str]
) -> list[Finding]:
    """`y` is that of the `training` rows, and no other row is read."""
    # A rule first sees a sample, with 0 comparisons, and then only has to say whether the column could be a leak.
    sample = sample_positions(len(training))
    sampled = [field.take(training[sample]) for field in fields]
    found: list[tuple[tuple[str, ...], str]] = []
    for field, few in zip(fields, sampled, strict=True):
        for rule in (_copy, _presence):
            if rule(few, y[sample], target, 0) and (why := rule(field.take(training), y, target, len(fields))):
                found.append(((field.name,), why))
                break
    if target.is_regression:
        copies = {columns[0] for columns, _ in found}
        numbers = [field for field in fields if field.kind == "number" and field.name not in copies]
        found += _sums(numbers, training, y)
    leaving = {name for columns, _ in found for name in columns if name not in keep}
    findings = []
    for columns, why in found:
        going = [name for name in columns if name in leaving]
        if len(leaving) == len(fields):
            findings.append(Finding("leak", columns, "kept", f"{why} It stays, because no feature would remain."))
        elif going:
            findings.append(Finding("leak", tuple(going), "dropped", why, keeping(*going)))
        else:
            findings.append(Finding("leak", columns, "kept", f"{why} It stays, as asked.", dropping(*columns)))
    return findings


def beats_chance(classes: np.ndarray, comparisons: int) -> bool:
    """Whether an exact match of these rows' classes is significant after Bonferroni. 0 `comparisons` skip the test."""
    counts = np.unique(classes, return_counts=True)[1]
    return not comparisons or -(counts * np.log(counts / len(classes))).sum() > _MIN_SURPRISAL + np.log(comparisons)


def _copy(field: Field, y: np.ndarray, target: Target, comparisons: int) -> str | None:
    values = keys(field)
    filled = ~np.isnan(values)
    if 2 * np.count_nonzero(filled) < len(values):
        return None
    values, y = values[filled], y[filled]
    order = np.argsort(values)
    new_value, change = values[order][1:] != values[order][:-1], np.sign(np.diff(y[order]))
    is_paired = np.array_equal(new_value, change != 0) and new_value.sum() + 1 == len(np.unique(y))
    # Any two columns without repeats pair off, so then the order has to agree as well.
    is_relabelled = is_paired and 2 * (new_value.sum() + 1) <= len(values)
    is_rescaled = field.kind == "number" and target.is_regression
    is_rescaled = is_rescaled and (
        (is_paired and abs(change.sum()) == new_value.sum()) or abs(correlation(values, y)) >= _ROUNDED_COPY
    )
    if (is_relabelled or is_rescaled) and beats_chance(y, comparisons):
        return f"{field.name!r} is the target under other labels or units, in {len(values):,} training rows."
    return None


def _presence(field: Field, y: np.ndarray, target: Target, comparisons: int) -> str | None:
    missing = field.missing
    if target.is_regression or not missing.any():
        return None
    if missing.all():
        return None if comparisons else "A sample with no filled cell rules nothing out."
    # Among many classes, blanks that mark one are how such records are often kept, and leave the rest to be told apart.
    for state, marked in [("filled", ~missing), *([("blank", missing)] if target.is_binary else [])]:
        code = y[marked][0]
        is_class = y == code
        is_covered = not comparisons or np.count_nonzero(marked) >= _COVERED_SHARE * np.count_nonzero(is_class)
        if is_class[marked].all() and is_covered and beats_chance(is_class, comparisons):
            return (
                f"{field.name!r} is {state} in {np.count_nonzero(marked):,} of the {np.count_nonzero(is_class):,} "
                f"training rows of class {target.classes[code].item()!r} and in no other, which gives the target away."
            )
    return None


def _sums(fields: list[Field], training: np.ndarray, y: np.ndarray) -> Iterator[tuple[tuple[str, ...], str]]:
    """Columns that add up to the target, some perhaps negated. A blank counts as 0."""
    sample, scale = sample_positions(len(training), 500), np.abs(y).max() or 1.0

    def amounts(field: Field, rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.clip(np.nan_to_num(field.values[rows] / scale), -1e100, 1e100)

    for _ in range(_MAX_SUMS):
        if len(fields) < 2:
            return
        block = np.array([amounts(field, training[sample]) for field in fields])
        signs = _signs(block, y[sample] / scale)
        terms = [(sign, field) for sign, field in zip(signs, fields, strict=True) if sign]
        rest = y / scale - sum(sign * amounts(field, training) for sign, field in terms)
        if len(terms) < 2 or np.mean(np.abs(rest) <= _SUM_TOLERANCE * (y / scale).std()) < _SUM_SHARE:
            return
        columns = tuple(field.name for _, field in terms)
        how = "add up to the target" if min(signs) >= 0 else "give the target by adding and subtracting"
        yield columns, f"{listed(columns)} {how} exactly, in {len(training):,} training rows."
        fields = [field for sign, field in zip(signs, fields, strict=True) if not sign]


def _signs(block: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each column's coefficient in an exact fit by few columns (orthogonal least squares), if all are 1 or -1."""
    signs, chosen = np.zeros(len(block)), []
    columns, rest = np.array([standardised(column) for column in block]), standardised(y)
    for _ in range(min(_MAX_TERMS, len(block), len(y) // 3)):
        lengths = np.einsum("ij,ij->i", columns, columns)
        gains = np.where(lengths > 1e-10, np.square(np.einsum("ij,j->i", columns, rest)) / (lengths + 1e-300), 0)
        if not gains.any():
            break
        chosen.append(best := int(gains.argmax()))
        direction = columns[best] / np.sqrt(lengths[best])
        rest -= direction * (direction * rest).sum()
        columns -= np.einsum("ij,j->i", columns, direction)[:, None] * direction
        if np.square(rest).sum() <= _SUM_TOLERANCE**2:
            weights = np.linalg.lstsq(block[chosen].T, y)[0]
            signs[chosen] = np.round(weights) if (np.abs(weights) < 1.5).all() else 0
            break
    return signs


def find_dominant(fields: Sequence[Field], y: np.ndarray, gains: Mapping[str, float]) -> Iterator[Finding]:
    """From a sample of training rows, and each column's share of a quick model's gain."""
    if len(fields) < 2:
        return
    named = 0
    for field in sorted(fields, key=lambda field: -gains.get(field.name, 0)):
        why = _why_dominant(field, y, len(fields)) if field.kind in ("number", "boolean", "category") else None
        if why is None and len(fields) > 2 and gains.get(field.name, 0) >= DOMINANT_GAIN:
            why = f"carries {gains[field.name]:.0%} of a quick model's gain"
        if why:
            message = f"{field.name!r} {why}. Check that it is known at the moment of predicting."
            yield Finding("dominant", (field.name,), "kept", message, dropping(field.name))
            if (named := named + 1) == _MAX_NAMED:
                return


def _why_dominant(field: Field, y: np.ndarray, comparisons: int) -> str | None:
    if not has_classes(y):
        share = 0.0
        if field.kind == "category":
            groups = codes(field) + 1
        else:
            share = correlation(field.values, y) ** 2
            groups = np.where(field.missing, 0, 1 + ranks(field.values) * min(_BINS, len(y) // 5) // len(y))
        share = max(share, anova_r2(groups.astype(np.int64), y))
        return f"alone explains {share:.1%} of the target's variance" if share >= DOMINANT_R2 and len(y) > 9 else None
    filled = ~field.missing
    if 2 * np.count_nonzero(filled) < len(y):
        return None
    values, classes = (field.values.codes if field.kind == "category" else field.values)[filled], y[filled]
    order = np.argsort(values)
    tied, changes = values[order][1:] == values[order][:-1], np.diff(classes[order]) != 0
    if (tied & changes).any():
        return None
    if field.kind == "category":
        is_sure = 2 * tied.sum() > len(values) and beats_chance(classes[order][1:][tied], comparisons)
        return "alone determines the class" if is_sure else None
    is_sure = changes.sum() + 1 == len(np.unique(classes)) and beats_chance(classes, comparisons)
    return "alone separates the classes by thresholds" if is_sure else None
