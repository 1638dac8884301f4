"""A small network for tables, which needs no scaling of its input or its target."""

from numbers import Integral, Real
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin

from foldwise.annotations import MatrixLike
from foldwise.engines.network.settings import COUNTS, LIMITS, NetworkSettings
from foldwise.engines.network.training import fit_many
from foldwise.estimators import targets
from foldwise.estimators.base import Estimator
from foldwise.estimators.finite import read_finite
from foldwise.sklearn_private import Interval, _fit_context


def _constraint(name: str) -> list[Interval | None]:
    interval = Interval(Integral if name in COUNTS else Real, *LIMITS[name], closed="both")
    return [interval, None] if getattr(NetworkSettings, name) is None else [interval]


class _NetworkEstimator(Estimator):
    _parameter_constraints: ClassVar = {name: _constraint(name) for name in LIMITS} | {
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        *,
        width: int | None = NetworkSettings.width,
        depth: int = NetworkSettings.depth,
        members: int | None = NetworkSettings.members,
        work: float = NetworkSettings.work,
        learning_rate: float = NetworkSettings.learning_rate,
        penalty: float = NetworkSettings.penalty,
        dropout: float = NetworkSettings.dropout,
        sharpness: float = NetworkSettings.sharpness,
        knots: int = NetworkSettings.knots,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _train(self, features: np.ndarray, y: np.ndarray, sample_weight: ArrayLike | None, classes: int) -> Self:
        # NumPy's narrow numbers would overflow in the plan's counts.
        values = {name: np.asarray(getattr(self, name)).item() for name in LIMITS}
        weight, seed = targets.read_weights(sample_weight, features), targets.draw_seed(self.random_state)
        (self.network_,) = fit_many(features, y, weight, classes, [NetworkSettings(**values)], seed, self._threads)
        return self

    def _predict(self, X: MatrixLike) -> np.ndarray:
        features = read_finite(self, X, reset=False)
        return self.network_.predict(features, self._threads)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")


class NetworkClassifier(ClassifierMixin, _NetworkEstimator):
    """The mean of a few small multilayer perceptrons, for classes.

    Each numeric column enters through learnt piecewise-linear curves, so X needs no scaling. Training uses Adam for a
    planned number of steps, and holds out no rows.

    Args:
        width: The units in each hidden layer, from 1 to 1,024. None is 64, or 128 from five classes.
        depth: The number of hidden layers, from 1 to 8.
        members: How many networks are averaged, from 1 to 64. They share `work`. None takes as many as it allows, up to
            three times its square root.
        work: A factor of the most arithmetic that a fit may use, from 0.001 to 1,000. It buys steps first, and then
            members.
        learning_rate: Adam's peak rate, from 0.0001 to 1. Each layer divides it by the square root of its inputs.
        penalty: A factor of the L2 penalties and the weight decay, from 0 to 1,000. They already follow the table's
            size and noise. Tune this first, by factors of 3.
        dropout: The share of hidden units dropped on a table of pure noise, from 0 to 0.9. A cleaner table gets less.
        sharpness: The activation is x * clip(0.5 + sharpness * x, 0, 1): hard swish at 1/6, and near ReLU at 4. From
            0.01 to 100.
        knots: The points on each column's piecewise-linear curves, from 2 to 256.
        random_state: An int or a RandomState makes the fit repeat, on any number of threads. None draws from NumPy's
            global generator.
        n_jobs: The number of threads. None and -1 use every available core, -2 all but one, and so on.

    Attributes:
        classes_: The sorted labels.
        network_: The fitted record: each member's embeddings, weights and biases.
        n_features_in_: The number of columns.
        feature_names_in_: The columns' names, if X was a data frame whose names are all strings.

    Examples:
        >>> from foldwise import NetworkClassifier
        >>> X = [[row] for row in range(100)]
        >>> y = ["low"] * 50 + ["high"] * 50
        >>> model = NetworkClassifier(work=0.05, random_state=0).fit(X, y)
        >>> model.predict([[10], [90]]).tolist()
        ['low', 'high']
    """

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the network on the log loss.

        Args:
            X: Finite numbers, as an array, data frame or sparse matrix. Categories must be 0/1 columns.
            y: One label for each row.
            sample_weight: How often each row is drawn, on any scale. Rows of weight 0 are ignored.
        """
        features = read_finite(self, X, reset=True)
        self.classes_, codes = targets.read_classes(self, y, features)
        return self._train(features, codes, sample_weight, len(self.classes_))

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """(rows, classes): the mean of the members' probabilities, in the order of `classes_`."""
        return self._predict(X)

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The likeliest class; among equals, the first in `classes_`."""
        winners = self._predict(X).argmax(axis=1)
        return self.classes_[winners]


class NetworkRegressor(RegressorMixin, _NetworkEstimator):
    """The mean of a few small multilayer perceptrons, for squared error.

    Each numeric column enters through learnt piecewise-linear curves, so X needs no scaling. Training uses Adam for a
    planned number of steps, and holds out no rows. Predictions stay within the range of the training targets.

    Args:
        width: The units in each hidden layer, from 1 to 1,024. None is 64, or 128 from five classes.
        depth: The number of hidden layers, from 1 to 8.
        members: How many networks are averaged, from 1 to 64. They share `work`. None takes as many as it allows, up to
            three times its square root.
        work: A factor of the most arithmetic that a fit may use, from 0.001 to 1,000. It buys steps first, and then
            members.
        learning_rate: Adam's peak rate, from 0.0001 to 1. Each layer divides it by the square root of its inputs.
        penalty: A factor of the L2 penalties and the weight decay, from 0 to 1,000. They already follow the table's
            size and noise. Tune this first, by factors of 3.
        dropout: The share of hidden units dropped on a table of pure noise, from 0 to 0.9. A cleaner table gets less.
        sharpness: The activation is x * clip(0.5 + sharpness * x, 0, 1): hard swish at 1/6, and near ReLU at 4. From
            0.01 to 100.
        knots: The points on each column's piecewise-linear curves, from 2 to 256.
        random_state: An int or a RandomState makes the fit repeat, on any number of threads. None draws from NumPy's
            global generator.
        n_jobs: The number of threads. None and -1 use every available core, -2 all but one, and so on.

    Attributes:
        network_: The fitted record: each member's embeddings, weights and biases.
        n_features_in_: The number of columns.
        feature_names_in_: The columns' names, if X was a data frame whose names are all strings.

    Examples:
        >>> from foldwise import NetworkRegressor
        >>> X = [[row / 10] for row in range(-50, 51)]
        >>> y = [row[0] ** 2 for row in X]
        >>> model = NetworkRegressor(work=0.05, random_state=0).fit(X, y)
        >>> model.score(X, y) > 0.99
        True
    """

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the network on the squared error.

        Args:
            X: Finite numbers, as an array, data frame or sparse matrix. Categories must be 0/1 columns.
            y: One number for each row, on any scale.
            sample_weight: How often each row is drawn, on any scale. Rows of weight 0 are ignored.
        """
        features = read_finite(self, X, reset=True)
        return self._train(features, targets.read_target(self, y, features, numeric=True), sample_weight, 0)

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The mean of the members' predictions, within the range of the training targets."""
        return self._predict(X)
