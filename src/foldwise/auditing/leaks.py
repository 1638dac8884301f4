"""Columns that hold the answer. Only an exact relation counts, since a strong one may be the signal that is sought."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from foldwise.auditing.arrays import correlation, keys, spread, standardised
from foldwise.models.finding import Finding, dropping, keeping, listed
from foldwise.table.schema import Field
from foldwise.table.target import Target

_SURPRISE = 10  # nats by which a match must beat chance, besides the log of the number of columns tried
_ROUNDED_COPY = 1 - 1e-7  # correlation
_COVERED_SHARE = 0.9  # of its class, by the rows in which a column is filled
_MAX_TERMS, _MAX_SUMS = 30, 3
_SUM_TOLERANCE, _SUM_SHARE = 1e-3, 0.999  # in deviations of the target, to allow for rounding; of the rows


def find_leaks(
    fields: Sequence[Field], training: np.ndarray, y: np.ndarray, target: Target, keep: Collection[str]
) -> list[Finding]:
    """`y` is that of the `training` rows, and no other row is read."""
    # A rule first sees a sample, with 0 tries, and then only has to say whether the column could be a leak.
    sample = spread(len(training))
    sampled = [field.take(training[sample]) for field in fields]
    found: list[tuple[tuple[str, ...], str]] = []
    for field, few in zip(fields, sampled, strict=True):
        for rule in (_copy, _presence):
            if rule(few, y[sample], target, 0) and (why := rule(field.take(training), y, target, len(fields))):
                found.append(((field.name,), why))
                break
    if target.task == "regression":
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


def beats_chance(classes: np.ndarray, tries: int) -> bool:
    """Whether matching these rows' classes exactly is too unlikely to be luck. With 0 `tries`, it is not asked."""
    counts = np.unique(classes, return_counts=True)[1]
    return not tries or -(counts * np.log(counts / len(classes))).sum() > _SURPRISE + np.log(tries)


def _copy(field: Field, y: np.ndarray, target: Target, tries: int) -> str | None:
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
    is_rescaled = field.kind == "number" and target.task == "regression"
    is_rescaled = is_rescaled and (
        (is_paired and abs(change.sum()) == new_value.sum()) or abs(correlation(values, y)) >= _ROUNDED_COPY
    )
    if (is_relabelled or is_rescaled) and beats_chance(y, tries):
        return f"{field.name!r} is the target under other labels or units, in {len(values):,} training rows."
    return None


def _presence(field: Field, y: np.ndarray, target: Target, tries: int) -> str | None:
    missing = field.missing
    if target.task == "regression" or not missing.any():
        return None
    if missing.all():
        return None if tries else "A sample with no filled cell rules nothing out."
    # Among many classes, blanks that mark one are how such records are often kept, and leave the rest to be told apart.
    for state, marked in [("filled", ~missing), *([("blank", missing)] if target.task == "binary" else [])]:
        code = y[marked][0]
        is_class = y == code
        is_covered = not tries or np.count_nonzero(marked) >= _COVERED_SHARE * np.count_nonzero(is_class)
        if is_class[marked].all() and is_covered and beats_chance(is_class, tries):
            return (
                f"{field.name!r} is {state} in {np.count_nonzero(marked):,} of the {np.count_nonzero(is_class):,} "
                f"training rows of class {target.classes[code].item()!r} and in no other, which gives the target away."
            )
    return None


def _sums(fields: list[Field], training: np.ndarray, y: np.ndarray) -> Iterator[tuple[tuple[str, ...], str]]:
    """Columns that add up to the target, some perhaps negated. A blank counts as 0."""
    sample, scale = spread(len(training), 500), np.abs(y).max() or 1.0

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
