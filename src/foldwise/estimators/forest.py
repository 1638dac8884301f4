"""Random forests and extra trees, under scikit-learn's names."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from foldwise.estimators.forest_base import ForestClassifier, ForestRegressor


class RandomForestClassifier(ForestClassifier):
    """A random forest (Breiman, 2001): the mean of deep trees, each grown on a bootstrap sample.

    A node tries at most 254 thresholds of a column, spread over its own range. Missing values, categories and sparse
    matrices need no preparation.

    Args:
        n_estimators: The number of trees, from 1.
        criterion: The impurity that splits reduce: "gini", or "entropy" or "log_loss", which are the same.
        max_depth: The most splits between the root and a leaf, from 1. None sets no limit.
        min_samples_split: A node with fewer rows is a leaf. An int from 2, or a float in (0, 1], as a share of all
            rows.
        min_samples_leaf: The fewest rows on each side of a split. An int from 1, or a float in (0, 1), as a share of
            all rows.
        min_weight_fraction_leaf: The least share of the total weight on each side of a split, from 0 to 0.5.
        max_features: How many columns each node draws: an int, a float in (0, 1] as a share, "sqrt", "log2", or None
            for all. Drawing goes on until a column varies.
        max_leaf_nodes: Grow best first, up to this many leaves, from 2. None grows depth first, with no limit.
        min_impurity_decrease: A split must lower the impurity, weighted by the node's share of the total weight, by at
            least this much. From 0.
        bootstrap: Whether each tree is grown on rows drawn with replacement. If not, each has all the rows.
        oob_score: Whether to score each row with the trees that did not draw it, by accuracy; or a function of (y,
            prediction) to score with. Needs `bootstrap`.
        n_jobs: The number of threads. None and -1 use every available core, -2 all but one, and so on.
        random_state: An int or a RandomState makes the fit repeat, on any number of threads. None draws from NumPy's
            global generator.
        verbose: If not 0, print the number of trees and nodes after a fit.
        warm_start: Whether `fit` keeps the existing trees, and adds more up to `n_estimators`.
        class_weight: Factors of the rows' weights: a dict from label to factor, or a list with a dict for each output;
            "balanced" to give each class the same total, or "balanced_subsample" to do so in each bootstrap sample; or
            None.
        ccp_alpha: The cost of a leaf in minimal cost-complexity pruning, from 0, which prunes nothing.
        max_samples: The size of each bootstrap sample: an int, a float above 0 as a share of the total weight, or None
            for the number of rows. Needs `bootstrap`.
        monotonic_cst: Must be None: monotonic constraints are not supported.
        categorical_features: The columns to split by sets of levels: their names, their indices or a boolean mask;
            "from_dtype" for a data frame's category columns; or None for none.
        voting: "soft" averages the trees' probabilities, and "hard" gives each tree one vote.

    Attributes:
        classes_: The sorted labels, or with several outputs a list of them.
        n_classes_: The number of classes, or with several outputs a list of them.
        estimator_: An unfitted tree with this forest's limits.
        estimators_: A copy of each tree, as an estimator.
        estimators_samples_: The indices of the rows that each tree drew.
        forests_: Only with several outputs: the forest of each, which holds the attributes about trees.
        feature_importances_: Each column's share of the decrease in impurity.
        oob_score_: With `oob_score`, the score of the out-of-bag predictions.
        oob_decision_function_: With `oob_score`, each training row's out-of-bag probabilities; NaN if every tree drew
            it.
        oob_curve_: With `oob_score`, the out-of-bag accuracy of the first 1, 2, ... trees.
        tree_correlation_: With `oob_score`, the correlation between two trees' errors on a row that neither drew. See
            `relative_error`.
        is_categorical_: Whether each column was taken as a category, or None if none was.
        n_features_in_: The number of columns.
        feature_names_in_: The columns' names, if X was a data frame whose names are all strings.
        n_outputs_: The number of columns of y.

    Examples:
        >>> from foldwise import RandomForestClassifier
        >>> X = [[row] for row in range(40)]
        >>> y = ["low"] * 20 + ["high"] * 20
        >>> model = RandomForestClassifier(n_estimators=20, random_state=0).fit(X, y)
        >>> model.predict([[3], [36]]).tolist()
        ['low', 'high']
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[[np.ndarray, np.ndarray], float] = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: dict[object, float] | list[dict[object, float]] | str | None = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        categorical_features: ArrayLike | None = "from_dtype",
        voting: str = "soft",
    ) -> None:
        self._keep(locals())


