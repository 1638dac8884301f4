"""Histogram gradient boosting, under scikit-learn's names."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin

from foldwise.annotations import MatrixLike
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import SHARE
from foldwise.estimators.boosting_base import CONSTRAINTS, BaseBoosting, BoostingRows
from foldwise.models.trees.boosted import BoostingLoss
from foldwise.sklearn_private import StrOptions


class HistGradientBoostingClassifier(ClassifierMixin, BaseBoosting):
    """Histogram-based gradient boosting for classes, as in LightGBM.

    The parameters up to `class_weight` are scikit-learn's.

    Args:
        loss: Only "log_loss".
        learning_rate: The factor on each leaf's Newton step, above 0.
        max_iter: The most boosting rounds. A round adds one tree, or one for each of three or more classes.
        max_leaf_nodes: The most leaves in a tree, from 2, or None for no limit.
        max_depth: The most splits between a tree's root and a leaf, or None for no limit.
        min_samples_leaf: The fewest rows in a leaf, whatever their weights.
        l2_regularization: What is added to each leaf's sum of hessians, from 0.
        max_features: The share of the columns that is drawn for each node, a float up to 1.0.
        max_bins: The most bins for a column's values, from 2 to 255. Missing values get one more.
        categorical_features: The columns of categories: names, indices or a boolean mask; "from_dtype" for those that
            a data frame types so; or None.
        monotonic_cst: 1 where the prediction may only rise with a column, -1 where it may only fall, and 0 where it is
            free: one for each column, or a dict by name. For two classes only.
        interaction_cst: Sets of column indices, such that a branch splits on columns of one set only; the columns in
            none form a further set. Or "pairwise", "no_interactions" or None.
        warm_start: Whether `fit` adds rounds to those of the last fit.
        early_stopping: Whether to stop when the score stalls. "auto" does above 10,000 rows, or with `X_val`.
        scoring: What early stopping follows: "loss", a scorer or its name, or None for `score`.
        validation_fraction: The share (a float) or number (an int) of rows held out for early stopping. None stops on
            the training rows.
        n_iter_no_change: Early stopping ends the fit after this many rounds with no gain.
        tol: The least change in the score that counts as a gain. It shrinks with a loss that stays under 0.01.
        verbose: 1 prints the model's size, and 2 also each round.
        random_state: The seed of every draw: an int, a `RandomState` or None.
        class_weight: A weight for each label in a dict, "balanced" for equal totals, or None.
        l1_regularization: How far each leaf's sum of gradients is shrunk towards 0.
        min_gain: The gain that a split must exceed.
        min_hessian: The sum of hessians that each child must hold, in units of the mean weight.
        subsample: The share of the rows that is drawn for each round.
        random_thresholds: Whether to try just one random threshold of each column, as extra trees do.
        start_score: The raw score before the first tree, or one for each of three or more classes. None is the best
            constant.
        n_jobs: Threads, by default every allowed core. The model does not depend on it.
        device: "cpu", or "cuda" to fit and predict on a GPU. It may be changed after fitting.

    Attributes:
        classes_: The labels, sorted.
        do_early_stopping_: Whether early stopping was on.
        n_iter_: The rounds that were run.
        n_trees_per_iteration_: The trees in each round.
        train_score_: The training score before the first round and after each; empty without early stopping.
        validation_score_: The same on the validation rows; empty without them.
        feature_importances_: Each column's share of the gain of all splits.
        is_categorical_: A mask of the category columns, or None if there are none.
        n_features_in_: The number of columns.
        feature_names_in_: Their names, if X had names that are all strings.

    Examples:
        >>> from foldwise import HistGradientBoostingClassifier
        >>> X, y = [[1.0], [2.0], [3.0], [4.0]], ["low", "low", "high", "high"]
        >>> model = HistGradientBoostingClassifier(min_samples_leaf=1).fit(X, y)
        >>> model.predict([[0.0], [9.0]]).tolist()
        ['low', 'high']
    """

    _parameter_constraints: ClassVar = {
        **CONSTRAINTS,
        "loss": [StrOptions({"log_loss"})],
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: ArrayLike | None = "from_dtype",
        monotonic_cst: ArrayLike | dict[str, int] | None = None,
        interaction_cst: Sequence[Collection[int]] | str | None = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: str | Callable[..., float] | None = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        class_weight: dict[object, float] | str | None = None,
        l1_regularization: float = 0.0,
        min_gain: float = 0.0,
        min_hessian: float = 1e-3,
        subsample: float = 1.0,
        random_thresholds: bool = False,
        start_score: ArrayLike | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _rows(
        self, features: np.ndarray, y: MatrixLike, sample_weight: ArrayLike | None, *, learn: bool
    ) -> BoostingRows:
        labels = targets.read_target(self, y, features)
        if learn:
            self.classes_, codes = targets.encode_labels(labels)
        else:
            codes = targets.known_labels(self.classes_, labels)
        weight = targets.read_weights(sample_weight, features)
        return BoostingRows(
            features, codes, targets.with_class_weights(weight, self.class_weight, self.classes_, codes)
        ).with_weight()

    def _loss(self, _: np.ndarray) -> BoostingLoss:
        return BoostingLoss(self.loss, max(2, len(self.classes_)))

    def _decision(self, raw: np.ndarray) -> np.ndarray:
        return raw[:, 0] if raw.shape[1] == 1 else raw

    def _probabilities(self, raw: np.ndarray) -> np.ndarray:
        return self._link.inverse(raw) if len(self.classes_) > 1 else np.ones((len(raw), 1))

    def _labels(self, raw: np.ndarray) -> np.ndarray:
        return self.classes_.take(raw[:, 0] > 0 if raw.shape[1] == 1 else raw.argmax(axis=1), mode="clip")

    def decision_function(self, X: MatrixLike) -> np.ndarray:
        """The raw scores of the rows of `X`: (rows,) log odds for two classes, or else (rows, classes)."""
        return self._decision(self._raw_for(X))

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """The (rows, classes) probabilities of the rows of `X`, in the order of `classes_`."""
        return self._probabilities(self._raw_for(X))

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The likeliest label of each row of `X`."""
        return self._labels(self._raw_for(X))

    def staged_decision_function(self, X: MatrixLike) -> Iterator[np.ndarray]:
        """What `decision_function` gives for `X` after each round."""
        return map(self._decision, self._staged_raw(X))

    def staged_predict_proba(self, X: MatrixLike) -> Iterator[np.ndarray]:
        """What `predict_proba` gives for `X` after each round."""
        return map(self._probabilities, self._staged_raw(X))

    def staged_predict(self, X: MatrixLike) -> Iterator[np.ndarray]:
        """What `predict` gives for `X` after each round."""
        return map(self._labels, self._staged_raw(X))


