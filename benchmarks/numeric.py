"""Cases as distance and kernel models get them: standardised, with no gaps, and cut to a size."""

import numpy as np

from benchmarks.cases import Case


def standardised(case: Case, rows: int, test_rows: int) -> Case:
    """Missing values become the mean. Category codes stay numbers."""
    X = case.X[:rows]
    centre, spread = np.nanmean(X, axis=0), np.nanstd(X, axis=0)
    X, X_test = (
        np.nan_to_num((part - centre) / np.where(spread > 0, spread, 1)) for part in (X, case.X_test[:test_rows])
    )
    y, y_test = case.y[:rows], case.y_test[:test_rows]
    if not case.classes:
        y, y_test = ((part - y.mean()) / y.std() for part in (y, y_test))
    return Case(X, y, X_test, y_test, case.classes, [])
