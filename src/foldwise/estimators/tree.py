"""Single decision trees, under scikit-learn's names."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import RegressorMixin, _fit_context, clone, is_classifier
from sklearn.utils import Bunch
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_array, check_is_fitted

from foldwise.engines.trees.cart.forest import AveragedTrees
from foldwise.engines.trees.cart.grower import grow_tree, grow_trimmed, rank_columns, trims_exactly
from foldwise.engines.trees.cart.grown import GrownTrees, split_gains
from foldwise.engines.trees.cart.outline import Outline
from foldwise.engines.trees.cart.pruning import make_pruner
from foldwise.errors import InputError
from foldwise.estimators import targets, tree_options
from foldwise.estimators.base import Run
from foldwise.estimators.matrices import filled
from foldwise.estimators.tree_base import TreeClassifier, TreeEstimator

_CONSTRAINTS = {**tree_options.CONSTRAINTS, "splitter": [StrOptions({"best", "random"})]}
# The trees of one growth are all in memory at once.
_MOST_TRIMS = 128
_LEARNT_FROM_THE_DATA = (
    "_codes",
    "_had_missing",
    "is_categorical_",
    "n_features_in_",
    "feature_names_in_",
    "n_outputs_",
    "classes_",
    "n_classes_",
)


class Tree(Outline):
    """An estimator's `tree_`, with the methods of scikit-learn's that scripts call."""

    def apply(self, X: Any) -> np.ndarray:
        features = check_array(
            filled(X) if sparse.issparse(X) else X, dtype=(np.float64, np.float32), ensure_all_finite=False
        )
        if features.shape[1] != self.n_features:
            raise InputError(f"X has {features.shape[1]} columns, and the tree has {self.n_features}.")
        return self.leaves(features)

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        return self.passed(self.apply(X))

    def passed(self, leaves: np.ndarray) -> sparse.csr_matrix:
        nodes, starts = self.paths(leaves)
        return sparse.csr_matrix((np.ones(len(nodes), np.intp), nodes, starts), (len(starts) - 1, self.node_count))

    def compute_feature_importances(self, normalize: bool = True) -> np.ndarray:
        if normalize:
            return self._grown.shares_of_importance()
        return np.bincount(*split_gains(self._grown.trees.nodes, self._grown.facts), self.n_features).astype(float)


class _DecisionTree(TreeEstimator):
    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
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
        self._predicts_once = True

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
        self.__dict__.pop("tree_", None)
        return self

    def _members(self, ensemble: TreeEstimator) -> list[Self]:
        """An ensemble's trees, each as a fitted copy of this estimator."""
        learnt = {name: value for name, value in vars(ensemble).items() if name in _LEARNT_FROM_THE_DATA}
        members = [clone(self)._hold(ensemble._grown.tree(number)) for number in range(len(ensemble._grown))]
        for member in members:
            vars(member).update(learnt)
        return members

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
        condition = self._condition(feature_names, self._had_missing | np.isnan(features).any(axis=0))
        nodes, starts = self.tree_.paths(self.tree_.leaves(features))
        return [
            [condition(node, child == self.tree_.children_right[node]) for node, child in pairwise(path)]
            for path in np.split(nodes, starts[1:-1])
        ]

    def _condition(self, names: Sequence[str] | None, with_missing: np.ndarray) -> Any:
        if names is None:
            names = getattr(self, "feature_names_in_", [f"x{column}" for column in range(self.tree_.n_features)])
        if len(names) != self.tree_.n_features:
            raise InputError(f"feature_names has {len(names)} names, and the tree has {self.tree_.n_features} columns.")
        levels = {column: list(codes) for column, codes in self._codes.items() if codes}

        def level_name(column: int, code: float) -> str:
            return repr(levels[column][int(code)]) if column in levels else f"{code:.15g}"

        return partial(self.tree_.condition, names=names, with_missing=with_missing, level_name=level_name)

    def _outcome(self, node: int) -> str:
        value, rows = self.tree_.value[node, 0], self.tree_.n_node_samples[node]
        counted = f"{rows:,} row{'s' * int(rows != 1)}"
        return (
            f"{self.classes_[value.argmax()]} ({value.max():.0%} of {counted})"
            if is_classifier(self)
            else f"{value[0]:.6g} ({counted})"
        )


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
