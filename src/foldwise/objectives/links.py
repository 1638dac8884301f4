"""Links, as in a generalised linear model: the inverse link turns a model's raw scores into its predictions.

Each is defined here once, on arrays and on the blocks of an export graph. SciPy has `expit` and `softmax` too, but
predicting does not import SciPy.
"""

from abc import ABC, abstractmethod
from typing import Literal, Protocol, Self

import numpy as np

# PostgreSQL raises an error where exp, or a later product, leaves the doubles. No probability moves by over 1e-130.
_MAX_EXPORTED_EXPONENT = 300.0


class _Reducer[B](Protocol):
    def reduce(self, block: B, to: Literal["sum", "largest"], /) -> B: ...


class Symbolic(Protocol):
    """What a link needs of `models.graph.Block`."""

    @property
    def graph(self) -> _Reducer[Self]: ...
    def __add__(self, other: float, /) -> Self: ...
    def __sub__(self, other: Self, /) -> Self: ...
    def __rsub__(self, other: float, /) -> Self: ...
    def __mul__(self, other: np.ndarray, /) -> Self: ...
    def __truediv__(self, other: Self, /) -> Self: ...
    def __rtruediv__(self, other: float, /) -> Self: ...
    def __lt__(self, other: float, /) -> Self: ...
    def of(self, operation: Literal["exp"], /) -> Self: ...
    def then(self, value: float, otherwise: Self, /) -> Self: ...
    def clipped(self, lowest: float, highest: float, /) -> Self: ...


class Link(ABC):
    name: str

    @abstractmethod
    def inverse(self, raw: np.ndarray) -> np.ndarray:
        """(rows, classes) probabilities or (rows,) values, from (rows, outputs) raw scores."""

    @abstractmethod
    def inverse_block[B: Symbolic](self, raw: B) -> B:
        """`inverse`, as steps of an export graph."""

    def log_inverse(self, raw: np.ndarray) -> np.ndarray:
        """The logarithm of `inverse`. For probabilities it stays finite where they round to 0."""
        return np.log(self.inverse(raw))


class IdentityLink(Link):
    name = "identity"

    def inverse(self, raw: np.ndarray) -> np.ndarray:
        return raw[:, 0]

    def inverse_block[B: Symbolic](self, raw: B) -> B:
        return raw


class LogLink(Link):
    name = "log"

    def inverse(self, raw: np.ndarray) -> np.ndarray:
        return np.exp(raw[:, 0])

    def inverse_block[B: Symbolic](self, raw: B) -> B:
        return raw.of("exp")


class LogitLink(Link):
    """Two classes from one raw score, the log odds of the second."""

    name = "logit"

    def inverse(self, raw: np.ndarray) -> np.ndarray:
        largest = 80.0 if raw.dtype == np.float32 else 700.0  # whose exponential is finite
        odds = np.exp(np.minimum(raw[:, 0], largest))
        proba = np.empty((len(raw), 2), odds.dtype)
        np.multiply(np.divide(1.0, odds + 1.0, out=proba[:, 0]), odds, out=proba[:, 1])
        return proba

    def inverse_block[B: Symbolic](self, raw: B) -> B:
        return expit_block(raw * np.array([-1.0, 1.0]))

    def log_inverse(self, raw: np.ndarray) -> np.ndarray:
        return -np.logaddexp(0, np.hstack([raw, -raw]))


class SoftmaxLink(Link):
    """A raw score for each class."""

    name = "softmax"

    def inverse(self, raw: np.ndarray) -> np.ndarray:
        odds = raw - raw.max(axis=1, keepdims=True)
        np.exp(odds, out=odds)
        odds /= odds.sum(axis=1, keepdims=True)
        return odds

    def inverse_block[B: Symbolic](self, raw: B) -> B:
        gaps = raw - raw.graph.reduce(raw, "largest")
        odds = (gaps < -_MAX_EXPORTED_EXPONENT).then(-_MAX_EXPORTED_EXPONENT, gaps).of("exp")
        return odds / raw.graph.reduce(odds, "sum")

    def log_inverse(self, raw: np.ndarray) -> np.ndarray:
        gaps = raw - raw.max(axis=1, keepdims=True)
        return gaps - np.log(np.exp(gaps).sum(axis=1, keepdims=True))


IDENTITY, LOG, LOGIT, SOFTMAX = IdentityLink(), LogLink(), LogitLink(), SoftmaxLink()
softmax = SOFTMAX.inverse


def class_link(n_outputs: int) -> Link:
    """The link of a classifier with this many raw scores for each row."""
    return LOGIT if n_outputs == 1 else SOFTMAX


def expit_block[B: Symbolic](raw: B) -> B:
    """The logistic function of each cell."""
    return 1 / ((0 - raw.clipped(-_MAX_EXPORTED_EXPONENT, _MAX_EXPORTED_EXPONENT)).of("exp") + 1)
