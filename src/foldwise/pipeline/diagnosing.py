"""The last step of a fit or a refit: store what the report and the explanations show."""

from dataclasses import replace

from foldwise.explain.study import Study
from foldwise.fitted.record import Fitted
from foldwise.runtime.threads import checkpoint
from foldwise.selection.clock import Clock, within

_OVERTIME = 0.06  # of the time limit


def diagnosed(fitted: Fitted, study: Study, clock: Clock) -> Fitted:
    from foldwise.explain.insights import examine
    from foldwise.explain.regions import draw_regions

    with within(clock.overtime(_OVERTIME)):
        checkpoint()
        fitted = replace(fitted, insights=examine(fitted, study))
        return replace(fitted, regions=draw_regions(fitted, study))
    return fitted
