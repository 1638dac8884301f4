"""The diagnostics that a run stores."""

from foldwise.explain.study import Study
from foldwise.fitted.insights import Insights
from foldwise.fitted.record import Fitted


def examine(fitted: Fitted, study: Study) -> Insights:
    return Insights()
