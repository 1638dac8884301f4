"""Single decision trees, under scikit-learn's names."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
import sklearn.tree
from scipy import sparse
from sklearn.base import RegressorMixin, clone, is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from foldwise.engines.trees.cart.forest import AveragedTrees
from foldwise.engines.trees.cart.grower import grow_tree, grow_trimmed, rank_columns, trims_exactly
from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.engines.trees.cart.pruning import make_pruner
from foldwise.errors import InputError
from foldwise.estimators import targets, tree_options
from foldwise.estimators.base import Run
from foldwise.estimators.tree_base import TreeClassifier, TreeEstimator, missing_columns
from foldwise.estimators.tree_structure import Tree
from foldwise.sklearn_private import StrOptions

_CONSTRAINTS = {**tree_options.CONSTRAINTS, "splitter": [StrOptions({"best", "random"})]}
# The trees of one growth are all in memory at once.
_MOST_TRIMS = 128
_LEARNT_FROM_THE_DATA = ("_codes", "_had_missing", "is_categorical_", "n_features_in_", "n_outputs_", "n_classes_")


class _DecisionTree(TreeEstimator):
    _walks_few_rows = True
    # For `rules`, in an ensemble's trees, which like scikit-learn's were not given the columns' names or the labels.
    _names: Any = None
    _labels: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._validate_params()
        training = self._training(X, y, sample_weight, getattr(self, "class_weight", None))
        settings = tree_options.settings_of(self, training, targets.draw_seed(self.random_state))
        self.max_features_ = settings.columns
        return self._hold(grow_tree(training, settings, self._threads))

    @property
    def _splitter(self) -> str:
        """Under a forest's name for it, where it is no parameter."""
        return self.splitter

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return tree_options.GROWTH

    def _runs(self, candidates: Sequence[Self], X: Any, y: Any, sample_weight: Any) -> list[Run]:
        training = self._training(X, y, sample_weight, getattr(self, "class_weight", None))
        seed = targets.draw_seed(self.random_state)
        ranked = rank_columns(training, self.splitter == "random", self._threads)
        settings = [tree_options.settings_of(candidate, training, seed) for candidate in candidates]

        def fit(places: list[int], threads: int) -> list[Self]:
            trees = grow_trimmed(training, [settings[place] for place in places], threads, ranked)
            return [
                self._like(candidates[place], threads)._with(max_features_=settings[place].columns)._hold(grown)
                for place, grown in zip(places, trees, strict=True)
            ]

        nests = tree_options.nests(settings, [1] * len(settings), trims_exactly(training), _MOST_TRIMS)
        return [Run(places, partial(fit, places)) for places in nests]

    def _hold(self, grown: GrownTrees) -> Self:
        self._grown, self._predictor = grown, AveragedTrees(grown.trees, 1.0, is_classifier(self))
        self._forget("tree_", "_names", "_labels")
        return self

    def _members(self, ensemble: TreeEstimator, *, numbers_classes: bool) -> list[Self]:
        """An ensemble's trees, each as a fitted copy of this estimator."""
        grown, learnt = ensemble._trees, ensemble._learnt(*_LEARNT_FROM_THE_DATA, "classes_")
        learnt["max_features_"] = tree_options.columns_drawn(self.max_features, ensemble.n_features_in_)
        learnt["_names"] = getattr(ensemble, "feature_names_in_", None)
        if any(ensemble._codes.values()):  # only a frame holds such levels
            learnt |= ensemble._learnt("feature_names_in_")
        if numbers_classes:
            learnt |= {"_labels": ensemble.classes_, "classes_": np.arange(ensemble.n_classes_, dtype=float)}
        return [self._with()._hold(grown.tree(number))._with(**learnt) for number in range(len(grown))]

    @cached_property
    def tree_(self) -> Tree:
        check_is_fitted(self)
        return Tree(self._grown, depth_first=self.max_leaf_nodes is None or self.ccp_alpha > 0)

    def get_depth(self) -> int:
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        return self.tree_.n_leaves

    def apply(self, X: Any) -> np.ndarray:
        """The number of each row's leaf in `tree_`."""
        return self.tree_.leaves(self._features(X), self._threads)

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        """(rows, nodes), with a 1 for each node that a row passes."""
        return self.tree_.passed(self.apply(X))

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The values of `ccp_alpha` at which the tree shrinks, and its leaves' weighted impurity from each on."""
        costs, impurities = make_pruner(clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)._grown).path()
        return Bunch(ccp_alphas=costs, impurities=impurities)

    def rules(self, feature_names: Sequence[str] | None = None, max_depth: int | None = None) -> str:
        """The tree as nested conditions, in the names of the columns and levels that it was fitted on."""
        return self.tree_.rules(self._condition(feature_names, self._had_missing), self._outcome, max_depth)

    def decision_rules(self, X: Any, feature_names: Sequence[str] | None = None) -> list[list[str]]:
        """For each row, the conditions that it meets on the way to its leaf."""
        features = self._features(X)
        condition = self._condition(feature_names, self._had_missing | missing_columns(features))
        nodes, starts = self.tree_.paths(self.tree_.leaves(features))
        return [
            [condition(node, child == self.tree_.children_right[node]) for node, child in pairwise(path)]
            for path in np.split(nodes, starts[1:-1])
        ]

    def _condition(self, names: Sequence[str] | None, with_missing: np.ndarray) -> Any:
        if names is None:
            names = getattr(self, "feature_names_in_", self._names)
        if names is None:
            names = [f"x{column}" for column in range(self.tree_.n_features)]
        if len(names) != self.tree_.n_features:
            raise InputError(f"feature_names has {len(names)} names, and the tree has {self.tree_.n_features} columns.")
        levels = {column: list(codes) for column, codes in self._codes.items() if codes}

        def level_name(column: int, code: float) -> str:
            return repr(levels[column][int(code)]) if column in levels else f"{code:.15g}"

        return partial(self.tree_.condition, names=names, with_missing=with_missing, level_name=level_name)

    def _outcome(self, node: int) -> str:
        value, rows = self.tree_.value[node, 0], self.tree_.n_node_samples[node]
        counted = f"{rows:,} row{'s' * int(rows != 1)}"
        if not is_classifier(self):
            return f"{value[0]:.6g} ({counted})"
        labels = self.classes_ if self._labels is None else self._labels
        return f"{labels[value.argmax()]} ({value.max():.0%} of {counted})"


