"""The step after the refit: calibrate, and set the decision rule. Moving to another prevalence repeats part of it."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from foldwise.decision import Decision
from foldwise.decision.calibration import calibrate, methods_for
from foldwise.decision.evidence import Evidence
from foldwise.decision.fitting import decide_classes, decide_values
from foldwise.decision.stated import base_rates, cost_rule
from foldwise.decision.thresholds import TUNED
from foldwise.errors import InputError
from foldwise.fitted.record import Fitted
from foldwise.fitted.results import OutOfFold
from foldwise.models.decision.calibrator import Calibrator
from foldwise.models.decision.record import LEAST_RATE, Prevalence
from foldwise.models.decision.rule import Rule
from foldwise.pipeline.forked import fork_safe
from foldwise.table.dataset import Dataset
from foldwise.table.target import Target

_RULES = ("costs", "min_precision", "min_recall")


@dataclass(frozen=True)
class Aims:
    """See `fit` for the fields."""

    costs: Any = None
    min_precision: float | None = None
    min_recall: float | None = None
    prevalence: Any = None
    calibration: str = "auto"

    @classmethod
    def of(cls, decision: Decision) -> Self:
        """The aims that would give a decision of the same kind on other rows."""
        rule, calibrator, prevalence = decision.rule, decision.calibrator, decision.prevalence
        return cls(
            rule.costs,
            rule.required if rule.aim == "min_precision" else None,
            rule.required if rule.aim == "min_recall" else None,
            None if prevalence is None else prevalence.real,
            "auto" if calibrator is None or calibrator.losses else calibrator.method,
        )

    def check(self, target: Target) -> None:
        """Refuse, before the search, what cannot be met."""
        if target.task == "regression":
            for name in (*_RULES, "prevalence"):
                if getattr(self, name) is not None:
                    raise InputError(f"A regression has no classes, so it takes no {name}. Leave that out.")
        methods = ["auto", *(["none"] if target.task == "regression" else methods_for(len(target.classes)))]
        if self.calibration not in methods:
            raise InputError(
                f"There is no calibration {self.calibration!r:.60} for this {target.task} task. "
                f"Choose from {', '.join(methods)}."
            )
        self.rule(target, metric="")
        self.rates(target)

    def rule(self, target: Target, metric: str) -> Rule:
        """The rule, short of any threshold that has to be tuned."""
        given = [name for name in _RULES if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"Both {given[0]} and {given[1]} would set the rule. Give one of them.")
        if not given:
            return Rule(TUNED.get(metric, "likeliest"), target.positive)
        if self.costs is not None:
            return cost_rule(self.costs, target)
        name, required = given[0], getattr(self, given[0])
        if target.task != "binary":
            raise InputError(f"{name} needs two classes, and there are {len(target.classes)}. Give a cost matrix.")
        if not isinstance(required, Real) or not 0 < float(required) <= 1:
            raise InputError(f"{name} is {required!r:.60}. Give a share above 0 and up to 1, such as 0.9.")
        return Rule(
            "min_recall" if name == "min_recall" else "min_precision", target.positive, required=float(required)
        )

    def rates(self, target: Target) -> np.ndarray | None:
        return None if self.prevalence is None else base_rates(self.prevalence, target)


def decide(
    aims: Aims, target: Target, metric: str, training: Dataset, out_of_fold: OutOfFold, seed: int, threads: int
) -> Decision:
    """`out_of_fold.rows` are among `training.rows`."""
    places = np.empty(training.rows.max() + 1, np.int64)
    places[training.rows] = np.arange(len(training))
    positions = places[out_of_fold.rows]
    layout = training.layout.take(positions)
    evidence = _evidence(out_of_fold, layout.groups, layout.time)
    folds_in_time = None if training.time is None else out_of_fold.folds
    if target.task == "regression":
        return decide_values(evidence, training.inputs, positions, folds_in_time, seed, threads)
    method = next((method for method in methods_for(len(target.classes)) if method == aims.calibration), None)
    calibrator = calibrate(evidence, method, seed)
    prevalence = Prevalence(_trained_rates(calibrator, training, evidence), aims.rates(target))
    return decide_classes(calibrator, prevalence, aims.rule(target, metric), target, evidence, folds_in_time)


@fork_safe
def at_prevalence(fitted: Fitted, prevalence: Any) -> Fitted:
    """The same model at other base rates, or with None at those of its training rows. Its test scores are void."""
    target, decision = fitted.target, fitted.decision
    if decision.calibrator is None or decision.prevalence is None:
        raise InputError("A regression has no classes, so it takes no prevalence. Leave that out.")
    rates = replace(decision.prevalence, real=Aims(prevalence=prevalence).rates(target))
    folds_in_time = fitted.out_of_fold.folds if fitted.conformal.in_time else None
    evidence = _evidence(fitted.out_of_fold)
    moved = decide_classes(decision.calibrator, rates, decision.rule, target, evidence, folds_in_time)
    return fitted.with_pipeline(decision=moved).with_results(test=None, test_intervals=None)


def _evidence(record: OutOfFold, groups: np.ndarray | None = None, time: np.ndarray | None = None) -> Evidence:
    return Evidence.of(record.y, record.prediction, record.weight, record.rows, groups, time)


def _trained_rates(calibrator: Calibrator, training: Dataset, evidence: Evidence) -> np.ndarray:
    """A calibrator with offsets has moved the probabilities to the validated rows' rates, which in time may differ."""
    rows: Dataset | Evidence = evidence if calibrator.method in ("sigmoid", "isotonic") else training
    totals = np.bincount(rows.y, rows.weight, len(calibrator.factors))
    rates = np.maximum(np.where(totals > 0, totals / totals.sum(), 0.5 / len(rows)), LEAST_RATE)
    return rates / rates.sum()
