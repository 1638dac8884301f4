"""Single decision trees, under scikit-learn's names."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
import sklearn.tree
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, clone, is_classifier
from sklearn.utils import Bunch, metadata_routing
from sklearn.utils.validation import check_is_fitted

from foldwise.annotations import MatrixLike, SparseMatrix
from foldwise.engines.trees.cart.grown import GrownTrees
from foldwise.engines.trees.cart.pruning import make_pruner
from foldwise.engines.trees.cart.settings import CartData
from foldwise.errors import InputError
from foldwise.estimators import tree_base
from foldwise.estimators.tree_base import TreeClassifier, TreeEstimator, missing_columns, resolve_max_features
from foldwise.estimators.tree_structure import TreeStructure
from foldwise.models.trees.forest import AveragedTrees
from foldwise.sklearn_private import StrOptions

_CONSTRAINTS = {**tree_base.CONSTRAINTS, "splitter": [StrOptions({"best", "random"})]}
_IGNORED = {"check_input": metadata_routing.UNUSED}
_DATA_ATTRIBUTES = ("_codes", "_had_missing", "is_categorical_", "n_features_in_", "n_outputs_", "n_classes_")


class _DecisionTree(TreeEstimator):
    _walks_few_rows = True
    # For `rules`, in an ensemble's trees, which like scikit-learn's were not given the columns' names or the labels.
    _names: Sequence[str] | None = None
    _labels: np.ndarray | None = None
    __metadata_request__fit = __metadata_request__predict = _IGNORED

    def fit(
        self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None = None, check_input: bool = True
    ) -> Self:
        """Grow the tree.

        Args:
            X: An array, data frame or sparse matrix. It may hold missing values and categories.
            y: One label or number for each row.
            sample_weight: A weight of 0 or more for each row. By default they are equal.
            check_input: Accepted and ignored, here and in the other methods: input is always checked.
        """
        self._validate_params()
        return self._grow(self._read(X, y, sample_weight))

    @property
    def _splitter(self) -> str:
        """Under a forest's name for it, where it is no parameter."""
        return self.splitter

    def _shareable(self, only_predicts: bool) -> tuple[str, ...]:
        return tree_base.GROWTH

    def _hold(self, grown: GrownTrees, data: CartData | None = None) -> Self:
        self._grown, self._predictor = grown, AveragedTrees(grown.trees, 1.0, is_classifier(self))
        self.max_features_ = resolve_max_features(self.max_features, grown.trees.columns)
        self._forget("tree_", "_names", "_labels")
        return self

    def _members(self, ensemble: TreeEstimator, *, numbers_classes: bool) -> list[Self]:
        """An ensemble's trees, each as a fitted copy of this estimator."""
        grown, learnt = ensemble._trees, ensemble._learnt(*_DATA_ATTRIBUTES, "classes_")
        learnt["_names"] = getattr(ensemble, "feature_names_in_", None)
        if any(ensemble._codes.values()):  # only a frame holds such levels
            learnt |= ensemble._learnt("feature_names_in_")
        if numbers_classes:
            learnt |= {"_labels": ensemble.classes_, "classes_": np.arange(ensemble.n_classes_, dtype=float)}
        return [self._with()._hold(grown.tree(number))._with(**learnt) for number in range(len(grown))]

    @cached_property
    def tree_(self) -> TreeStructure:
        """The nodes, in scikit-learn's arrays."""
        check_is_fitted(self)
        return TreeStructure(self._grown, depth_first=self.max_leaf_nodes is None or self.ccp_alpha > 0)

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return self.tree_.n_leaves

    def apply(self, X: MatrixLike, check_input: bool = True) -> np.ndarray:
        """The number of each row's leaf in `tree_`."""
        return self.tree_.leaves(self._features(X), self._threads)

    def decision_path(self, X: MatrixLike, check_input: bool = True) -> SparseMatrix:
        """(rows, nodes), with a 1 for each node that a row passes."""
        return self.tree_.path_matrix(self.apply(X))

    def cost_complexity_pruning_path(
        self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None = None
    ) -> Bunch:
        """The values of `ccp_alpha` at which the tree shrinks, and its leaves' weighted impurity from each on.

        The arguments are those of `fit`, and this estimator stays as it is. The result has the arrays `ccp_alphas` and
        `impurities`.
        """
        costs, impurities = make_pruner(clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)._grown).path()
        return Bunch(ccp_alphas=costs, impurities=impurities)

    def rules(self, feature_names: Sequence[str] | None = None, max_depth: int | None = None) -> str:
        """The tree as nested conditions, in the names of the columns and levels that it was fitted on.

        Args:
            feature_names: A name for each column, in place of the data frame's or of x0, x1...
            max_depth: The depth at which nodes are shown as leaves. By default all are shown.
        """
        return self.tree_.rules(self._condition(feature_names, self._had_missing), self._outcome, max_depth)

    def decision_rules(self, X: MatrixLike, feature_names: Sequence[str] | None = None) -> list[list[str]]:
        """For each row, the conditions that it meets on the way to its leaf.

        Args:
            X: The rows, with the columns of the fit.
            feature_names: As for `rules`.
        """
        features = self._features(X)
        condition = self._condition(feature_names, self._had_missing | missing_columns(features))
        nodes, starts = self.tree_.paths(self.tree_.leaves(features))
        return [
            [condition(node, child == self.tree_.children_right[node]) for node, child in pairwise(path)]
            for path in np.split(nodes, starts[1:-1])
        ]

    def _condition(self, names: Sequence[str] | None, with_missing: np.ndarray) -> Callable[[int, bool], str]:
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
    """A classification tree (CART).

    It tries the midpoint of every two neighbouring values. Missing values, categories and sparse matrices need no
    preparation.

    Args:
        criterion: The impurity that splits reduce: "gini", or "entropy" or "log_loss", which are the same.
        splitter: "best" tries every threshold of each drawn column, and "random" one threshold, drawn uniformly.
        max_depth: The most splits between the root and a leaf, from 1. None sets no limit.
        min_samples_split: A node with fewer rows is a leaf. An int from 2, or a float in (0, 1], as a share of all
            rows.
        min_samples_leaf: The fewest rows on each side of a split. An int from 1, or a float in (0, 1), as a share of
            all rows.
        min_weight_fraction_leaf: The least share of the total weight on each side of a split, from 0 to 0.5.
        max_features: How many columns each node draws: an int, a float in (0, 1] as a share, "sqrt", "log2", or None
            for all. Drawing goes on until a column varies.
        random_state: An int or a RandomState makes the fit repeat, on any number of threads. None draws from NumPy's
            global generator.
        max_leaf_nodes: Grow best first, up to this many leaves, from 2. None grows depth first, with no limit.
        min_impurity_decrease: A split must lower the impurity, weighted by the node's share of the total weight, by at
            least this much. From 0.
        class_weight: Factors of the rows' weights: a dict from label to factor, "balanced" to give each class the same
            total, or None.
        ccp_alpha: The cost of a leaf in minimal cost-complexity pruning, from 0, which prunes nothing.
        monotonic_cst: Must be None: monotonic constraints are not supported.
        categorical_features: The columns to split by sets of levels: their names, their indices or a boolean mask;
            "from_dtype" for a data frame's category columns; or None for none.
        n_jobs: The number of threads. None and -1 use every available core, -2 all but one, and so on.

    Attributes:
        classes_: The sorted labels.
        n_classes_: The number of classes.
        tree_: The nodes, in scikit-learn's arrays. It is a copy, so editing it changes no prediction.
        max_features_: `max_features` as a number of columns.
        feature_importances_: Each column's share of the decrease in impurity.
        is_categorical_: Whether each column was taken as a category, or None if none was.
        n_features_in_: The number of columns.
        feature_names_in_: The columns' names, if X was a data frame whose names are all strings.
        n_outputs_: Always 1: a single tree takes one target.

    Examples:
        >>> from foldwise import DecisionTreeClassifier
        >>> X = [[1.0], [2.0], [3.0], [4.0]]
        >>> tree = DecisionTreeClassifier().fit(X, ["no", "no", "yes", "yes"])
        >>> print(tree.rules(["size"]))
        if size <= 2.5: no (100% of 2 rows)
        if size > 2.5: yes (100% of 2 rows)
    """

    _parameter_constraints: ClassVar = {
        **_CONSTRAINTS,
        "criterion": tree_base.CLASS_CRITERIA,
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }
    __metadata_request__predict_proba = _IGNORED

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
        random_state: int | np.random.RandomState | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: dict[object, float] | str | None = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        categorical_features: ArrayLike | None = "from_dtype",
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def predict(self, X: MatrixLike, check_input: bool = True) -> np.ndarray:
        """The heaviest class in each row's leaf; among equals, the first in `classes_`."""
        return super().predict(X)

    def predict_proba(self, X: MatrixLike, check_input: bool = True) -> np.ndarray:
        """(rows, classes): each class's share of the training weight in the row's leaf."""
        return super().predict_proba(X)


