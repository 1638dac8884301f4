"""The last steps, which `fit` and `refit` share: calibrate, set the decision rule, and measure the diagnostics."""

from dataclasses import replace
from numbers import Real

import numpy as np

from foldwise.decision.calibration import calibrate, methods_for
from foldwise.decision.calibration_set import CalibrationSet
from foldwise.decision.conformal import coarsened
from foldwise.decision.fitting import decide_classes, decide_values
from foldwise.decision.pooling import pool
from foldwise.decision.stated import base_rates, cost_rule
from foldwise.decision.thresholds import default_rule
from foldwise.errors import InputError
from foldwise.explain.study import Study
from foldwise.features.profiling import fit_profile
from foldwise.fitted.record import Fitted, validated_outcome
from foldwise.fitted.results import OutOfFold, Results, Setup
from foldwise.models.decision.calibrator import Calibrator
from foldwise.models.decision.record import MIN_RATE, Decision, Prevalence
from foldwise.models.decision.rule import DecisionRule
from foldwise.models.pipeline import FittedPipeline
from foldwise.objectives.objective import Objective
from foldwise.pipeline.choosing import Choice
from foldwise.pipeline.forked import fork_safe
from foldwise.pipeline.recipe import BaseRates, DecisionOptions, Recipe
from foldwise.runtime.threads import checkpoint
from foldwise.selection.clock import Clock, within
from foldwise.selection.validation import fold_counts
from foldwise.table.dataset import Dataset
from foldwise.table.schema import Schema
from foldwise.table.target import Target

_RULE_OPTIONS = ("costs", "min_precision", "min_recall")
_DIAGNOSTICS_OVERTIME = 0.06  # of the time limit


def calibrated(choice: Choice, recipe: Recipe, schema: Schema, setup: Setup) -> Fitted:
    """The chosen model with its calibration and decision rule, and with no test score yet."""
    context, out_of_fold = choice.context, choice.out_of_fold()
    decision = fit_decision(recipe, context.objective, context.rows, out_of_fold, setup.seed, recipe.n_threads)
    folds, repeats = fold_counts(context.folds)
    setup = replace(setup, findings=(*choice.findings(), *setup.findings), folds=folds, repeats=repeats)
    results = Results(setup, "train", choice.source, choice.fits, choice.ranking, out_of_fold, recipe.stored())
    blend = choice.blend()
    pipeline = FittedPipeline(
        schema, context.objective.target, blend, decision, fit_profile(context.rows, blend.known_levels)
    )
    if recipe.store_rows:
        return Fitted(pipeline, recipe.weight_column, results)
    pipeline = _without_exact_scores(pipeline)
    return Fitted(pipeline, recipe.weight_column, results, pooled=pool(out_of_fold, pipeline, context.rows))


def diagnosed(fitted: Fitted, choice: Choice, clock: Clock, threads: int) -> Fitted:
    """With what the report and the explanations show, as far as the time allows."""
    from foldwise.explain.insights import compute_insights
    from foldwise.explain.regions import draw_regions

    context, predictions = choice.context, {one.candidate.name: one.by_fold for one, _ in choice.members}
    study = Study(context.rows, choice.fold_blends(), context.seed, threads, context.folds, predictions)
    with within(clock.overtime(_DIAGNOSTICS_OVERTIME)):
        checkpoint()
        fitted = replace(fitted, insights=compute_insights(fitted, study))
        return replace(fitted, regions=draw_regions(fitted, study))
    return fitted


def check_decision_options(options: DecisionOptions, objective: Objective) -> None:
    """Refuse, before the search, what cannot be met."""
    target = objective.target
    for name in (*_RULE_OPTIONS, "prevalence"):
        if target.is_regression and getattr(options, name) is not None:
            raise InputError(f"A regression has no classes, so it takes no {name}. Leave that out.")
    methods = ["auto", *(["none"] if target.is_regression else methods_for(target.n_classes))]
    if options.calibration not in methods:
        raise InputError(
            f"There is no calibration {options.calibration!r:.60} for this {target.task} task. "
            f"Choose from {', '.join(methods)}."
        )
    _stated_rule(options, objective)
    _real_rates(options.prevalence, target)


