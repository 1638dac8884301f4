"""The diagnostics that a run stores."""

import logging
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from foldwise.explain import diagnoses
from foldwise.explain.background import summarise
from foldwise.explain.coefficients import extract_coefficients
from foldwise.explain.columns import input_columns
from foldwise.explain.dependence import has_curve, trace_dependence
from foldwise.explain.importance import by_importance, measure_importances
from foldwise.explain.keywords import measure_keywords
from foldwise.explain.learning_curve import learning_curve_of
from foldwise.explain.losses import weights_of
from foldwise.explain.rules import extract_rules
from foldwise.explain.segments import worst_segments
from foldwise.explain.study import Study, allowance
from foldwise.fitted.insights import Insights, PartialDependence
from foldwise.fitted.record import Fitted
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.threads import map_tasks

CURVES = 6
# Shares of the allowance. The other parts are small.
_IMPORTANCES, _LEARNING, _DEPENDENCE, _KEYWORDS = 0.65, 0.27, 0.08, 0.3
_HELD_OUT = "training rows", "the chosen model, fitted without that row,"

logger = logging.getLogger(__name__)


@one_blas_thread()
def compute_insights(fitted: Fitted, study: Study) -> Insights:
    rows, seed, work = study.rows, study.seed, allowance(study.rows.inputs)
    # Rows that two repeats hold out would count as independent.
    held_out = [(split.held_out, blend) for split, blend in study.folds if split.repeat == study.folds[0][0].repeat]
    importances = _attempt(
        "importances", lambda: measure_importances(fitted, rows, held_out, _IMPORTANCES * work, seed, study.threads)
    )
    order = by_importance(fitted, importances)
    parts: dict[str, Callable[[], Any]] = {
        "learning curve": lambda: learning_curve_of(fitted, study, _LEARNING * work),
        "partial dependence": lambda: _leading_dependence(fitted, study, order, _DEPENDENCE * work),
        "coefficients": lambda: extract_coefficients(fitted, rows, seed),
        "rules": lambda: extract_rules(fitted, rows, order, seed),
        "worst segments": lambda: worst_segments(fitted, rows, order, seed),
        "diagnoses": lambda: [
            *diagnoses.about_gap(fitted),
            *diagnoses.about_confidence(fitted),
            *diagnoses.about_families(fitted, study),
        ],
        "typical values": lambda: summarise(rows.inputs, seed, rows.min_count),
        "keywords": lambda: measure_keywords(fitted, rows.inputs, held_out, order, _KEYWORDS * work, _HELD_OUT),
    }
    results = map_tasks(lambda part: _attempt(*part), parts.items(), study.threads)
    learning, dependence, coefficients, rules, segments, found, background, keywords = results
    found = [*(found or ()), *(diagnoses.about_learning(learning) if learning else ())]
    found += diagnoses.about_segments(segments or ())
    found.sort(key=lambda diagnosis: not diagnosis.is_worry)
    curve = learning.curve if learning else None
    return Insights(
        importances, dependence or (), coefficients, rules, curve, segments or (), tuple(found), background, keywords
    )


def _leading_dependence(fitted: Fitted, study: Study, order: list[int], work: float) -> tuple[PartialDependence, ...]:
    columns, rows = input_columns(fitted.schema), study.rows
    indices = [index for index in order if has_curve(columns[index])][:CURVES]
    curves = trace_dependence(fitted, rows.inputs, weights_of(rows), indices, work, study.seed, 1, rows.min_count)
    return tuple(curve for curve in curves if any(min(line) < max(line) for line in curve.responses))


def _attempt(name: str, part: Callable[[], Any]) -> Any:
    """A member may fail on a sample or on mixed rows, and that must not cost the user a finished model."""
    try:
        return part()
    except CancelledError:
        raise
    except Exception as error:
        logger.warning("The explanations lack the %s: %s", name, error, exc_info=logger.isEnabledFor(logging.DEBUG))
        return None
