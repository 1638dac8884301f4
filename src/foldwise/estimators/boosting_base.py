"""What both boosting estimators do: prepare the rows, hold some out, and boost."""

from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import check_is_fitted

from foldwise.annotations import MatrixLike
from foldwise.engines.device import boosting_on, require_device
from foldwise.engines.trees.boosting import BoostingProblem, BoostingResult, BoostingSettings, fit_many, shared_fits
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import AMOUNT, COUNT, POSITIVE, Estimator, Run
from foldwise.estimators.features import TreeFeatures
from foldwise.models.trees.boosted import BoostingLoss
from foldwise.sklearn_private import Interval, RealNotInt, StrOptions, _check_monotonic_cst, _fit_context

_EARLY_STOPPING_FROM_ROWS = 10_001
_SCORED_TRAINING_ROWS = 10_000
CONSTRAINTS = {
    "learning_rate": [POSITIVE],
    "max_iter": [COUNT],
    "max_leaf_nodes": [Interval(Integral, 2, None, closed="left"), None],
    "max_depth": [COUNT, None],
    "min_samples_leaf": [COUNT],
    "l2_regularization": [AMOUNT],
    "max_features": [Interval(RealNotInt, 0, 1, closed="right")],
    "max_bins": [Interval(Integral, 2, 255, closed="both")],
    "categorical_features": ["array-like", StrOptions({"from_dtype"}), None],
    "monotonic_cst": ["array-like", dict, None],
    "interaction_cst": [list, tuple, StrOptions({"pairwise", "no_interactions"}), None],
    "warm_start": ["boolean"],
    "early_stopping": [StrOptions({"auto"}), "boolean"],
    "scoring": [str, callable, None],
    "validation_fraction": [Interval(RealNotInt, 0, 1, closed="neither"), COUNT, None],
    "n_iter_no_change": [COUNT],
    "tol": [AMOUNT],
    "verbose": ["verbose"],
    "random_state": ["random_state"],
    "l1_regularization": [AMOUNT],
    "min_gain": [AMOUNT],
    "min_hessian": [AMOUNT],
    "subsample": [Interval(Real, 0, 1, closed="right")],
    "random_thresholds": ["boolean"],
    "start_score": [Interval(Real, None, None, closed="neither"), "array-like", None],
    "n_jobs": [Integral, None],
    "device": [StrOptions({"cpu", "cuda"})],
}
# Fits that differ only in these share one binning.
_GROWTH = (
    *("learning_rate", "max_leaf_nodes", "max_depth", "min_samples_leaf", "max_features", "subsample"),
    *("l1_regularization", "l2_regularization", "min_gain", "min_hessian", "random_thresholds"),
)


type _Validation = tuple[MatrixLike, MatrixLike, ArrayLike | None]  # X, y and the weights, or None for each


class BoostingRows(NamedTuple):
    features: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None

    def with_weight(self) -> "BoostingRows":
        """Without the rows of no weight, which must not move a bin edge or fill a leaf."""
        if self.weight is None or self.weight.all():
            return self
        kept = self.weight > 0
        return BoostingRows(self.features[kept], self.y[kept], self.weight[kept])


