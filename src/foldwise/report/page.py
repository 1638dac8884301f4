"""The report on a run: its sections, and the leaderboard on one scale."""

from collections.abc import Mapping
from statistics import median

import numpy as np
from markupsafe import escape

from foldwise.families.kept_rows import describe_kept_rows, rows_kept_by
from foldwise.fitted.insights import Insights
from foldwise.fitted.leaderboard import Ranking
from foldwise.fitted.record import Fitted, validated_outcome
from foldwise.report.charts import Scale
from foldwise.report.curves import classes_view
from foldwise.report.explanations import explanations_view
from foldwise.report.figures import validated_count
from foldwise.report.regions import regions_view
from foldwise.report.rendering import Context, Page, render
from foldwise.report.reproduce import reproduction
from foldwise.report.residuals import residuals_view
from foldwise.report.verdict import verdict_of

_MAX_ROWS = 20
_STRAGGLING = 4
_ERRORS = 2  # standard errors on each side of a mean


def report_page(fitted: Fitted, rows: bool = True, files: Mapping[str, str] | None = None) -> Page:
    """With `rows=False` the page has no dot for any single row. `files` are from `file_names`."""
    results, insights = fitted.results, fitted.insights or Insights()
    outcome = validated_outcome(fitted.validated, fitted.pipeline)
    validated_rows, keepers = validated_count(fitted), rows_kept_by(fitted)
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
        "files": files,
        "validated_rows": validated_rows,
        "is_weighted": bool(np.ptp(fitted.validated.weight)),
        "verdict": verdict_of(fitted),
        "kept_rows": describe_kept_rows(keepers) if keepers else "",
        "regions": fitted.regions and regions_view(fitted.regions, rows),
        "board": leaderboard_view(results.ranking),
        "quality": quality,
        "reasons": explanations_view(insights, fitted.target),
        "code": escape(reproduction(fitted, rows, files or {})),  # as markup, which is never cut short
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
