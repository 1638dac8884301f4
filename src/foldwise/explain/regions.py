"""Each family, refitted on two features."""

from foldwise.explain.study import Study
from foldwise.fitted.record import Fitted
from foldwise.fitted.regions import Regions


def draw_regions(fitted: Fitted, study: Study) -> Regions | None:
    return None
