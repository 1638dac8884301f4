"""What random forests and extra trees share: fitting, out-of-bag scores, and their trees."""

import warnings
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from foldwise.engines.trees.cart.forest import AveragedTrees, as_votes, grow_forest, grow_forests
from foldwise.engines.trees.cart.grower import rank_columns, trims_exactly
from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.engines.trees.cart.out_of_bag import bootstrap_counts, out_of_bag
from foldwise.engines.trees.cart.settings import Training
from foldwise.errors import InputError
from foldwise.estimators import targets, tree_options
from foldwise.estimators.base import Run
from foldwise.estimators.forest_outputs import ForestPerOutput
from foldwise.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from foldwise.estimators.tree_base import TreeClassifier
from foldwise.sklearn_private import Interval, RealNotInt, StrOptions

_CONSTRAINTS = {
    **tree_options.CONSTRAINTS,
    "n_estimators": [Interval(Integral, 1, None, closed="left")],
    "bootstrap": ["boolean"],
    "oob_score": ["boolean", callable],
    "verbose": ["verbose"],
    "warm_start": ["boolean"],
    "max_samples": [None, Interval(RealNotInt, 0, None, closed="neither"), Interval(Integral, 1, None, closed="left")],
}
# The forests of one growth are all in memory at once.
_MOST_TRIMS = 16
_OUT_OF_BAG = (
    "_out_of_bag", "oob_score_", "oob_curve_", "oob_decision_function_", "oob_prediction_", "tree_correlation_"
)  # fmt: skip


