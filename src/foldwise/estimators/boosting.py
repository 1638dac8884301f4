"""Histogram gradient boosting, under scikit-learn's names."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, _fit_context
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from foldwise.engines.device import require_device
from foldwise.engines.trees.binning import BinnedTable, bin_table
from foldwise.engines.trees.boosting import BoostingResult, boost
from foldwise.engines.trees.losses import Loss
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import Estimator, Run
from foldwise.estimators.boosting_options import CONSTRAINTS, GROWTH, settings_of
from foldwise.estimators.features import TreeFeatures

_EARLY_STOPPING_FROM_ROWS = 10_001
_SCORED_TRAINING_ROWS = 10_000


class _Rows(NamedTuple):
    features: np.ndarray
    target: np.ndarray
    weight: np.ndarray | None

    def weighed(self) -> "_Rows":
        """Without the rows of no weight, which must not move a bin edge or fill a leaf."""
        if self.weight is None or self.weight.all():
            return self
        kept = self.weight > 0
        return _Rows(self.features[kept], self.target[kept], self.weight[kept])


def _device_trees() -> Any:
    require_device()
    from foldwise.engines.device import trees

    return trees


class _Boosting(TreeFeatures, Estimator):
    _result: BoostingResult
    _seed: int
    n_iter_: int

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the trees. Early stopping watches `X_val` and `y_val` if they are given, or else rows held out of X."""
        resumes = self.warm_start and self.__sklearn_is_fitted__()
        if resumes and self.max_iter < self.n_iter_:
            raise InputError(f"max_iter={self.max_iter} must be at least n_iter_={self.n_iter_} when warm_start=True.")
        prepared = self._prepare(X, y, sample_weight, (X_val, y_val, sample_weight_val), resumes)
        return self._boost(*prepared, resumes)

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, validation: tuple[Any, Any, Any], resumes: bool
    ) -> tuple[_Rows, BinnedTable, Loss]:
        make_table = _device_trees().bin_table if self.device == "cuda" else bin_table
        if not resumes:
            self.__dict__.pop("_result", None)
            self._seed = targets.draw_seed(self.random_state)
        features = self._features(X) if resumes else self._learn_features(X)
        rows = self._rows(features, y, sample_weight, learn=not resumes)
        loss = self._loss(rows.target)
        if resumes and loss != self._result.model.loss:
            raise InputError("The loss has changed since the last fit. Set warm_start=False to start again.")
        rows, watched = self._hold_out(rows, *validation)
        table = make_table(
            rows.features,
            self._category_mask(self.n_features_in_),
            watched=watched,
            max_bins=self.max_bins,
            seed=self._seed,
            threads=self._threads,
            levels=self._result.model.trees.levels if resumes else None,
        )
        return rows, table, loss

    def _boost(self, rows: _Rows, table: BinnedTable, loss: Loss, resumes: bool = False) -> Self:
        is_judged = self.do_early_stopping_ and self.scoring != "loss"
        result = (_device_trees().boost if self.device == "cuda" else boost)(
            table,
            rows.target,
            rows.weight,
            loss,
            settings_of(self, loss, self._seed),
            self._threads,
            resume=(self._result, self._raw(rows.features)) if resumes else None,
            judge=self._judge(rows, table.watched, loss) if is_judged else None,
            on_round=(lambda done: print(f"[{done}/{self.max_iter}]")) if self.verbose > 1 else None,
        )
        return self._hold(result, loss)

    def _hold(self, result: BoostingResult, loss: Loss) -> Self:
        self._result = result
        self.n_iter_, self.n_trees_per_iteration_ = result.model.rounds, loss.outputs
        self.train_score_ = self._best_score - result.training_loss
        self.validation_score_ = self._best_score - result.validation_loss
        self._fitted_loss = loss
        if self.verbose:
            print(f"Fit {self.n_iter_ * loss.outputs} trees ({len(result.model.trees.values)} leaves)")
        return self

    @property
    def _best_score(self) -> float:
        """The engine scales `tol` by the first loss, so a score such as R², which starts at 0, is measured from 1."""
        name = self.scoring or "score"
        is_share = isinstance(name, str) and name != "loss" and not name.startswith("neg_")
        return float(is_share and self.do_early_stopping_)

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        # A fit's first rounds predict as a shorter fit does, but their share of the importances is not recorded.
        return (*GROWTH, "max_iter") if only_predicts else GROWTH

    def _runs(self, candidates: Sequence[Self], X: Any, y: Any, sample_weight: Any) -> list[Run]:
        rows, table, loss = self._prepare(X, y, sample_weight, (None, None, None), resumes=False)
        stages: dict[Any, list[int]] = {}
        for place in sorted(range(len(candidates)), key=lambda place: -candidates[place].max_iter):
            stages.setdefault(tuple(getattr(candidates[place], name) for name in GROWTH), []).append(place)

        def fit(places: list[int], threads: int) -> list[Self]:
            longest, *others = (self._like(candidates[place], threads) for place in places)
            result = longest._boost(rows, table, loss)._result
            return [
                longest,
                *(one._hold(replace(result, model=result.model.first(one.max_iter)), loss) for one in others),
            ]

        return [Run(places, partial(fit, places)) for places in stages.values()]

    def _hold_out(self, rows: _Rows, X_val: Any, y_val: Any, weight_val: Any) -> tuple[_Rows, np.ndarray]:
        """The rows with any validation rows after them, and which of them early stopping watches."""
        is_given, count = X_val is not None or y_val is not None, len(rows.target)
        if is_given and (X_val is None or y_val is None or self.early_stopping is False):
            raise InputError("X_val and y_val go together, and need early_stopping to be True or 'auto'.")
        is_automatic = self.early_stopping == "auto"
        self.do_early_stopping_ = (
            is_given or count >= _EARLY_STOPPING_FROM_ROWS if is_automatic else bool(self.early_stopping)
        )
        if is_given:
            both = rows, self._rows(self._features(X_val), y_val, weight_val, learn=False)
            weight = None
            if any(part.weight is not None for part in both):
                weight = np.concatenate(
                    [np.ones(len(part.target)) if part.weight is None else part.weight for part in both]
                )
            rows = _Rows(
                np.vstack([part.features for part in both]), np.concatenate([part.target for part in both]), weight
            )
            return rows, np.arange(len(rows.target)) >= count
        watched = np.zeros(count, bool)
        if self.do_early_stopping_ and self.validation_fraction is not None:
            share = self.validation_fraction
            size = int(share) if isinstance(share, Integral) else int(np.ceil(share * count))
            if size >= count:
                raise InputError(f"validation_fraction={share} leaves none of the {count} samples to train on.")
            # Even steps through rows that are shuffled within each class; a class's first row always trains.
            order = np.random.default_rng(self._seed).permutation(count)
            strata = rows.target if isinstance(self, ClassifierMixin) else np.zeros(count, np.uint8)
            order = order[np.argsort(strata[order], kind="stable")]
            places = np.arange(1, size + 1) * count // size - 1
            watched[order[places[strata[order[places]] == strata[order[places - 1]]]]] = True
        return rows, watched

    def _judge(self, rows: _Rows, watched: np.ndarray, loss: Loss) -> Callable[[np.ndarray], tuple[float, float]]:
        """The shortfall in `scoring` on a sample of the training rows and on the watched ones, from raw scores."""
        from sklearn.metrics import check_scoring

        scorer, stand_in = check_scoring(self, self.scoring), copy(self)
        stand_in._fitted_loss = loss
        training = np.random.default_rng(self._seed).permutation(np.flatnonzero(~watched))[:_SCORED_TRAINING_ROWS]
        sides = [(chosen, rows.features[chosen]) for chosen in (training, np.flatnonzero(watched))]

        def score(raw: np.ndarray, chosen: np.ndarray, features: np.ndarray) -> float:
            def known_raw(asked: np.ndarray) -> np.ndarray:
                if asked is not features:
                    raise InputError("A scorer for early stopping may predict only the X that it is given.")
                return raw[chosen]

            stand_in._raw_for = known_raw  # type: ignore[assignment, method-assign]
            truth = self.classes_[rows.target[chosen]] if isinstance(self, ClassifierMixin) else rows.target[chosen]
            weights = {} if rows.weight is None else {"sample_weight": rows.weight[chosen]}
            return self._best_score - scorer(stand_in, features, truth, **weights) if len(chosen) else 0.0

        return lambda raw: (score(raw, *sides[0]), score(raw, *sides[1]))

    def _raw(self, features: np.ndarray) -> np.ndarray:
        if self.device == "cuda":
            return _device_trees().predict(self._result.model.trees, features)
        return self._result.model.trees.predict(features, self._threads if len(features) > 1 else 1)

    def _raw_for(self, X: Any) -> np.ndarray:
        return self._raw(self._features(X))

    def _staged_raw(self, X: Any) -> Iterator[np.ndarray]:
        features, trees, step = self._features(X), self._result.model.trees, self.n_trees_per_iteration_
        raw, increments = trees.start, replace(trees, start=np.zeros(step))
        for first in range(0, len(trees.outputs), step):
            raw = raw + increments.select(np.arange(first, first + step)).predict(features, self._threads)
            yield raw.copy()

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the gain of all splits."""
        check_is_fitted(self)
        return self._result.gains / (self._result.gains.sum() or 1.0)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_result")


class HistGradientBoostingClassifier(ClassifierMixin, _Boosting):
    """Newton boosting on the log loss.

    The parameters up to `class_weight` are scikit-learn's. The others:

    - `l1_regularization` shrinks each leaf's gradient sum towards 0.
    - `min_gain` and `min_hessian`: the gain that a split must exceed, and the hessian that each child must hold.
    - `subsample`: the share of rows drawn for each round.
    - `random_thresholds`: try one random threshold of each column, as extra trees do.
    - `start_score`: the raw score before the first tree, by default the best constant.
    - `n_jobs`: threads, by default every allowed core. The model does not depend on it.
    - `device`: "cuda" fits and predicts on a GPU. It may be changed after fitting.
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
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Any = None,
        l1_regularization: float = 0.0,
        min_gain: float = 0.0,
        min_hessian: float = 1e-3,
        subsample: float = 1.0,
        random_thresholds: bool = False,
        start_score: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _rows(self, features: np.ndarray, y: Any, sample_weight: Any, *, learn: bool) -> _Rows:
        labels = targets.read_labels(self, y, features)
        if learn:
            self.classes_, codes = targets.encode_labels(labels)
        else:
            codes = targets.known_labels(self.classes_, labels)
        weight = targets.read_weights(sample_weight, features)
        return _Rows(
            features, codes, targets.with_class_weights(weight, self.class_weight, self.classes_, codes)
        ).weighed()

    def _loss(self, _: np.ndarray) -> Loss:
        return Loss(self.loss, max(2, len(self.classes_)))

    def _decision(self, raw: np.ndarray) -> np.ndarray:
        return raw[:, 0] if raw.shape[1] == 1 else raw

    def _probabilities(self, raw: np.ndarray) -> np.ndarray:
        return self._fitted_loss.response(raw) if len(self.classes_) > 1 else np.ones((len(raw), 1))

    def _labels(self, raw: np.ndarray) -> np.ndarray:
        return self.classes_.take(raw[:, 0] > 0 if raw.shape[1] == 1 else raw.argmax(axis=1), mode="clip")

    def decision_function(self, X: Any) -> np.ndarray:
        return self._decision(self._raw_for(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._probabilities(self._raw_for(X))

    def predict(self, X: Any) -> np.ndarray:
        return self._labels(self._raw_for(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._decision, self._staged_raw(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._probabilities, self._staged_raw(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._labels, self._staged_raw(X))


class HistGradientBoostingRegressor(RegressorMixin, _Boosting):
    """Newton boosting on the squared, absolute, quantile, Poisson or gamma loss.

    The parameters up to `random_state` are scikit-learn's; `HistGradientBoostingClassifier` describes the others.
    """

    _parameter_constraints: ClassVar = {
        **CONSTRAINTS,
        "loss": [StrOptions({"squared_error", "absolute_error", "quantile", "poisson", "gamma"})],
        "quantile": [Interval(Real, 0, 1, closed="both"), None],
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
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        l1_regularization: float = 0.0,
        min_gain: float = 0.0,
        min_hessian: float = 1e-3,
        subsample: float = 1.0,
        random_thresholds: bool = False,
        start_score: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._keep(locals())

    def _rows(self, features: np.ndarray, y: Any, sample_weight: Any, *, learn: bool) -> _Rows:
        target = targets.read_target(self, y, features, numeric=True)
        return _Rows(features, target, targets.read_weights(sample_weight, features)).weighed()

    def _loss(self, target: np.ndarray) -> Loss:
        if self.loss == "gamma" and target.min() <= 0:
            raise InputError("loss='gamma' requires strictly positive y.")
        if self.loss == "poisson" and not (target.min() >= 0 and target.any()):
            raise InputError("loss='poisson' requires non-negative y and sum(y) > 0.")
        if self.loss != "quantile":
            return Loss(self.loss)
        if self.quantile is None or not 0 < self.quantile < 1:
            raise InputError("loss='quantile' requires a quantile between 0 and 1.")
        return Loss(self.loss, quantile=float(self.quantile))

    def predict(self, X: Any) -> np.ndarray:
        raw = self._raw_for(X)
        return self._fitted_loss.response(raw)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        return (self._fitted_loss.response(raw) for raw in self._staged_raw(X))
