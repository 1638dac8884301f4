"""Why each of scikit-learn's tests fails on our classes. docs/differences.md states all but the private causes."""

import re
from typing import NamedTuple

MISSING, DELIBERATE, PRIVATE = KINDS = "missing feature", "deliberate difference", "needs private parts"
UNEXPLAINED = "unexplained"


class Cause(NamedTuple):
    kind: str
    reason: str
    error: str  # a pattern, so that a listed test that fails in a new way is not excused
    tests: str = ""  # their names, less "test_"; or any test


def refused(parameter: str, owner: str = r"\w+") -> str:
    return f"The '{parameter}' parameter of {owner} must be"


def fails(*statements: str) -> str:
    """A failed assertion is excused only in a statement that holds one of these."""
    return f"^AssertionError.* in the statement .*({'|'.join(map(re.escape, statements))})"


NO_ERROR, NO_WARNING = "DID NOT RAISE", "DID NOT WARN"
TREES = r"(DecisionTree|RandomForest|ExtraTrees)\w+"

CAUSES = [
    # Any estimator
    Cause(PRIVATE, "reads a private attribute", r"has no attribute '_[a-z]"),
    Cause(DELIBERATE, "no warnings of scikit-learn's deprecations", "DID NOT WARN.*FutureWarning"),
    Cause(MISSING, "set_callbacks", "no attribute 'set_callbacks'"),
    Cause(MISSING, "set_callbacks", NO_WARNING, "logistic_regression_callback_support_warning"),
    Cause(MISSING, "pickles of the other byte order", "TypingError", "different_endianness_pickle"),
    Cause(DELIBERATE, "threads of our own, not joblib's", fails("ba.count > 0"), "backend_respected"),
    Cause(DELIBERATE, "a failed fit leaves the estimator unfitted", "NotFittedError", "categoricalnb"),
    Cause(DELIBERATE, "a failed fit leaves the estimator unfitted", NO_ERROR, "discretenb_provide_prior"),
    Cause(
        DELIBERATE, "takes what only scikit-learn's solvers cannot", f"{NO_ERROR}|{NO_WARNING}",
        """huge_allocations missing_value_errors raises_value_error_if_positive_and_sparse check_input_false
        ridge_fit_intercept_sparse_error ridge_fit_intercept_sparse_sag ridge_positive_error_test lasso_alpha_warning
        check_solver_option large_sparse_matrix liblinear_with_large_values liblinear_multiclass_raises
        neighbors_minkowski_semimetric_algo_warn neighbors_minkowski_semimetric_algo_error predict_sparse_ball_kd_tree
        neighbors_validate_parameters neighbors_metrics bad_input linearsvc_parameters sparse_precomputed""",
    ),
    Cause(
        DELIBERATE, "iterations are those of our solvers",
        f"{NO_WARNING}.*ConvergenceWarning|" + fails("n_iter", "(clf2.coef_, clf", "predict_proba"),
        """n_iter lbfgs_solver_error max_iter warm_start warm_start_convergence warm_start_newton_solver zero_max_iter
        libsvm_convergence_warnings linear_svm_convergence_warnings newton_cholesky_fallback_to_lbfgs""",
    ),
    # Trees, forests and AdaBoost
    Cause(MISSING, "trees: monotonic_cst", refused("monotonic_cst", TREES)),
    Cause(MISSING, "trees: absolute_error and poisson", refused("criterion") + ".*Got '(absolute|poisson)"),
    Cause(MISSING, "a single tree: several outputs", r"DecisionTree\w+ takes one target"),
    Cause(MISSING, "a single tree: several outputs", refused("class_weight"), "class_weights"),
    Cause(MISSING, "forests: trees that several outputs share", "each has its own trees"),
    Cause(DELIBERATE, "forests: a warm start keeps its outputs", NO_WARNING, "class_weight_errors"),
    Cause(PRIVATE, "passes an object of a private class", r"Got <sklearn\.(tree\._criterion|_loss)|'orig_tree'"),
    Cause(
        DELIBERATE, "trees: features are not rounded",
        f"{NO_ERROR}|" + fails("feature_importances_[0]"), "almost_constant_feature big_input",
    ),
    Cause(
        DELIBERATE, "an ensemble's trees have no seeds",
        fails("new_tree_values", "est.random_state"), "estimators_samples iris",
    ),
    Cause(DELIBERATE, "AdaBoost's weights cannot overflow", NO_WARNING, "sample_weights_infinite"),
    Cause(
        DELIBERATE, "trees: a seed picks another of two equal splits",
        fails("contents1 == contents2", "expected_report", "first feat"),
        """graphviz_toy graphviz_feature_class_names_array_support export_text plot_tree_entropy plot_tree_gini
        export_text_feature_class_names_array_support""",
    ),
    Cause(
        DELIBERATE, "trees: any levels, with sparse X, many classes or a warm start", NO_ERROR,
        """error no_sparse_with_categorical predict_sparse_int64_indices_raises extratrees_high_cardinality_categorical
        decision_tree_best_splitter_rejects_categorical_limits warm_start_with_categorical_features_raises""",
    ),
    Cause(
        DELIBERATE, "trees: a random split of levels does not hash them",
        fails("SPLIT_CATEGORICAL_HASH", "n_leaves == X.shape[0]", "child_indices.mean"),
        """random_splitter_high_cardinality_categorical random_splitter_categorical_no_empty_child_underfitting
        random_categorical_split_unbiased_public_api""",
    ),
    Cause(
        DELIBERATE, "forests: a seed draws other bootstraps", fails("non_missing_prediction, [0]"),
        "fit_categorical_missing_and_unknown_values",
    ),
    # Boosting
    Cause(
        DELIBERATE, "boosting: any number of levels", NO_ERROR,
        "categorical_bad_encoding_errors dataframe_categorical_errors",
    ),
    Cause(
        DELIBERATE, "boosting: other rows are held out",
        fails("n_iter_"), "X_val_in_fit early_stopping_classification",
    ),
    # Grid search
    Cause(
        DELIBERATE, "search: a score's last digit",
        fails("np.testing.assert_equal(", "getattr(mycv, attr)"),
        "grid_search_cv_results_multimetric custom_run_search",
    ),
    # Linear models
    Cause(DELIBERATE, "linear: results are float64", r"assert dtype\('float64'\) == .*float32"),
    Cause(
        DELIBERATE, "linear: X is never changed", fails("original_X"),
        "inplace_data_preprocessing enet_copy_X_False_check_input_False",
    ),
    Cause(
        DELIBERATE, "linear: solver, precompute and random_state are hints", f"'cholesky' ==|{NO_ERROR}|{NO_WARNING}",
        "ridge_regression elasticnet_precompute_incorrect_gram overridden_gram_matrix liblinear_dual_random_state",
    ),
    Cause(
        DELIBERATE, "linear: a fit stops elsewhere within tol", fails("dual_gap_", "clf1.coef_[0]", "(s1, s2"),
        """lasso_dual_gap 1d_multioutput_enet_and_multitask_enet_cv 1d_multioutput_lasso_and_multitask_lasso_cv
        search_cv_sample_weight_equivalence""",
    ),
    Cause(DELIBERATE, "logistic: every solver takes many classes", fails("multi_class is False"), "tags"),
    Cause(MISSING, "linear: the array API", fails("array_api_support"), "ridge_array_api_support_tag"),
    Cause(DELIBERATE, "logistic: the intercept is never penalised", "intercept_scaling is not supported"),
    Cause(
        DELIBERATE, "linear: an unknown keyword is Python's TypeError", "unexpected keyword",
        """path_unknown_parameter enet_cd_screening_with_warm_start_at_optimum
        passing_params_without_enabling_metadata_routing
        logistic_regression_passing_params_without_enabling_metadata_routing""",
    ),
    Cause(
        DELIBERATE, "linear: groups need no routing", NO_ERROR,
        "cv_estimators_reject_params_with_no_routing_enabled",
    ),
    Cause(
        MISSING, "LogisticRegressionCV: metadata routing", fails("lr_cv1.scores_"),
        "lr_cv_scores_differ_when_sample_weight_is_requested",
    ),
    Cause(MISSING, "LassoCV: refusing strings among the alphas", NO_ERROR, "lassocv_alphas_validation"),
    Cause(MISSING, "linear: a path of several targets", "there is no multi-task penalty"),
    Cause(
        PRIVATE, "calls or replaces a private function", "_log_reg_scoring_path|assert 0 > 0",
        "logistic_cv_multinomial_score lassoCV_does_not_set_precompute",
    ),
    # Neighbours
    Cause(MISSING, "neighbours: nan_euclidean, DistanceMetric objects", refused("metric") + ".*Got ('nan_|<sklearn)"),
    Cause(MISSING, "neighbours: a precomputed sparse graph", "not a sparse graph"),
    Cause(MISSING, "neighbours: a warning that p is given twice", NO_WARNING, "metric_params_interface"),
    Cause(MISSING, "neighbours: fitting on a fitted search or tree", "got scalar array", "unsupervised_inputs"),
    Cause(
        PRIVATE, "asks for a private base class", "n_neighbors <= n_samples_fit",
        "neigh_predictions_algorithm_agnosticity",
    ),
    Cause(
        DELIBERATE, "neighbours: radius_neighbors always sorts", f"{NO_ERROR}|" + fails("list_check[ind]"),
        "radius_neighbors_sort_results k_and_radius_neighbors_train_is_not_query k_and_radius_neighbors_duplicates",
    ),
    # Support vector machines
    Cause(MISSING, "LinearSVC: crammer_singer", refused("multi_class", "LinearSVC")),
    Cause(
        DELIBERATE, "SVM: kernels stop apart within tol",
        fails("dual_coef_"), "precomputed svc_clone_with_callable_kernel",
    ),
    Cause(DELIBERATE, "SVM: a kernel's wrong shape is refused in fit", "inconsistent numbers of samples", "svr_errors"),
    Cause(DELIBERATE, "SVM: negative weights are refused", "Negative values in data passed to `sample_weight`"),
    Cause(PRIVATE, "sets a private attribute", fails("[[-0.1, -0.1]]"), "tweak_params"),
]  # fmt: skip


def explain(test: str, error: str) -> tuple[str, str]:
    """The kind and the reason, for a test function's name and its error."""
    for cause in CAUSES:
        if (not cause.tests or test.removeprefix("test_") in cause.tests.split()) and re.search(cause.error, error):
            return cause.kind, cause.reason
    return UNEXPLAINED, "fix it, or add it to known.py and docs/differences.md"