@sklearn.tree.DecisionTreeRegressor.register
class DecisionTreeRegressor(RegressorMixin, _DecisionTree):
    """A regression tree (CART).

    It tries the midpoint of every two neighbouring values. Missing values, categories and sparse matrices need no
    preparation.

    Args:
        criterion: "squared_error", or "friedman_mse", which chooses the same splits. "absolute_error" and "poisson" are
            refused.
        splitter: "best" tries every threshold of each drawn column, and "random" one threshold, drawn uniformly.
        max_depth: The most splits between the root and a leaf, from 1. None sets no limit.
        min_samples_split: A node with fewer rows is a leaf. An int from 2, or a float in (0, 1], as a share of all
            rows.
        min_samples_leaf: The fewest rows on each side of a split. An int from 1, or a float in (0, 1), as a share of
            all rows.
        min_weight_fraction_leaf: The least share of the total weight on each side of a split, from 0 to 0.5.
        max_features: How many columns each node draws: an int, a float in (0, 1] as a share, "sqrt", "log2", or None
            for all. Drawing goes on until a column varies.
        random_state: An int or a RandomState makes the fit repeat, on any number of threads. None draws from NumPy's
            global generator.
        max_leaf_nodes: Grow best first, up to this many leaves, from 2. None grows depth first, with no limit.
        min_impurity_decrease: A split must lower the impurity, weighted by the node's share of the total weight, by at
            least this much. From 0.
        ccp_alpha: The cost of a leaf in minimal cost-complexity pruning, from 0, which prunes nothing.
        monotonic_cst: Must be None: monotonic constraints are not supported.
        categorical_features: The columns to split by sets of levels: their names, their indices or a boolean mask;
            "from_dtype" for a data frame's category columns; or None for none.
        n_jobs: The number of threads. None and -1 use every available core, -2 all but one, and so on.

    Attributes:
        tree_: The nodes, in scikit-learn's arrays. It is a copy, so editing it changes no prediction.
        max_features_: `max_features` as a number of columns.
        feature_importances_: Each column's share of the decrease in impurity.
        is_categorical_: Whether each column was taken as a category, or None if none was.
        n_features_in_: The number of columns.
        feature_names_in_: The columns' names, if X was a data frame whose names are all strings.
        n_outputs_: Always 1: a single tree takes one target.

    Examples:
        >>> from foldwise import DecisionTreeRegressor
        >>> X = [[1.0], [2.0], [3.0], [4.0]]
        >>> tree = DecisionTreeRegressor(max_depth=1).fit(X, [1.0, 3.0, 10.0, 12.0])
        >>> tree.predict([[0.0], [5.0]]).tolist()
        [2.0, 11.0]
    """

    _parameter_constraints: ClassVar = {**_CONSTRAINTS, "criterion": tree_base.NUMBER_CRITERIA}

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
        random_state: int | np.random.RandomState | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        categorical_features: ArrayLike | None = "from_dtype",
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def predict(self, X: MatrixLike, check_input: bool = True) -> np.ndarray:
        """The weighted mean of the training targets in each row's leaf."""
        return self._predict(X)

    def _compute_partial_dependence_recursion(self, grid: np.ndarray, target_features: Sequence[int]) -> np.ndarray:
        """What `sklearn.inspection.partial_dependence` asks of a regression tree."""
        known = {}
        for column, values in zip(target_features, grid.T, strict=True):
            codes = self._codes.get(column)
            known[column] = np.array([codes.get(value, np.nan) for value in values] if codes else values, np.float64)
        return self.tree_.partial_dependence(known)