# `plot_tree` and `export_text` take only what counts as an instance of scikit-learn's class.
@sklearn.tree.DecisionTreeClassifier.register
class DecisionTreeClassifier(TreeClassifier, _DecisionTree):
    """A tree that tries every midpoint. The parameters are scikit-learn's, with `categorical_features` and `n_jobs`."""

    _parameter_constraints: ClassVar = {
        **_CONSTRAINTS,
        "criterion": tree_options.CLASS_CRITERIA,
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())


@sklearn.tree.DecisionTreeRegressor.register
class DecisionTreeRegressor(RegressorMixin, _DecisionTree):
    """A tree that tries every midpoint. The parameters are scikit-learn's, with `categorical_features` and `n_jobs`."""

    _parameter_constraints: ClassVar = {**_CONSTRAINTS, "criterion": tree_options.NUMBER_CRITERIA}

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def predict(self, X: Any) -> np.ndarray:
        return self._response(X)

    def _compute_partial_dependence_recursion(self, grid: np.ndarray, target_features: Any) -> np.ndarray:
        """What `sklearn.inspection.partial_dependence` asks of a regression tree."""
        known = {}
        for column, values in zip(target_features, grid.T, strict=True):
            codes = self._codes.get(column)
            known[column] = np.array([codes.get(value, np.nan) for value in values] if codes else values, np.float64)
        return self.tree_.partial_dependence(known)
