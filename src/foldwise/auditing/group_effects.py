"""Whole numbers that name an entity, although nothing but the target shows it.

Neighbouring values of a quantity go with much the same target. Those of a code each have a random effect, so a model
can score well by remembering each. The variance of those effects is estimated from successive differences of the
values' means, which a smooth trend hardly touches. This is the one rule that both reads labels and changes the split.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from foldwise.auditing.entities import Entity, repeated_numbers
from foldwise.auditing.statistics import anova_r2, ranks
from foldwise.objectives.tasks import has_classes
from foldwise.table import names
from foldwise.table.fields import Field

_UNEVENNESS = 0.25  # how far, as a share of their range, codes may lie from even steps
_MIN_EFFECT_SHARE = 0.05  # of the target's variance
_MIN_Z_SCORE = 4.5  # standard errors
_MAX_VALUES, _MAX_ROWS = 4_000, 60_000


def find_group_effect(
    fields: Sequence[Field], y: np.ndarray, training: np.ndarray, training_under: Callable[[Entity], np.ndarray]
) -> Entity | None:
    """The first such column. Its evidence is from `training` rows that would also train under a split by it."""
    for field in fields:
        if (distinct := _possible_codes(field)) is None:
            continue
        rows = training[field.values[training] <= distinct[:_MAX_VALUES][-1]]
        rows = rows[:: 1 + len(rows) // _MAX_ROWS]
        if _effect_share(field.values[rows], y[rows]):
            rows = np.intersect1d(rows, training_under(entity := Entity.of(field)), assume_unique=True)
            if share := _effect_share(field.values[rows], y[rows]):
                return replace(entity, effect_share=share)
    return None


def _possible_codes(field: Field) -> np.ndarray | None:
    """The distinct values, if they are whole, repeat, and are spread as a counter or a lottery would give them."""
    if (found := repeated_numbers(field)) is None or names.is_place(field.name) or names.is_amount(field.name):
        return None
    distinct = found[0]
    shares = (distinct - distinct[0]) / np.ptp(distinct)
    return distinct if np.abs(shares - np.linspace(0, 1, len(shares))).max() <= _UNEVENNESS else None


def _effect_share(values: np.ndarray, y: np.ndarray) -> float | None:
    """The share of the target's variance between neighbouring values, if it is clear and outweighs any trend."""
    if not len(values):
        return None
    scores = (y == np.bincount(y).argmax()).astype(np.float64) if has_classes(y) else ranks(y)
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if len(sizes) == len(np.unique(y)):  # perhaps the target relabelled, which is for the rule on leaks
        return None
    means = np.bincount(groups, scores) / sizes
    squares, repeated = np.bincount(groups, np.square(scores - means[groups])), sizes > 1
    sampling_variance = squares[repeated] / (sizes * (sizes - 1))[repeated]  # of each mean
    steps = (np.square(np.diff(means[repeated])) - sampling_variance[1:] - sampling_variance[:-1]) / 2
    if len(steps) < 2 or steps.mean() <= _MIN_Z_SCORE * steps.std() / np.sqrt(len(steps)):
        return None
    share = float(steps.mean() / scores.var())
    return min(share, 1.0) if share >= max(_MIN_EFFECT_SHARE, anova_r2(groups, scores) / 2) else None
