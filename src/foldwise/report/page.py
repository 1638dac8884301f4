"""The report on a run: its sections, the leaderboard on one scale, and the calls that give the model again."""

from statistics import median

import numpy as np

from foldwise.fitted.insights import Insights
from foldwise.fitted.leaderboard import NAMED, Ranking
from foldwise.fitted.options import OmittedOption, restored
from foldwise.fitted.record import Fitted
from foldwise.fitted.regions import drawable
from foldwise.report.charts import Scale
from foldwise.report.curves import classes_view, out_of_fold_outcome
from foldwise.report.explanations import explanations_view
from foldwise.report.regions import regions_view
from foldwise.report.rendering import Context, Page, render
from foldwise.report.residuals import residuals_view
from foldwise.report.verdict import verdict_view

_MAX_ROWS = 20
_STRAGGLING = 4
_ERRORS = 2  # standard errors on each side of a mean


def report_page(fitted: Fitted, rows: bool = True) -> Page:
    """With `rows=False` the page has no dot for any single row."""
    results, outcome, insights = fitted.results, out_of_fold_outcome(fitted), fitted.insights or Insights()
    validated_rows = len(np.unique(fitted.out_of_fold.rows))
    if fitted.target.is_regression:
        quality = residuals_view(fitted, outcome, rows)
    else:
        quality = classes_view(fitted, outcome, validated_rows)
    context: Context = {
        "fitted": fitted,
        "target": fitted.target,
        "results": results,
        "setup": results.setup,
        "ranking": results.ranking,
        "decision": fitted.decision,
        "insights": insights,
        "rows": rows,
        "validated_rows": validated_rows,
        "is_weighted": bool(np.ptp(fitted.out_of_fold.weight)),
        "drawable": len(drawable(fitted.schema)),
        "verdict": verdict_view(fitted, outcome),
        "regions": fitted.regions and regions_view(fitted.regions, rows),
        "board": leaderboard_view(results.ranking),
        "quality": quality,
        "reasons": explanations_view(insights, fitted.target),
        "recipe": recipe_view(fitted),
    }
    return render("report.html", context)


def leaderboard_view(ranking: Ranking) -> Context:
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


def recipe_view(fitted: Fitted) -> Context:
    results, later = fitted.results, []
    if results.is_refit:
        ranking = results.ranking
        later.append(f".refit(rows{f', candidate={ranking.chosen!r}' if ranking.prefer == NAMED else ''})")
    if (prevalence := _prevalence(fitted)) != restored(results.options.get("prevalence")) and results.test is None:
        later.append(f".with_prevalence({prevalence})")
    options = {
        name: name if isinstance(one, OmittedOption) else repr(restored(one)) for name, one in results.options.items()
    }
    return {"target": repr(fitted.target.name), "options": options, "later": later}


def _prevalence(fitted: Fitted) -> list[float] | float | None:
    prevalence, positive = fitted.decision.prevalence, fitted.target.positive
    if prevalence is None or prevalence.real is None:
        return None
    shares = [float(f"{share:.12g}") for share in prevalence.real]
    return shares if positive is None else shares[positive]
