"""Standard errors of unpenalised fits, intercept first. A coefficient that the data cannot fix has NaN."""

import numpy as np

from foldwise.engines.linear.basis import Basis
from foldwise.engines.linear.least_squares import Ordinary
from foldwise.engines.linear.logistic import LogisticFit


def _errors(basis: Basis, roots: np.ndarray, means: np.ndarray, centre_root: np.ndarray, first: int) -> np.ndarray:
    """Of the columns from `first`, and before them of the intercept, which is a centre less means · coefficients."""
    root = roots[first : first + len(means)]
    errors = np.linalg.norm(np.vstack([centre_root - means @ root, root]), axis=1)
    is_loose = np.isin(np.arange(first, first + len(means)), basis.entangled)
    errors[1:][is_loose] = np.nan
    if means[is_loose].any():
        errors[0] = np.nan
    return errors


def ordinary_errors(fit: Ordinary, rows: int, weight: float, centred: bool) -> tuple[np.ndarray, int] | None:
    """(outputs, 1 + columns) errors, and the residual degrees of freedom."""
    if fit.basis is None or fit.means is None or fit.residual_squares is None:
        return None
    if (freedom := rows - centred - len(fit.basis.kept)) < 1:
        return None
    roots = np.pad(fit.basis.covariance_root(), [(0, 0), (0, 1)])
    centre_root = np.append(np.zeros(len(fit.basis.kept)), centred / weight**0.5)
    errors = _errors(fit.basis, roots, fit.means, centre_root, 0)
    return np.multiply.outer(np.sqrt(fit.residual_squares / freedom), errors), freedom


def logistic_errors(fit: LogisticFit, centred: bool) -> np.ndarray | None:
    """(classes - 1, 1 + columns) errors of the log odds against the first class."""
    if fit.basis is None or fit.means is None:
        return None
    roots, width = fit.basis.covariance_root(), len(fit.means) + centred
    return np.array(
        [
            _errors(fit.basis, roots, fit.means, centred * roots[first + width - 1], first)
            for first in range(0, len(roots), width)
        ]
    )
