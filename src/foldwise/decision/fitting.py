"""A whole decision from out-of-fold predictions."""

from dataclasses import replace

import numpy as np

from foldwise.decision.calibration_set import CalibrationSet
from foldwise.decision.conformal import fit_conformal
from foldwise.decision.residual_scale import fit_residual_scale
from foldwise.decision.thresholds import required_rule, tuned_rule
from foldwise.models.decision.calibrator import Calibrator
from foldwise.models.decision.conformal import class_scores
from foldwise.models.decision.record import Decision, Prevalence
from foldwise.models.decision.rule import DecisionRule, ExpectedOutcomes
from foldwise.objectives.metrics import METRICS, Outcome
from foldwise.table.inputs import Inputs
from foldwise.table.target import Target

MAX_CONFUSION_CLASSES = 100


def decide_classes(
    calibrator: Calibrator,
    prevalence: Prevalence,
    wanted: DecisionRule,
    target: Target,
    cal_set: CalibrationSet,
    folds_in_time: np.ndarray | None,
) -> Decision:
    """Set all that depends on the base rates: the threshold of `wanted`, what to expect of it, and the sets."""
    probabilities = Decision(calibrator, prevalence).adjust(cal_set.prediction)
    cal_set = replace(cal_set, prediction=probabilities).reweighted(prevalence.weights(cal_set.y, cal_set.weight))
    rule = wanted
    if wanted.aim in METRICS:
        rule = tuned_rule(Outcome(target, cal_set.y, probabilities, cal_set.weight), METRICS[wanted.aim])
    elif wanted.required is not None:
        rule = required_rule(wanted, target, cal_set)
    scores = class_scores(probabilities)[np.arange(len(cal_set)), cal_set.y]
    conformal = fit_conformal(cal_set, scores, folds_in_time)
    return Decision(calibrator, prevalence, rule, _expected_outcomes(rule, cal_set), conformal)


def decide_values(
    cal_set: CalibrationSet,
    inputs: Inputs,
    positions: np.ndarray,
    folds_in_time: np.ndarray | None,
    seed: int,
    threads: int,
    min_count: int = 1,
) -> Decision:
    """`positions` are those of the entries' rows in `inputs`."""
    errors = np.abs(cal_set.y - cal_set.prediction)
    if (found := fit_residual_scale(cal_set, inputs, positions, seed, threads, min_count)) is None:
        return Decision(conformal=fit_conformal(cal_set, errors, folds_in_time))
    spread, entries, sizes = found
    folds = None if folds_in_time is None else folds_in_time[entries]
    return Decision(conformal=fit_conformal(cal_set.take(entries), errors[entries] / sizes, folds, spread))


def _expected_outcomes(rule: DecisionRule, cal_set: CalibrationSet) -> ExpectedOutcomes:
    classes, shares = cal_set.prediction.shape[1], cal_set.weight / cal_set.weight.sum()
    cells = cal_set.y * classes + rule.decide(cal_set.prediction)
    confusion = np.bincount(cells, shares, classes**2).reshape(classes, classes)
    costs = 1 - np.eye(classes) if rule.costs is None else rule.costs
    constant_costs = (confusion.sum(axis=1, keepdims=True) * costs).sum(axis=0)
    kept = confusion if classes <= MAX_CONFUSION_CLASSES else None
    return ExpectedOutcomes(kept, float((confusion * costs).sum()), constant_costs)
