"""The leaderboard's rows, on one scale."""

from typing import Any

from foldwise.report.charts import Scale
from foldwise.selection.ranking import Ranking

_MAX_ROWS = 20
_ERRORS = 2  # standard errors on each side of a mean


def leaderboard_view(ranking: Ranking) -> dict[str, Any]:
    """Each family's best, and the chosen candidate."""
    best = {standing.family: standing.name for standing in reversed(ranking.leaderboard)}
    names = {*best.values(), ranking.chosen}
    leading = [standing for standing in ranking.leaderboard if standing.name in names][:_MAX_ROWS]
    values = [standing.cv_mean + side * _ERRORS * standing.cv_se for standing in leading for side in (-1, 1)]
    values += [standing.train_score for standing in leading if standing.train_score is not None]
    return {"leading": leading, "scale": Scale.around("", values), "errors": _ERRORS}