class RandomForestRegressor(ForestRegressor):
    """A random forest (Breiman, 2001): the mean of deep trees, each grown on a bootstrap sample.

    A node tries at most 254 thresholds of a column, spread over its own range. Missing values, categories and sparse
    matrices need no preparation.

    Args:
        n_estimators: The number of trees, from 1.
        criterion: "squared_error", or "friedman_mse", which chooses the same splits. "absolute_error" and "poisson" are
            refused.
        max_depth: The most splits between the root and a leaf, from 1. None sets no limit.
        min_samples_split: A node with fewer rows is a leaf. An int from 2, or a float in (0, 1], as a share of all
            rows.
        min_samples_leaf: The fewest rows on each side of a split. An int from 1, or a float in (0, 1), as a share of
            all rows.
        min_weight_fraction_leaf: The least share of the total weight on each side of a split, from 0 to 0.5.
        max_features: How many columns each node draws: an int, a float in (0, 1] as a share, "sqrt", "log2", or None
            for all. Drawing goes on until a column varies.
        max_leaf_nodes: Grow best first, up to this many leaves, from 2. None grows depth first, with no limit.
        min_impurity_decrease: A split must lower the impurity, weighted by the node's share of the total weight, by at
            least this much. From 0.
        bootstrap: Whether each tree is grown on rows drawn with replacement. If not, each has all the rows.
        oob_score: Whether to score each row with the trees that did not draw it, by R²; or a function of (y,
            prediction) to score with. Needs `bootstrap`.
        n_jobs: The number of threads. None and -1 use every available core, -2 all but one, and so on.
        random_state: An int or a RandomState makes the fit repeat, on any number of threads. None draws from NumPy's
            global generator.
        verbose: If not 0, print the number of trees and nodes after a fit.
        warm_start: Whether `fit` keeps the existing trees, and adds more up to `n_estimators`.
        ccp_alpha: The cost of a leaf in minimal cost-complexity pruning, from 0, which prunes nothing.
        max_samples: The size of each bootstrap sample: an int, a float above 0 as a share of the total weight, or None
            for the number of rows. Needs `bootstrap`.
        monotonic_cst: Must be None: monotonic constraints are not supported.
        categorical_features: The columns to split by sets of levels: their names, their indices or a boolean mask;
            "from_dtype" for a data frame's category columns; or None for none.

    Attributes:
        estimator_: An unfitted tree with this forest's limits.
        estimators_: A copy of each tree, as an estimator.
        estimators_samples_: The indices of the rows that each tree drew.
        forests_: Only with several outputs: the forest of each, which holds the attributes about trees.
        feature_importances_: Each column's share of the decrease in impurity.
        oob_score_: With `oob_score`, the score of the out-of-bag predictions.
        oob_prediction_: With `oob_score`, each training row's out-of-bag prediction; NaN if every tree drew it.
        oob_curve_: With `oob_score`, the out-of-bag R² of the first 1, 2, ... trees.
        tree_correlation_: With `oob_score`, the correlation between two trees' errors on a row that neither drew. See
            `relative_error`.
        is_categorical_: Whether each column was taken as a category, or None if none was.
        n_features_in_: The number of columns.
        feature_names_in_: The columns' names, if X was a data frame whose names are all strings.
        n_outputs_: The number of columns of y.

    Examples:
        >>> from foldwise import RandomForestRegressor
        >>> X = [[row] for row in range(40)]
        >>> y = [1.0] * 20 + [5.0] * 20
        >>> model = RandomForestRegressor(n_estimators=20, random_state=0).fit(X, y)
        >>> model.predict([[3], [36]]).round(1).tolist()
        [1.0, 5.0]
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[[np.ndarray, np.ndarray], float] = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        categorical_features: ArrayLike | None = "from_dtype",
    ) -> None:
        self._keep(locals())


class ExtraTreesClassifier(ForestClassifier):
    """Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006): the mean of trees with random thresholds.

    A node draws one threshold for each of its columns, and takes the best. Missing values, categories and sparse
    matrices need no preparation.

    Args:
        n_estimators: The number of trees, from 1.
        criterion: The impurity that splits reduce: "gini", or "entropy" or "log_loss", which are the same.
        max_depth: The most splits between the root and a leaf, from 1. None sets no limit.
        min_samples_split: A node with fewer rows is a leaf. An int from 2, or a float in (0, 1], as a share of all
            rows.
        min_samples_leaf: The fewest rows on each side of a split. An int from 1, or a float in (0, 1), as a share of
            all rows.
        min_weight_fraction_leaf: The least share of the total weight on each side of a split, from 0 to 0.5.
        max_features: How many columns each node draws: an int, a float in (0, 1] as a share, "sqrt", "log2", or None
            for all. Drawing goes on until a column varies.
        max_leaf_nodes: Grow best first, up to this many leaves, from 2. None grows depth first, with no limit.
        min_impurity_decrease: A split must lower the impurity, weighted by the node's share of the total weight, by at
            least this much. From 0.
        bootstrap: Whether each tree is grown on rows drawn with replacement. If not, each has all the rows.
        oob_score: Whether to score each row with the trees that did not draw it, by accuracy; or a function of (y,
            prediction) to score with. Needs `bootstrap`.
        n_jobs: The number of threads. None and -1 use every available core, -2 all but one, and so on.
        random_state: An int or a RandomState makes the fit repeat, on any number of threads. None draws from NumPy's
            global generator.
        verbose: If not 0, print the number of trees and nodes after a fit.
        warm_start: Whether `fit` keeps the existing trees, and adds more up to `n_estimators`.
        class_weight: Factors of the rows' weights: a dict from label to factor, or a list with a dict for each output;
            "balanced" to give each class the same total, or "balanced_subsample" to do so in each bootstrap sample; or
            None.
        ccp_alpha: The cost of a leaf in minimal cost-complexity pruning, from 0, which prunes nothing.
        max_samples: The size of each bootstrap sample: an int, a float above 0 as a share of the total weight, or None
            for the number of rows. Needs `bootstrap`.
        monotonic_cst: Must be None: monotonic constraints are not supported.
        categorical_features: The columns to split by sets of levels: their names, their indices or a boolean mask;
            "from_dtype" for a data frame's category columns; or None for none.
        voting: "soft" averages the trees' probabilities, and "hard" gives each tree one vote.

    Attributes:
        classes_: The sorted labels, or with several outputs a list of them.
        n_classes_: The number of classes, or with several outputs a list of them.
        estimator_: An unfitted tree with this forest's limits.
        estimators_: A copy of each tree, as an estimator.
        estimators_samples_: The indices of the rows that each tree drew.
        forests_: Only with several outputs: the forest of each, which holds the attributes about trees.
        feature_importances_: Each column's share of the decrease in impurity.
        oob_score_: With `oob_score`, the score of the out-of-bag predictions.
        oob_decision_function_: With `oob_score`, each training row's out-of-bag probabilities; NaN if every tree drew
            it.
        oob_curve_: With `oob_score`, the out-of-bag accuracy of the first 1, 2, ... trees.
        tree_correlation_: With `oob_score`, the correlation between two trees' errors on a row that neither drew. See
            `relative_error`.
        is_categorical_: Whether each column was taken as a category, or None if none was.
        n_features_in_: The number of columns.
        feature_names_in_: The columns' names, if X was a data frame whose names are all strings.
        n_outputs_: The number of columns of y.

    Examples:
        >>> from foldwise import ExtraTreesClassifier
        >>> X = [[row] for row in range(40)]
        >>> y = ["low"] * 20 + ["high"] * 20
        >>> model = ExtraTreesClassifier(n_estimators=20, random_state=0).fit(X, y)
        >>> model.predict([[3], [36]]).tolist()
        ['low', 'high']
    """

    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | Callable[[np.ndarray, np.ndarray], float] = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: dict[object, float] | list[dict[object, float]] | str | None = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        categorical_features: ArrayLike | None = "from_dtype",
        voting: str = "soft",
    ) -> None:
        self._keep(locals())


class ExtraTreesRegressor(ForestRegressor):
    """Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006): the mean of trees with random thresholds.

    A node draws one threshold for each of its columns, and takes the best. Missing values, categories and sparse
    matrices need no preparation.

    Args:
        n_estimators: The number of trees, from 1.
        criterion: "squared_error", or "friedman_mse", which chooses the same splits. "absolute_error" and "poisson" are
            refused.
        max_depth: The most splits between the root and a leaf, from 1. None sets no limit.
        min_samples_split: A node with fewer rows is a leaf. An int from 2, or a float in (0, 1], as a share of all
            rows.
        min_samples_leaf: The fewest rows on each side of a split. An int from 1, or a float in (0, 1), as a share of
            all rows.
        min_weight_fraction_leaf: The least share of the total weight on each side of a split, from 0 to 0.5.
        max_features: How many columns each node draws: an int, a float in (0, 1] as a share, "sqrt", "log2", or None
            for all. Drawing goes on until a column varies.
        max_leaf_nodes: Grow best first, up to this many leaves, from 2. None grows depth first, with no limit.
        min_impurity_decrease: A split must lower the impurity, weighted by the node's share of the total weight, by at
            least this much. From 0.
        bootstrap: Whether each tree is grown on rows drawn with replacement. If not, each has all the rows.
        oob_score: Whether to score each row with the trees that did not draw it, by R²; or a function of (y,
            prediction) to score with. Needs `bootstrap`.
        n_jobs: The number of threads. None and -1 use every available core, -2 all but one, and so on.
        random_state: An int or a RandomState makes the fit repeat, on any number of threads. None draws from NumPy's
            global generator.
        verbose: If not 0, print the number of trees and nodes after a fit.
        warm_start: Whether `fit` keeps the existing trees, and adds more up to `n_estimators`.
        ccp_alpha: The cost of a leaf in minimal cost-complexity pruning, from 0, which prunes nothing.
        max_samples: The size of each bootstrap sample: an int, a float above 0 as a share of the total weight, or None
            for the number of rows. Needs `bootstrap`.
        monotonic_cst: Must be None: monotonic constraints are not supported.
        categorical_features: The columns to split by sets of levels: their names, their indices or a boolean mask;
            "from_dtype" for a data frame's category columns; or None for none.

    Attributes:
        estimator_: An unfitted tree with this forest's limits.
        estimators_: A copy of each tree, as an estimator.
        estimators_samples_: The indices of the rows that each tree drew.
        forests_: Only with several outputs: the forest of each, which holds the attributes about trees.
        feature_importances_: Each column's share of the decrease in impurity.
        oob_score_: With `oob_score`, the score of the out-of-bag predictions.
        oob_prediction_: With `oob_score`, each training row's out-of-bag prediction; NaN if every tree drew it.
        oob_curve_: With `oob_score`, the out-of-bag R² of the first 1, 2, ... trees.
        tree_correlation_: With `oob_score`, the correlation between two trees' errors on a row that neither drew. See
            `relative_error`.
        is_categorical_: Whether each column was taken as a category, or None if none was.
        n_features_in_: The number of columns.
        feature_names_in_: The columns' names, if X was a data frame whose names are all strings.
        n_outputs_: The number of columns of y.

    Examples:
        >>> from foldwise import ExtraTreesRegressor
        >>> X = [[row] for row in range(40)]
        >>> y = [1.0] * 20 + [5.0] * 20
        >>> model = ExtraTreesRegressor(n_estimators=20, random_state=0).fit(X, y)
        >>> model.predict([[3], [36]]).round(1).tolist()
        [1.0, 5.0]
    """

    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | Callable[[np.ndarray, np.ndarray], float] = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        categorical_features: ArrayLike | None = "from_dtype",
    ) -> None:
        self._keep(locals())