class HistGradientBoostingRegressor(RegressorMixin, BaseBoosting):
    """Histogram-based gradient boosting for numbers, as in LightGBM.

    The parameters up to `random_state` are scikit-learn's.

    Args:
        loss: "squared_error", "absolute_error", "quantile", "poisson" (y from 0) or "gamma" (y above 0).
        quantile: The quantile to predict with the loss "quantile", between 0 and 1. Other losses ignore it.
        learning_rate: The factor on each leaf's Newton step, above 0.
        max_iter: The most boosting rounds. A round adds one tree.
        max_leaf_nodes: The most leaves in a tree, from 2, or None for no limit.
        max_depth: The most splits between a tree's root and a leaf, or None for no limit.
        min_samples_leaf: The fewest rows in a leaf, whatever their weights.
        l2_regularization: What is added to each leaf's sum of hessians, from 0.
        max_features: The share of the columns that is drawn for each node, a float up to 1.0.
        max_bins: The most bins for a column's values, from 2 to 255. Missing values get one more.
        categorical_features: The columns of categories: names, indices or a boolean mask; "from_dtype" for those that
            a data frame types so; or None.
        monotonic_cst: 1 where the prediction may only rise with a column, -1 where it may only fall, and 0 where it is
            free: one for each column, or a dict by name.
        interaction_cst: Sets of column indices, such that a branch splits on columns of one set only; the columns in
            none form a further set. Or "pairwise", "no_interactions" or None.
        warm_start: Whether `fit` adds rounds to those of the last fit.
        early_stopping: Whether to stop when the score stalls. "auto" does above 10,000 rows, or with `X_val`.
        scoring: What early stopping follows: "loss", a scorer or its name, or None for `score`.
        validation_fraction: The share (a float) or number (an int) of rows held out for early stopping. None stops on
            the training rows.
        n_iter_no_change: Early stopping ends the fit after this many rounds with no gain.
        tol: The least change in the score that counts as a gain. It shrinks with a loss that stays under 0.01.
        verbose: 1 prints the model's size, and 2 also each round.
        random_state: The seed of every draw: an int, a `RandomState` or None.
        l1_regularization: How far each leaf's sum of gradients is shrunk towards 0.
        min_gain: The gain that a split must exceed.
        min_hessian: The sum of hessians that each child must hold, in units of the mean weight.
        subsample: The share of the rows that is drawn for each round.
        random_thresholds: Whether to try just one random threshold of each column, as extra trees do.
        start_score: The raw score before the first tree, or None for the best constant.
        n_jobs: Threads, by default every allowed core. The model does not depend on it.
        device: "cpu", or "cuda" to fit and predict on a GPU. It may be changed after fitting.

    Attributes:
        do_early_stopping_: Whether early stopping was on.
        n_iter_: The rounds that were run.
        n_trees_per_iteration_: The trees in each round.
        train_score_: The training score before the first round and after each; empty without early stopping.
        validation_score_: The same on the validation rows; empty without them.
        feature_importances_: Each column's share of the gain of all splits.
        is_categorical_: A mask of the category columns, or None if there are none.
        n_features_in_: The number of columns.
        feature_names_in_: Their names, if X had names that are all strings.

    Examples:
        >>> from foldwise import HistGradientBoostingRegressor
        >>> X, y = [[1.0], [2.0], [3.0], [4.0]], [10.0, 10.0, 20.0, 20.0]
        >>> model = HistGradientBoostingRegressor(min_samples_leaf=1).fit(X, y)
        >>> model.predict([[0.0], [9.0]]).round(1).tolist()
        [10.0, 20.0]
    """

    _parameter_constraints: ClassVar = {
        **CONSTRAINTS,
        "loss": [StrOptions({"squared_error", "absolute_error", "quantile", "poisson", "gamma"})],
        "quantile": [SHARE, None],
    }

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: ArrayLike | None = "from_dtype",
        monotonic_cst: ArrayLike | dict[str, int] | None = None,
        interaction_cst: Sequence[Collection[int]] | str | None = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: str | Callable[..., float] | None = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        l1_regularization: float = 0.0,
        min_gain: float = 0.0,
        min_hessian: float = 1e-3,
        subsample: float = 1.0,
        random_thresholds: bool = False,
        start_score: ArrayLike | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _rows(
        self, features: np.ndarray, y: MatrixLike, sample_weight: ArrayLike | None, *, learn: bool
    ) -> BoostingRows:
        target = targets.read_target(self, y, features, numeric=True)
        return BoostingRows(features, target, targets.read_weights(sample_weight, features)).with_weight()

    def _loss(self, target: np.ndarray) -> BoostingLoss:
        if self.loss == "gamma" and target.min() <= 0:
            raise InputError("loss='gamma' requires strictly positive y.")
        if self.loss == "poisson" and not (target.min() >= 0 and target.any()):
            raise InputError("loss='poisson' requires non-negative y and sum(y) > 0.")
        if self.loss != "quantile":
            return BoostingLoss(self.loss)
        if self.quantile is None or not 0 < self.quantile < 1:
            raise InputError("loss='quantile' requires a quantile between 0 and 1.")
        return BoostingLoss(self.loss, quantile=float(self.quantile))

    def predict(self, X: MatrixLike) -> np.ndarray:
        """The prediction for each row of `X`."""
        raw = self._raw_for(X)
        return self._link.inverse(raw)

    def staged_predict(self, X: MatrixLike) -> Iterator[np.ndarray]:
        """What `predict` gives for `X` after each round."""
        return (self._link.inverse(raw) for raw in self._staged_raw(X))
