"""The private names of scikit-learn that foldwise uses. No other module imports one, and any release may move one.

Each is imported on first use, since some of their modules take a long time to load.
"""

from importlib import import_module
from typing import Any

HOMES = {
    "sklearn.base": ("_fit_context",),
    "sklearn.ensemble._weight_boosting": ("AdaBoostClassifier",),
    "sklearn.linear_model._base": ("LinearClassifierMixin", "SparseCoefMixin"),
    "sklearn.metrics._scorer": ("_BaseScorer", "_MultimetricScorer", "_PassthroughScorer"),
    "sklearn.metrics.pairwise": ("PAIRWISE_BOOLEAN_FUNCTIONS", "_VALID_METRICS"),
    "sklearn.model_selection._validation": (
        "_fit_and_score",
        "_insert_error_scores",
        "_score",
        "_warn_or_raise_about_fit_failures",
    ),
    "sklearn.utils": ("_safe_indexing",),
    "sklearn.utils._param_validation": (
        "HasMethods",
        "Interval",
        "RealNotInt",
        "StrOptions",
        "validate_parameter_constraints",
    ),
    "sklearn.utils.multiclass": ("_ovr_decision_function",),
    "sklearn.utils.validation": ("_check_method_params", "_check_monotonic_cst", "_check_sample_weight", "_check_y"),
}
_HOME_OF = {name: module for module, names in HOMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(name)
    return getattr(import_module(_HOME_OF[name]), name)
