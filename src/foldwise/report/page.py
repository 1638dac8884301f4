"""The report on a run: its sections, the leaderboard on one scale, and the calls that give the model again."""

from typing import Any

import numpy as np

from foldwise.fitted.insights import Insights
from foldwise.fitted.record import Fitted
from foldwise.fitted.regions import drawable
from foldwise.report.curves import classes_view, validated
from foldwise.report.explanations import explanations_view
from foldwise.report.regions import regions_view
from foldwise.report.rendering import Page, render
from foldwise.report.residuals import residuals_view
from foldwise.report.verdict import verdict_view

from statistics import median
from typing import Any

from foldwise.report.charts import Scale
from foldwise.selection.standings import Ranking

from typing import Any

from foldwise.fitted.record import Fitted
from foldwise.selection.standings import NAMED

_MAX_ROWS = 20
_STRAGGLING = 4
_ERRORS = 2  # standard errors on each side of a mean
# The command line passes every flag, also those that were left out.
_UNSET = ("None", "{}", "[]", "()")
_OFF_BY_DEFAULT = ("pad_rows", "rename_repeats")


def report_page(fitted: Fitted, rows: bool = True) -> Page:
    """With `rows=False` the page has no dot for any single row."""
    results, outcome, insights = fitted.results, validated(fitted), fitted.insights or Insights()
    validated_rows = len(np.unique(results.out_of_fold.rows))
    if fitted.target.task == "regression":
        quality = residuals_view(fitted, outcome, rows)
    else:
        quality = classes_view(fitted, outcome, validated_rows)
    context: dict[str, Any] = {
        "fitted": fitted,
        "target": fitted.target,
        "results": results,
        "setup": results.setup,
        "ranking": results.ranking,
        "decision": fitted.decision,
        "insights": insights,
        "rows": rows,
        "validated_rows": validated_rows,
        "is_weighted": bool(np.ptp(results.out_of_fold.weight)),
        "drawable": len(drawable(fitted.schema)),
        "verdict": verdict_view(fitted, outcome),
        "regions": fitted.regions and regions_view(fitted.regions, rows),
        "board": leaderboard_view(results.ranking),
        "quality": quality,
        "reasons": explanations_view(insights, fitted.target),
        "recipe": recipe_view(fitted),
    }
    return render("report.html", context)


def leaderboard_view(ranking: Ranking) -> dict[str, Any]:
    """Each family's best, and the chosen candidate."""
    best = {entry.family: entry.name for entry in reversed(ranking.leaderboard)}
    names = {*best.values(), ranking.chosen}
    leading = [entry for entry in ranking.leaderboard if entry.name in names][:_MAX_ROWS]
    gaps = [abs(entry.cv_mean - leading[0].cv_mean) for entry in leading]
    # A straggler on the scale would squeeze the contenders' error bars into a dot.
    reach = _STRAGGLING * max(median(gaps), _ERRORS * leading[0].cv_se)
    near = [entry for entry, gap in zip(leading, gaps, strict=True) if entry.tied or gap <= reach]
    values = [entry.cv_mean + side * _ERRORS * entry.cv_se for entry in near for side in (-1, 1)]
    values += [entry.train_score for entry in near if entry.train_score is not None]
    typical = median(abs(entry.cv_mean) for entry in near)
    return {"leading": leading, "scale": Scale.around("", values), "errors": _ERRORS, "typical": typical / 2}


def recipe_view(fitted: Fitted) -> dict[str, Any]:
    results, later = fitted.results, []
    if results.is_refit:
        ranking = results.ranking
        later.append(f".refit(rows{f', candidate={ranking.chosen!r}' if ranking.prefer == NAMED else ''})")
    if (prevalence := _prevalence(fitted)) != results.options.get("prevalence", "None") and results.test is None:
        later.append(f".with_prevalence({prevalence})")
    options = {
        name: text
        for name, text in results.options.items()
        if text not in _UNSET and not (name in _OFF_BY_DEFAULT and text == "False")
    }
    return {"target": repr(fitted.target.name), "options": options, "later": later}


def _prevalence(fitted: Fitted) -> str:
    prevalence, positive = fitted.decision.prevalence, fitted.target.positive
    if prevalence is None or prevalence.real is None:
        return "None"
    shares = [float(f"{share:.12g}") for share in prevalence.real]
    return repr(shares if positive is None else shares[positive])
