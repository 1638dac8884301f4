"""How far a test score could be from the truth."""

from foldwise.folds import Layout
from foldwise.metrics import Outcome


def score_intervals(outcome: Outcome, layout: Layout, seed: int) -> dict[str, tuple[float, ...] | None]:
    """For each metric of the task, the low and high ends of a 95% interval."""
    return {}
