"""SciPy has this too, but `foldwise predict` does not import SciPy."""

import numpy as np


def softmax(scores: np.ndarray) -> np.ndarray:
    """Of each row."""
    odds = scores - scores.max(axis=1, keepdims=True)
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=1, keepdims=True)
    return odds
