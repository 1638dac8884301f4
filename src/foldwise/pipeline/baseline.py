"""The baseline on the test rows, and what those rows add to the verdict. The model is chosen already, and stays."""

from dataclasses import replace

import numpy as np

from foldwise.families import BASELINE, FAMILIES
from foldwise.families.base import Sample
from foldwise.fitted.leaderboard import Gain
from foldwise.fitted.record import Fitted
from foldwise.folds import Layout
from foldwise.models.decision.rule import DecisionRule
from foldwise.objectives.dependence import Dependence
from foldwise.objectives.metrics import METRICS
from foldwise.objectives.outcome import Outcome
from foldwise.pipeline.choosing import NO_SIGNAL, baseline_findings, problem_of
from foldwise.selection.evidence import gain_interval, held_out_evidence, judged, paired_gain
from foldwise.table.dataset import Dataset
from foldwise.table.target import Target


def compared_with_baseline(fitted: Fitted, training: Dataset, outcome: Outcome, layout: Layout) -> Fitted:
    """`outcome` is the model's on the test rows, which `layout` describes."""
    setup, ranking, rule = fitted.results.setup, fitted.results.ranking, fitted.decision.rule
    constant, rows = _constant(fitted, training), len(outcome.y)
    code = None if fitted.target.is_regression else _best_class(constant[0], rule, fitted.target)
    decided = None if code is None else np.full(rows, code)
    baseline = replace(outcome, prediction=np.repeat(constant, rows, axis=0), decided=decided)

    dependence = Dependence.of(layout, outcome.shares)
    evidence = held_out_evidence(outcome, baseline, fitted.objective.metric, dependence, setup.seed)
    gains = {setup.metric: evidence and evidence.over_baseline}
    if rule.costs is not None:
        gains["cost"] = _saving(outcome, baseline, rule.costs, dependence)

    ranking = judged(ranking, ranking.evidence, evidence)
    others = (finding for finding in setup.findings if finding.kind != NO_SIGNAL)
    return fitted.with_setup(findings=(*baseline_findings(ranking), *others)).with_results(
        ranking=ranking,
        test_baseline=fitted.pipeline.scores(baseline),
        baseline_class=code,
        test_gain_intervals={name: gain and gain_interval(gain) for name, gain in gains.items()},
    )


def _constant(fitted: Fitted, training: Dataset) -> np.ndarray:
    """The baseline's prediction for one row."""
    prevalence, family = fitted.decision.prevalence, FAMILIES[BASELINE]
    if prevalence is not None and prevalence.real is not None:
        return prevalence.real[np.newaxis]
    nothing, classes = np.empty((len(training), 0)), fitted.target.n_classes
    sample = Sample(nothing, np.empty(0, bool), training.y, training.weight, classes, min_count=training.min_count)
    (fit,) = family.fit(sample, family.portfolio(problem_of(training, fitted.objective, "quick")), 0, 1)
    return fit.predictor.predict(nothing[:1], 1)


def _best_class(shares: np.ndarray, rule: DecisionRule, target: Target) -> int:
    """The one answer that best meets the rule's aim. Between equals, the commoner class."""
    if rule.costs is not None:
        return int((shares @ rule.costs).argmin())
    if rule.positive is not None and rule.required is not None:
        flags = rule.aim == "min_recall" or shares[rule.positive] >= rule.required
        return rule.positive if flags else 1 - rule.positive
    if rule.aim not in METRICS:
        return int(shares.argmax())
    metric, codes = METRICS[rule.aim], np.flatnonzero(shares)
    classes = Outcome(target, codes, np.broadcast_to(shares, (len(codes), len(shares))), shares[codes])

    def merit(code: int) -> tuple[float, float]:
        score = metric.score(replace(classes, decided=np.full(len(codes), code)))
        return -np.inf if score is None else round(metric.sign * score, 9), shares[code]

    return max(codes.tolist(), key=merit)


def _saving(outcome: Outcome, baseline: Outcome, costs: np.ndarray, dependence: Dependence) -> Gain | None:
    if len(dependence.units) < 2:
        return None
    by_row = (costs[outcome.y, one.decisions] for one in (outcome, baseline))
    own, constant = ((outcome.mean(cost), (cost - outcome.mean(cost)) * outcome.shares) for cost in by_row)
    return paired_gain(own, constant, -1, dependence)
