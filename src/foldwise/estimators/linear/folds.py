"""An estimator's `cv`, as folds."""

from numbers import Integral
from typing import Any

import numpy as np

from foldwise.engines.linear.validation import Fold
from foldwise.errors import InputError


def read_folds(cv: Any, problem: Any, y: np.ndarray, groups: Any, *, stratified: bool) -> list[Fold]:
    """Folds among the rows that have weight, numbered as they are once the others are dropped."""
    rows, weight = len(y), problem.weight
    has_weight = None if weight is None or weight.all() else weight > 0
    count = 5 if cv is None else cv
    if isinstance(count, Integral) and not stratified and has_weight is None and 2 <= int(count) <= rows:
        # These are KFold's folds. Listing their training rows would take longer than a tall table's whole path.
        size, longer = divmod(rows, int(count))
        edges = [fold * size + min(fold, longer) for fold in range(int(count) + 1)]
        return [Fold(None, range(edges[fold], edges[fold + 1])) for fold in range(int(count))]

    from sklearn.model_selection import check_cv

    numbers = np.arange(rows) if has_weight is None else np.where(has_weight, has_weight.cumsum() - 1, -1)
    splits = check_cv(cv, y, classifier=stratified).split(problem.design.matrix, y, groups)
    sides = [[side[side >= 0] for side in (numbers[training], numbers[held_out])] for training, held_out in splits]
    if not sides or not all(len(training) and len(held_out) for training, held_out in sides):
        raise InputError("cv must give folds that each have weighted rows to train on and to hold out.")
    kept = numbers.max() + 1

    def covers(*parts: np.ndarray) -> bool:
        return sum(map(len, parts)) == kept and bool(np.bincount(np.concatenate(parts), minlength=kept).all())

    is_partition = covers(*(held_out for _, held_out in sides)) and all(covers(*pair) for pair in sides)
    return [Fold(None if is_partition else training, held_out) for training, held_out in sides]
