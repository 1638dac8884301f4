from typing import Any

from foldwise.choices import Preference as Preference  # forward
from foldwise.objectives.objective import Objective
from foldwise.selection import context

# SHIM: import CVContext from selection.context, and give it an Objective in place of target and metric
CVContext: Any = lambda rows, folds, target, metric, *rest: context.CVContext(  # noqa: E731
    rows, folds, Objective.of(target, metric), *rest
)