class BaseBoosting(TreeFeatures, Estimator):
    _result: BoostingResult
    _seed: int
    n_iter_: int

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: MatrixLike,
        y: MatrixLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: MatrixLike = None,
        y_val: MatrixLike = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Fit the trees.

        Args:
            X: The training rows: an array, a data frame or a sparse matrix. Values may be missing.
            y: The label or number of each row.
            sample_weight: A weight for each row. Rows of weight 0 are left out.
            X_val: Rows to stop early on, in place of those that `validation_fraction` would hold out. With metadata
                routing enabled, a `Pipeline` transforms them as it does `X`.
            y_val: Their labels or numbers.
            sample_weight_val: Their weights.

        Returns:
            This estimator.
        """
        resumes = self.warm_start and self.__sklearn_is_fitted__()
        if resumes and self.max_iter < self.n_iter_:
            raise InputError(f"max_iter={self.max_iter} must be at least n_iter_={self.n_iter_} when warm_start=True.")
        rows, problem = self._prepare(X, y, sample_weight, (X_val, y_val, sample_weight_val), resumes)
        return self._store(*self._boost(rows, problem, [self._settings(problem.loss)], resumes))

    def get_metadata_routing(self) -> MetadataRequest:
        """The metadata that `fit` and `score` ask for. With auto-requests on, `fit` asks for its validation set."""
        requests = super().get_metadata_routing()
        requests.fit.add_auto_request("X_val", "y_val", "sample_weight_val")
        return requests

    def _prepare(
        self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None, validation: _Validation, resumes: bool
    ) -> tuple[BoostingRows, BoostingProblem]:
        bin_table = boosting_on(self.device)[0]
        if not resumes:
            self._forget("_result")
            self._seed = targets.draw_seed(self.random_state)
        features = self._features(X) if resumes else self._learn_features(X)
        rows = self._rows(features, y, sample_weight, learn=not resumes)
        loss = self._loss(rows.y)
        if resumes and loss != self._result.model.loss:
            raise InputError("The loss has changed since the last fit. Set warm_start=False to start again.")
        rows, is_validation = self._hold_out(rows, *validation)
        table = bin_table(
            rows.features,
            self._category_mask(self.n_features_in_),
            is_validation=is_validation,
            max_bins=self.max_bins,
            seed=self._seed,
            threads=self._threads,
            levels=self._result.model.trees.levels if resumes else None,
        )
        return rows, BoostingProblem(table, rows.y, rows.weight, loss)

    def _boost(
        self, rows: BoostingRows, problem: BoostingProblem, settings: list[BoostingSettings], resumes: bool
    ) -> list[BoostingResult]:
        is_scored = self.do_early_stopping_ and self.scoring != "loss"
        boost = partial(
            boosting_on(self.device)[1],
            warm_start=(self._result, self._raw(rows.features)) if resumes else None,
            evaluate=self._evaluation_callback(rows, problem) if is_scored else None,
            callback=(lambda done: print(f"[{done}/{self.max_iter}]")) if self.verbose > 1 else None,
        )
        return fit_many(problem, settings, self._threads, boost)

    def _store(self, result: BoostingResult) -> Self:
        self._result, self._link = result, result.model.loss.link
        self.n_iter_, self.n_trees_per_iteration_ = result.model.rounds, result.model.loss.outputs
        self.train_score_, self.validation_score_ = -result.training_loss, -result.validation_loss
        if self.verbose:
            print(f"Fit {len(result.model.trees.outputs)} trees ({len(result.model.trees.values)} leaves)")
        return self

    def _settings(self, loss: BoostingLoss) -> BoostingSettings:
        sets, scoring = self.interaction_cst, self.scoring
        return BoostingSettings(
            rounds=int(self.max_iter),
            learning_rate=self.learning_rate,
            max_leaves=self.max_leaf_nodes and int(self.max_leaf_nodes),
            max_depth=self.max_depth and int(self.max_depth),
            min_leaf_rows=int(self.min_samples_leaf),
            l1=self.l1_regularization,
            l2=self.l2_regularization,
            min_gain=self.min_gain,
            min_hessian=self.min_hessian,
            row_share=self.subsample,
            column_share=self.max_features,
            random_thresholds=self.random_thresholds,
            monotonic=self._monotonic(loss),
            interactions=None if sets is None or isinstance(sets, str) else _interactions(sets, self.n_features_in_),
            max_path_columns={"no_interactions": 1, "pairwise": 2}[sets] if isinstance(sets, str) else None,
            start=_start(self.start_score, loss.outputs),
            patience=self.n_iter_no_change if self.do_early_stopping_ else None,
            tolerance=self.tol,
            # Other scores, such as R², can be near 0 on a target of any scale.
            tolerance_shrinks=isinstance(scoring, str) and (scoring == "loss" or scoring.startswith("neg_")),
            seed=self._seed,
        )

    def _monotonic(self, loss: BoostingLoss) -> tuple[int, ...] | None:
        if self.monotonic_cst is None:
            return None
        if loss.outputs > 1:
            raise InputError("monotonic constraints are not supported for multiclass classification.")
        signs = _check_monotonic_cst(self, self.monotonic_cst)
        if self.is_categorical_ is not None and signs[self.is_categorical_].any():
            raise InputError("Categorical features cannot have monotonic constraints. Set theirs to 0.")
        return tuple(signs.tolist())

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        # A fit's first rounds predict as a shorter fit does, but their share of the importances is not recorded.
        return (*_GROWTH, "max_iter") if only_predicts else _GROWTH

    def _runs(
        self, candidates: Sequence[Self], X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None
    ) -> list[Run]:
        rows, problem = self._prepare(X, y, sample_weight, (None, None, None), resumes=False)
        settings = [self._like(candidate, 1)._settings(problem.loss) for candidate in candidates]

        def fit(indices: list[int], threads: int) -> list[Self]:
            models = [self._like(candidates[index], threads) for index in indices]
            results = models[0]._boost(rows, problem, [settings[index] for index in indices], resumes=False)
            return [model._store(result) for model, result in zip(models, results, strict=True)]

        return [Run(indices, partial(fit, indices)) for indices in shared_fits(settings)]

    def _hold_out(
        self, rows: BoostingRows, X_val: MatrixLike, y_val: MatrixLike, weight_val: ArrayLike | None
    ) -> tuple[BoostingRows, np.ndarray]:
        """The rows with any validation rows after them, and which of them are for validation."""
        is_given, count = X_val is not None or y_val is not None, len(rows.y)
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
                weight = np.concatenate([np.ones(len(part.y)) if part.weight is None else part.weight for part in both])
            rows = BoostingRows(
                np.vstack([part.features for part in both]), np.concatenate([part.y for part in both]), weight
            )
            return rows, np.arange(len(rows.y)) >= count
        is_validation = np.zeros(count, bool)
        if self.do_early_stopping_ and self.validation_fraction is not None:
            share = self.validation_fraction
            size = int(share) if isinstance(share, Integral) else int(np.ceil(share * count))
            if size >= count:
                raise InputError(f"validation_fraction={share} leaves none of the {count} samples to train on.")
            # Even steps through rows that are shuffled within each class; a class's first row always trains.
            order = np.random.default_rng(self._seed).permutation(count)
            strata = rows.y if isinstance(self, ClassifierMixin) else np.zeros(count, np.uint8)
            order = order[np.argsort(strata[order], kind="stable")]
            positions = np.arange(1, size + 1) * count // size - 1
            is_validation[order[positions[strata[order[positions]] == strata[order[positions - 1]]]]] = True
        return rows, is_validation

    def _evaluation_callback(
        self, rows: BoostingRows, problem: BoostingProblem
    ) -> Callable[[np.ndarray], tuple[float, float]]:
        """Minus the `scoring` of a sample of the training rows and of the validation rows, from raw scores."""
        from sklearn.metrics import check_scoring

        scorer, stand_in = check_scoring(self, self.scoring), copy(self)
        stand_in._link, is_validation = problem.loss.link, problem.table.is_validation
        training = np.random.default_rng(self._seed).permutation(np.flatnonzero(~is_validation))[:_SCORED_TRAINING_ROWS]
        sides = [(chosen, rows.features[chosen]) for chosen in (training, np.flatnonzero(is_validation))]

        def score(raw: np.ndarray, chosen: np.ndarray, features: np.ndarray) -> float:
            def known_raw(given: np.ndarray) -> np.ndarray:
                if given is not features:
                    raise InputError("A scorer for early stopping may predict only the X that it is given.")
                return raw[chosen]

            stand_in._raw_for = known_raw  # type: ignore[assignment, method-assign]
            y = self.classes_[rows.y[chosen]] if isinstance(self, ClassifierMixin) else rows.y[chosen]
            weights = {} if rows.weight is None else {"sample_weight": rows.weight[chosen]}
            return -scorer(stand_in, features, y, **weights) if len(chosen) else 0.0

        return lambda raw: (score(raw, *sides[0]), score(raw, *sides[1]))

    def _raw(self, features: np.ndarray) -> np.ndarray:
        if self.device == "cuda":
            require_device()
            from foldwise.engines.device.prediction import predict

            return predict(self._result.model.trees, features)
        return self._result.model.trees.predict(features, self._threads if len(features) > 1 else 1)

    def _raw_for(self, X: MatrixLike) -> np.ndarray:
        return self._raw(self._features(X))

    def _staged_raw(self, X: MatrixLike) -> Iterator[np.ndarray]:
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


def _interactions(sets: Sequence[Collection[int]], columns: int) -> tuple[tuple[int, ...], ...]:
    """The columns that no set names form one more set."""
    for members in sets:
        if not np.iterable(members) or not all(
            isinstance(one, Integral) and 0 <= int(one) < columns for one in members
        ):
            raise InputError(
                f"Interaction constraints must be sets of column numbers below {columns}, not {members!r}."
            )
    return tuple(tuple(members) for members in (*sets, set(range(columns)).difference(*sets)))


def _start(score: ArrayLike | None, outputs: int) -> tuple[float, ...] | None:
    if score is None:
        return None
    if np.shape(score) not in ((), (outputs,)) or not np.isfinite(np.asarray(score)).all():
        raise InputError(f"start_score must be one finite number, or {outputs} of them.")
    return tuple(np.broadcast_to(score, outputs).tolist())