def fit_decision(
    options: DecisionOptions, objective: Objective, training: Dataset, out_of_fold: OutOfFold, seed: int, threads: int
) -> Decision:
    """`out_of_fold.rows` are among `training.rows`."""
    target, positions = objective.target, training.positions_of(out_of_fold.rows)
    layout = training.layout.take(positions)
    validated = _calibration_set(out_of_fold, layout.groups, layout.time)
    folds_in_time = None if training.time is None else out_of_fold.folds
    if target.is_regression:
        return decide_values(validated, training.inputs, positions, folds_in_time, seed, threads, training.min_count)
    method = next((method for method in methods_for(target.n_classes) if method == options.calibration), None)
    calibrator = calibrate(validated, method, seed, training.min_count)
    prevalence = Prevalence(_trained_rates(calibrator, training, validated), _real_rates(options.prevalence, target))
    return decide_classes(calibrator, prevalence, _stated_rule(options, objective), target, validated, folds_in_time)


@fork_safe
def at_prevalence(fitted: Fitted, prevalence: BaseRates) -> Fitted:
    """The same model at other base rates, or with None at those of its training rows. Its test scores are void."""
    target, decision = fitted.target, fitted.decision
    if decision.calibrator is None or decision.prevalence is None:
        raise InputError("A regression has no classes, so it takes no prevalence. Leave that out.")
    rates = replace(decision.prevalence, real=_real_rates(prevalence, target))
    record, before = fitted.results.out_of_fold or fitted.validated, fitted.pipeline.conformal
    folds_in_time = record.folds if before.in_time else None
    moved = decide_classes(decision.calibrator, rates, decision.rule, target, _calibration_set(record), folds_in_time)
    if moved.conformal and moved.conformal.later_coverage is None:  # pooled rows have no folds to measure it by
        moved = replace(moved, conformal=replace(moved.conformal, later_coverage=before.later_coverage))
    fitted = fitted.with_pipeline(decision=moved).with_results(test=None, test_intervals=None)
    if fitted.pooled is None:
        return fitted
    pooled = replace(fitted.pooled, scores=fitted.pipeline.scores(validated_outcome(record, fitted.pipeline)))
    return replace(fitted, pipeline=_without_exact_scores(fitted.pipeline), pooled=pooled)


def _without_exact_scores(pipeline: FittedPipeline) -> FittedPipeline:
    conformal = coarsened(pipeline.conformal, of_classes=not pipeline.target.is_regression)
    return replace(pipeline, decision=replace(pipeline.decision, conformal=conformal))


def _stated_rule(options: DecisionOptions, objective: Objective) -> DecisionRule:
    """The rule, short of any threshold that has to be tuned."""
    target, given = objective.target, [name for name in _RULE_OPTIONS if getattr(options, name) is not None]
    if len(given) > 1:
        raise InputError(f"Both {given[0]} and {given[1]} would set the rule. Give one of them.")
    if not given:
        return default_rule(objective)
    if options.costs is not None:
        return cost_rule(options.costs, target)
    name, required = given[0], getattr(options, given[0])
    if not target.is_binary:
        raise InputError(f"{name} needs two classes, and there are {target.n_classes}. Give a cost matrix.")
    if not isinstance(required, Real) or not 0 < float(required) <= 1:
        raise InputError(f"{name} is {required!r:.60}. Give a share above 0 and up to 1, such as 0.9.")
    return DecisionRule(
        "min_recall" if name == "min_recall" else "min_precision", target.positive, required=float(required)
    )


def _real_rates(prevalence: BaseRates, target: Target) -> np.ndarray | None:
    return None if prevalence is None else base_rates(prevalence, target)


def _calibration_set(
    record: OutOfFold, groups: np.ndarray | None = None, time: np.ndarray | None = None
) -> CalibrationSet:
    return CalibrationSet.of(record.y, record.prediction, record.weight, record.rows, groups, time)


def _trained_rates(calibrator: Calibrator, training: Dataset, validated: CalibrationSet) -> np.ndarray:
    """A calibrator with offsets has moved the probabilities to the validated rows' rates, which in time may differ."""
    rows: Dataset | CalibrationSet = validated if calibrator.method in ("sigmoid", "isotonic") else training
    totals = np.bincount(rows.y, rows.weight, len(calibrator.factors))
    rates = np.maximum(np.where(totals > 0, totals / totals.sum(), 0.5 / len(rows)), MIN_RATE)
    return rates / rates.sum()