class _Forest(ForestPerOutput):
    _balances_weights = True
    _splitter = "best"
    _seed: int
    # The rows, their weights and the draws of the bootstrap, which all trees must share to have out-of-bag rows.
    _bootstrap: tuple[int, Any, int]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._validate_params()
        outputs = targets.count_outputs(y)
        if self.warm_start and self.__sklearn_is_fitted__() and outputs != self.n_outputs_:
            raise InputError(f"A warm start needs y to keep its {self.n_outputs_} column(s), and it has {outputs}.")
        if outputs > 1:
            self._fit_each(X, y, sample_weight)
            self._forget("_estimators", *_OUT_OF_BAG)
            if self.oob_score:
                self._score_out_of_bag(np.asarray(y), self.forests_)
            return self
        self._forget("forests_")
        earlier = self._grown if self.warm_start and self.__sklearn_is_fitted__() else None
        if earlier is not None and self.n_estimators < len(earlier):
            raise InputError(f"n_estimators={self.n_estimators} must be at least {len(earlier)} when warm_start=True.")
        if earlier is not None and self.n_estimators == len(earlier):
            warnings.warn(
                "A warm start adds no trees unless n_estimators is raised, so nothing is learnt.", stacklevel=2
            )
        training, options = self._read(X, y, sample_weight, is_first=earlier is None)
        settings, count = tree_options.settings_of(self, training, self._seed), int(self.n_estimators)
        return self._hold(grow_forest(training, settings, count, self._threads, earlier=earlier, **options), training)

    def _read(self, X: Any, y: Any, sample_weight: Any, *, is_first: bool) -> tuple[Training, dict[str, Any]]:
        """The rows, and how each tree draws from them."""
        if not self.bootstrap and (self.max_samples is not None or self.oob_score):
            raise InputError("max_samples and oob_score need bootstrap=True.")
        (class_weight,) = self._class_weights(1)
        balance = class_weight == "balanced_subsample"
        class_weight = (None if self.bootstrap else "balanced") if balance else class_weight
        if self.warm_start and (balance or class_weight == "balanced"):
            warnings.warn(
                "Each warm start balances its own rows. If they differ, give class_weight as a dict.", stacklevel=3
            )
        training = self._training(X, y, sample_weight, class_weight, learn=is_first)
        self._note_bootstrap(training, is_first=is_first)
        self._seed = targets.draw_seed(self.random_state) if is_first else self._seed
        return training, {"draws": self._draws(training), "balance": balance and self.bootstrap}

    def _hold(self, grown: GrownTrees, training: Training) -> Self:
        trees = as_votes(grown.trees) if getattr(self, "voting", "soft") == "hard" else grown.trees
        self._grown, self._predictor = grown, AveragedTrees(trees, float(len(grown)), is_classifier(self))
        self._forget("_estimators", *_OUT_OF_BAG)
        if self.oob_score:
            self._predict_out_of_bag(training)
        if self.verbose:
            print(f"Fit {len(grown)} trees ({len(grown.trees.nodes)} nodes)")
        return self

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return *tree_options.GROWTH, "n_estimators", "voting"

    def _runs(self, candidates: Sequence[Self], X: Any, y: Any, sample_weight: Any) -> list[Run]:
        def alone(place: int, threads: int) -> list[Self]:
            return [candidates[place]._spare(threads).fit(X, y, sample_weight)]

        if targets.count_outputs(y) > 1:
            return [Run([place], partial(alone, place)) for place in range(len(candidates))]
        training, options = self._read(X, y, sample_weight, is_first=True)
        ranked = rank_columns(training, self._splitter == "random", self._threads)
        settings = [tree_options.settings_of(candidate, training, self._seed) for candidate in candidates]
        counts, self._walks_few_rows = [int(candidate.n_estimators) for candidate in candidates], True

        def fit(places: list[int], threads: int) -> list[Self]:
            distinct = list(dict.fromkeys(settings[place] for place in places))
            forests = grow_forests(training, distinct, counts[places[0]], threads, ranked=ranked, **options)
            grown = [forests[distinct.index(settings[place])].first(counts[place]) for place in places]
            return [
                self._like(candidates[place], threads)._hold(trees, training)
                for place, trees in zip(places, grown, strict=True)
            ]

        nests = tree_options.nests(settings, counts, trims_exactly(training, **options), _MOST_TRIMS)
        return [Run(places, partial(fit, places)) for places in nests]

    def _draws(self, training: Training) -> int:
        rows = len(training.target)
        if self.max_samples is None or isinstance(self.max_samples, Integral):
            return int(self.max_samples or rows) * bool(self.bootstrap)
        return max(1, int(self.max_samples * (rows if training.weight is None else training.weight.sum())))

    def _note_bootstrap(self, training: Training, *, is_first: bool) -> None:
        bootstrap = len(training.target), training.weight, self._draws(training)
        if is_first:
            self._bootstrap, self._has_one_bootstrap = bootstrap, True
        same_sizes = bootstrap[::2] == self._bootstrap[::2]
        self._has_one_bootstrap &= same_sizes and np.array_equal(self._bootstrap[1], np.asarray(training.weight))
        if self.oob_score and not self._has_one_bootstrap:
            raise InputError("oob_score needs the same rows, weights and max_samples in every warm start.")

    def _predict_out_of_bag(self, training: Training) -> None:
        result = out_of_bag(self._predictor.trees, training, self._seed, self._draws(training), self._threads)
        if unjudged := np.isnan(result.predictions[:, 0]).sum():
            warnings.warn(f"{unjudged} rows were drawn by every tree, so oob_score_ leaves them out.", stacklevel=4)
        self.oob_curve_, self.tree_correlation_, self._out_of_bag = result.curve, result.correlation, result.predictions
        self._score_out_of_bag(self.classes_[training.target] if training.classes else training.target, [self])

    def _score_out_of_bag(self, y: np.ndarray, forests: Sequence[Self]) -> None:
        """`forests` has one for each output."""

        def joined(outputs: list[np.ndarray]) -> np.ndarray:
            return outputs[0] if len(outputs) == 1 else np.stack(outputs, axis=-1)

        judged = ~np.isnan(sum(forest._out_of_bag[:, 0] for forest in forests))
        if is_classifier(self):
            predicted, score = joined([forest._likeliest(forest._out_of_bag) for forest in forests]), accuracy_score
        else:
            predicted, score = joined([forest._out_of_bag[:, 0] for forest in forests]), r2_score
            self.oob_prediction_ = predicted
        score = self.oob_score if callable(self.oob_score) else score
        self.oob_score_ = score(y[judged], predicted[judged]) if judged.any() else np.nan
        if is_classifier(self):
            self.oob_decision_function_ = joined([forest._out_of_bag for forest in forests])

    def relative_error(self, n_estimators: float | None = None) -> float:
        """The squared error of this many trees (by default, all) as a share of one tree's. Needs `oob_score`."""
        trees = len(self)
        if not hasattr(self, "tree_correlation_"):
            raise InputError("The correlation between trees is measured out of bag. Fit with oob_score=True.")
        return self.tree_correlation_ + (1 - self.tree_correlation_) / (n_estimators or trees)

    @property
    def estimator(self) -> DecisionTreeClassifier | DecisionTreeRegressor:
        kind = DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
        shared = {name: getattr(self, name) for name in ("criterion", *tree_options.CONSTRAINTS)}
        return kind(splitter=self._splitter, **shared)

    @property
    def estimator_(self) -> DecisionTreeClassifier | DecisionTreeRegressor:
        check_is_fitted(self)
        return self.estimator

    def _members(self) -> list[Any]:
        return self.estimator._members(self, numbers_classes=is_classifier(self))

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each tree drew, in ascending order."""
        trees = len(self)
        if not self._has_one_bootstrap:
            raise InputError("The trees were grown on different rows, weights or max_samples, in warm starts.")
        rows, weight, draws = self._bootstrap
        counts = bootstrap_counts(rows, weight, self._seed, draws, trees) if draws else [1] * trees
        return [np.arange(rows, dtype=np.int32).repeat(one) for one in counts]

    def apply(self, X: Any) -> np.ndarray:
        """(rows, trees): the number of each row's leaf in each tree."""
        trees, features = self.estimators_, self._features(X)
        return np.column_stack([tree.tree_.leaves(features, self._threads) for tree in trees])

    def decision_path(self, X: Any) -> tuple[sparse.csr_matrix, np.ndarray]:
        """The trees' decision paths side by side, and the column where each tree's starts."""
        paths = [tree.tree_.passed(leaves) for tree, leaves in zip(self.estimators_, self.apply(X).T, strict=True)]
        return sparse.hstack(paths).tocsr(), self._grown.trees.roots.copy()


class ForestClassifier(TreeClassifier, _Forest):
    _parameter_constraints: ClassVar = {
        **_CONSTRAINTS,
        "criterion": tree_options.CLASS_CRITERIA,
        "class_weight": [dict, list, StrOptions({"balanced", "balanced_subsample"}), None],
        "voting": [StrOptions({"soft", "hard"})],
    }

    def predict(self, X: Any) -> np.ndarray:
        return np.column_stack(self._for_each("predict", X)) if self._has_forests else super().predict(X)

    def predict_proba(self, X: Any) -> Any:
        return self._for_each("predict_proba", X) if self._has_forests else super().predict_proba(X)

    def predict_log_proba(self, X: Any) -> Any:
        return self._for_each("predict_log_proba", X) if self._has_forests else super().predict_log_proba(X)


class ForestRegressor(RegressorMixin, _Forest):
    _parameter_constraints: ClassVar = {**_CONSTRAINTS, "criterion": tree_options.NUMBER_CRITERIA}

    def predict(self, X: Any) -> np.ndarray:
        return np.column_stack(self._for_each("predict", X)) if self._has_forests else self._response(X)
