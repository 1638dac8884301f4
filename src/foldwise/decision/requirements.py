"""The threshold for a required precision or recall."""

import numpy as np

from foldwise.decision.evidence import Evidence
from foldwise.decision.thresholds import Cuts
from foldwise.errors import InputError
from foldwise.models.decision.rule import Rule
from foldwise.table.target import Target

# A threshold that only just meets the requirement on validated rows would miss it on half of all new tables.
MARGIN = 1.0  # standard errors
MIN_HITS = 5  # a precision that rests on fewer rows is luck


def required_rule(rule: Rule, target: Target, evidence: Evidence) -> Rule:
    """The most recall at `rule`'s precision, or the fewest alarms at its recall; with a margin where rows allow one."""
    required, is_positive = float(rule.required or 0), evidence.y == target.positive
    if not is_positive.any():
        raise InputError(f"No validated row is of the positive class, so {rule.aim} cannot be set. Give more rows.")
    cuts = Cuts.of(evidence.prediction[:, target.positive])

    def tally(members: np.ndarray) -> np.ndarray:
        """(2, cuts): the weight of the flagged members, and its variance. A row's repeats do not vary apart."""
        weight = evidence.weight * members
        return np.array([cuts.total(weight), cuts.total(weight**2 * evidence.appearances)])

    good = tally(is_positive)
    bad = tally(~is_positive) if rule.aim == "min_precision" else good[:, -1:] - good
    # One more bad row may be just out of sight, which matters when few were seen or each weighs much.
    kind = ~is_positive if rule.aim == "min_precision" else is_positive
    unseen = (evidence.weight * evidence.appearances)[kind].mean() ** 2 if kind.any() else 1.0
    surplus = (1 - required) * good[0] - required * bad[0]
    margins = surplus / np.sqrt((1 - required) ** 2 * good[1] + required**2 * (bad[1] + unseen))
    if rule.aim == "min_precision":
        hits = cuts.total(is_positive / evidence.appearances)
        trusted = hits >= min(MIN_HITS, hits[-1]) - 1e-9
        margins[~trusted] = -np.inf
        if margins.max() < -1e-9:
            best = np.floor(1000 * (good[0] / (good[0] + bad[0]))[trusted].max()) / 1000
            raise InputError(
                f"No threshold reaches a precision of {required:g} on the validated rows; the best is {best:g}. "
                "Ask for less, or give costs instead."
            )
    meeting = np.flatnonzero(margins >= min(MARGIN, margins.max()) - 1e-9)
    threshold = cuts.thresholds[meeting[-1 if rule.aim == "min_precision" else 0]]
    return Rule(rule.aim, target.positive, float(threshold), required=required)
