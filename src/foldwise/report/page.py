"""The report on a run."""

from typing import Any

import numpy as np

from foldwise.fitted.insights import Insights
from foldwise.fitted.record import Fitted
from foldwise.fitted.regions import drawable
from foldwise.report.curves import classes_view, validated
from foldwise.report.explanations import explanations_view
from foldwise.report.leaderboard import leaderboard_view
from foldwise.report.recipe import recipe_view
from foldwise.report.regions import regions_view
from foldwise.report.rendering import Page, render
from foldwise.report.residuals import residuals_view
from foldwise.report.verdict import verdict_view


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
