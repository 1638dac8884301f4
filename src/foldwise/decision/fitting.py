"""A whole decision from out-of-fold predictions."""

from dataclasses import replace

import numpy as np

from foldwise.decision.coverage import fit_conformal
from foldwise.decision.evidence import Evidence
from foldwise.decision.requirements import required_rule
from foldwise.decision.spread import fit_spread
from foldwise.decision.thresholds import TUNED, tuned_rule
from foldwise.models.decision.calibrator import Calibrator
from foldwise.models.decision.conformal import class_scores
from foldwise.models.decision.record import Decision, Prevalence
from foldwise.models.decision.rule import Expectation, Rule
from foldwise.objectives.metrics import Outcome
from foldwise.table.inputs import Inputs
from foldwise.table.target import Target

MAX_CONFUSION_CLASSES = 100


def decide_classes(
    calibrator: Calibrator,
    prevalence: Prevalence,
    wanted: Rule,
    target: Target,
    evidence: Evidence,
    folds_in_time: np.ndarray | None,
) -> Decision:
    """Set all that depends on the base rates: the threshold of `wanted`, what to expect of it, and the sets."""
    probabilities = Decision(calibrator, prevalence).adjust(evidence.prediction)
    evidence = replace(evidence, prediction=probabilities).weighed(prevalence.weights(evidence.y, evidence.weight))
    rule = wanted
    if wanted.aim in TUNED:
        rule = tuned_rule(Outcome(target, evidence.y, probabilities, evidence.weight), wanted.aim)
    elif wanted.required is not None:
        rule = required_rule(wanted, target, evidence)
    scores = class_scores(probabilities)[np.arange(len(evidence)), evidence.y]
    conformal = fit_conformal(evidence, scores, folds_in_time)
    return Decision(calibrator, prevalence, rule, _expectation(rule, evidence), conformal)


def decide_values(
    evidence: Evidence, inputs: Inputs, positions: np.ndarray, folds_in_time: np.ndarray | None, seed: int, threads: int
) -> Decision:
    """`positions` are those of the entries' rows in `inputs`."""
    errors = np.abs(evidence.y - evidence.prediction)
    if (found := fit_spread(evidence, inputs, positions, seed, threads)) is None:
        return Decision(conformal=fit_conformal(evidence, errors, folds_in_time))
    spread, entries, sizes = found
    folds = None if folds_in_time is None else folds_in_time[entries]
    return Decision(conformal=fit_conformal(evidence.take(entries), errors[entries] / sizes, folds, spread))


def _expectation(rule: Rule, evidence: Evidence) -> Expectation:
    classes, shares = evidence.prediction.shape[1], evidence.weight / evidence.weight.sum()
    cells = evidence.y * classes + rule.decide(evidence.prediction)
    confusion = np.bincount(cells, shares, classes**2).reshape(classes, classes)
    costs = 1 - np.eye(classes) if rule.costs is None else rule.costs
    constant_costs = (confusion.sum(axis=1, keepdims=True) * costs).sum(axis=0)
    kept = confusion if classes <= MAX_CONFUSION_CLASSES else None
    return Expectation(kept, float((confusion * costs).sum()), constant_costs)
