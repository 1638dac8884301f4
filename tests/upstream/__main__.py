"""Run scikit-learn's own tests, from the installed package, against our classes.

    python -m tests.upstream [GROUP ...] [pytest's options]

The exit code is 0 when `known.py` accounts for every failure.
"""

import sys

import pytest


def tests_of(package, *names):
    return [f"{package}.tests.test_{name}" for name in names]


BOOSTING = "sklearn.ensemble._hist_gradient_boosting"
GROUPS = {
    "bayes": tests_of("sklearn", "naive_bayes"),
    "linear": tests_of(
        "sklearn.linear_model", "base", "ridge", "coordinate_descent", "sparse_coordinate_descent", "logistic"
    ),
    "neighbors": tests_of("sklearn.neighbors", "neighbors"),
    "tree": tests_of("sklearn.tree", "tree", "export", "split", "monotonic_tree"),
    "forest": tests_of("sklearn.ensemble", "forest", "weight_boosting"),
    "boosting": tests_of(BOOSTING, "gradient_boosting", "warm_start", "monotonic_constraints"),
    "svm": tests_of("sklearn.svm", "svm", "sparse"),
    "search": tests_of("sklearn.model_selection", "search"),
}

groups = [argument for argument in sys.argv[1:] if argument in GROUPS]
options = [argument for argument in sys.argv[1:] if argument not in GROUPS]
modules = [module for group in groups or GROUPS for module in GROUPS[group]]
quiet = ["-q", "-rN", "--tb=no", "--disable-warnings", "-p", "no:cacheprovider"]
sys.exit(pytest.main([*quiet, *options, "-p", "tests.upstream.plugin", "--pyargs", *modules]))
