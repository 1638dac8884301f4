"""What both boosting estimators do: prepare the rows, hold some out, and boost."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from foldwise.engines.device import require_device
from foldwise.engines.trees.binning import BinnedTable, bin_table
from foldwise.engines.trees.boosting import BoostingResult, boost
from foldwise.errors import InputError
from foldwise.estimators import targets
from foldwise.estimators.base import Estimator, Run
from foldwise.estimators.boosting_options import GROWTH, settings_of
from foldwise.estimators.features import TreeFeatures
from foldwise.models.trees.boosted import BoostingLoss
from foldwise.sklearn_private import _fit_context

_EARLY_STOPPING_FROM_ROWS = 10_001
_SCORED_TRAINING_ROWS = 10_000


class Rows(NamedTuple):
    features: np.ndarray
    target: np.ndarray
    weight: np.ndarray | None

    def weighed(self) -> "Rows":
        """Without the rows of no weight, which must not move a bin edge or fill a leaf."""
        if self.weight is None or self.weight.all():
            return self
        kept = self.weight > 0
        return Rows(self.features[kept], self.target[kept], self.weight[kept])


def _device_trees() -> Any:
    require_device()
    from foldwise.engines.device import trees

    return trees


class Boosting(TreeFeatures, Estimator):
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
    ) -> tuple[Rows, BinnedTable, BoostingLoss]:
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

    def _boost(self, rows: Rows, table: BinnedTable, loss: BoostingLoss, resumes: bool = False) -> Self:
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

    def _hold(self, result: BoostingResult, loss: BoostingLoss) -> Self:
        self._result = result
        self.n_iter_, self.n_trees_per_iteration_ = result.model.rounds, loss.outputs
        self.train_score_, self.validation_score_ = -result.training_loss, -result.validation_loss
        self._fitted_loss = loss
        if self.verbose:
            print(f"Fit {self.n_iter_ * loss.outputs} trees ({len(result.model.trees.values)} leaves)")
        return self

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

    def _hold_out(self, rows: Rows, X_val: Any, y_val: Any, weight_val: Any) -> tuple[Rows, np.ndarray]:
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
            rows = Rows(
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

    def _judge(
        self, rows: Rows, watched: np.ndarray, loss: BoostingLoss
    ) -> Callable[[np.ndarray], tuple[float, float]]:
        """Minus the `scoring` of a sample of the training rows and of the watched ones, from raw scores."""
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
            y = self.classes_[rows.target[chosen]] if isinstance(self, ClassifierMixin) else rows.target[chosen]
            weights = {} if rows.weight is None else {"sample_weight": rows.weight[chosen]}
            return -scorer(stand_in, features, y, **weights) if len(chosen) else 0.0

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
