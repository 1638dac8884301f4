"""The leaderboard's rows, on one scale."""

from statistics import median
from typing import Any

from foldwise.report.charts import Scale
from foldwise.selection.standings import Ranking

_MAX_ROWS = 20
_STRAGGLING = 4
_ERRORS = 2  # standard errors on each side of a mean


def leaderboard_view(ranking: Ranking) -> dict[str, Any]:
    """Each family's best, and the chosen candidate."""
    best = {standing.family: standing.name for standing in reversed(ranking.leaderboard)}
    names = {*best.values(), ranking.chosen}
    leading = [standing for standing in ranking.leaderboard if standing.name in names][:_MAX_ROWS]
    gaps = [abs(standing.cv_mean - leading[0].cv_mean) for standing in leading]
    # A straggler on the scale would squeeze the contenders' error bars into a dot.
    reach = _STRAGGLING * max(median(gaps), _ERRORS * leading[0].cv_se)
    near = [standing for standing, gap in zip(leading, gaps, strict=True) if standing.tied or gap <= reach]
    values = [standing.cv_mean + side * _ERRORS * standing.cv_se for standing in near for side in (-1, 1)]
    values += [standing.train_score for standing in near if standing.train_score is not None]
    typical = median(abs(standing.cv_mean) for standing in near)
    return {"leading": leading, "scale": Scale.around("", values), "errors": _ERRORS, "typical": typical / 2}
