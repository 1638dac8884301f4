"""From audited rows to the chosen model: set up the search, rank, and refit."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from foldwise.families.base import Effort, Problem
from foldwise.fitted.record import Fitted
from foldwise.fitted.results import OutOfFold, Setup
from foldwise.folds import Split
from foldwise.models.blend import Blend
from foldwise.models.finding import Finding, listed
from foldwise.pipeline.options import Brief, Request
from foldwise.pipeline.preparation import Prepared
from foldwise.selection.budget import Budget, affordable_rows, effort_within
from foldwise.selection.clock import Clock
from foldwise.selection.contest import CVContext
from foldwise.selection.plan import Candidate, Failure, make_plan
from foldwise.selection.ranking import Ranking, rank
from foldwise.selection.refit import Model, Refitter, blend_of
from foldwise.selection.search import Search
from foldwise.selection.trials import Trials
from foldwise.selection.validated import Validated
from foldwise.selection.validation import capped, fold_counts
from foldwise.table.dataset import Dataset
from foldwise.table.limits import require_memory
from foldwise.table.target import Target

if TYPE_CHECKING:
    from foldwise.cluster.connection import Cluster

_REFIT_OVERTIME = 0.04  # of the time limit
_CANDIDATES_OF_A_FAMILY = 6


def problem_of(rows: Dataset, target: Target, metric: str, effort: Effort) -> Problem:
    inputs = rows.inputs
    shape = len(rows), inputs.columns, len(target.classes), effort, len(inputs.categories), len(inputs.texts)
    return Problem(target.task, metric, *shape)


def open_search(
    prepared: Prepared,
    rows: Dataset,
    request: Request,
    brief: Brief,
    clock: Clock,
    refits: int,
    cluster: "Cluster | None",
) -> Search:
    target, setup, folds = prepared.intake.target, prepared.setup, prepared.folds
    threads = request.threads if cluster is None else sum(cluster.workers().values())
    if clock.is_limited:  # the refit has only this machine's threads
        refits *= math.ceil(threads / request.threads)
    problem = problem_of(rows, target, setup.metric, brief.effort)
    problem = replace(problem, effort=effort_within(problem, clock, threads))
    plan = make_plan(brief.models, problem)
    if request.folds is None and request.repeats is None:
        affordable = affordable_rows(problem, clock, threads)
        folds = capped(folds, rows.layout, problem.effort, affordable, clock.is_limited, setup.seed)
    candidates = sum(len(entrant.grid or range(_CANDIDATES_OF_A_FAMILY)) for entrant in plan.entrants)
    predictions = sum(len(fold.held_out) for fold in folds) * max(problem.classes, 1) * candidates
    require_memory(8 * predictions, "The candidates' predictions", "Give fewer folds, classes or candidates")
    contest = CVContext(rows, folds, target, setup.metric, brief.prefer, plan.ensembles, setup.seed)
    trials = Trials(rows, folds, problem.classes, setup.seed, brief.device)
    budget = Budget(problem, folds, refits, clock, threads)
    if cluster is not None:
        from foldwise.cluster.trials import RemoteTrials, units_at_once

        trials, threads = RemoteTrials(cluster, trials), units_at_once(threads, clock.is_limited)
    return Search(plan, contest, trials, budget, clock, threads)


@dataclass(frozen=True)
class Choice:
    """The chosen entry of the leaderboard, fitted."""

    search: Search
    ranking: Ranking
    members: list[tuple[Validated, float]]
    refitted: dict[str, Model]  # a member that is not here is the mean of its fold models
    threads: int  # of this machine

    @property
    def source(self) -> Literal["refit", "folds"]:
        return "refit" if len(self.refitted) == len(self.members) else "folds"

    @property
    def fits(self) -> int:
        validated = sum(result.candidate.family != "baseline" for result in self.search.results)
        return validated * len(self.search.contest.folds) + len(self.refitted)

    @property
    def blend(self) -> Blend:
        def models(result: Validated) -> list[Model]:
            name = result.candidate.name
            return [self.refitted[name]] if name in self.refitted else list(result.models.values())

        return blend_of([(result.candidate, share, models(result)) for result, share in self.members])

    def fold_blends(self) -> list[tuple[Split, Blend]]:
        return fold_blends(self.members, self.search.contest)

    def out_of_fold(self) -> OutOfFold:
        return out_of_fold(self.members, self.search.contest)

    def noted(self, setup: Setup) -> Setup:
        """With the folds that ran, and with what the search has to add to the findings."""
        findings = []
        if not self.ranking.beats_baseline and len(self.ranking.leaderboard) > 1:
            findings.append(
                Finding("no_signal", (), "none", "No model beats the baseline, which ignores the features.")
            )
        if late := [one.candidate.name for one, _ in self.members if one.candidate.name not in self.refitted]:
            message = f"There was no time to refit {listed(late)} on all training rows, so fold models stand in."
            findings.append(Finding("no_refit", (), "none", message))
        folds, repeats = fold_counts(self.search.contest.folds)
        return replace(setup, findings=(*findings, *setup.findings), folds=folds, repeats=repeats)

    def retrained(self, fitted: Fitted, rows: Dataset) -> Fitted:
        """With the members fitted again on `rows`, or as it is, with a finding, if they cannot all be."""
        found, results = _refit(self.search, self.members, rows, self.threads), fitted.results
        models = {name: model for name, model in found.items() if not isinstance(model, Failure)}
        if len(models) == len(self.members):
            results = replace(results, refit="all", source="refit", fits=results.fits + len(models))
            return replace(fitted, results=results).with_pipeline(blend=replace(self, refitted=models).blend)
        return not_retrained(fitted, next((one.reason for one in found.values() if isinstance(one, Failure)), None))


def not_retrained(fitted: Fitted, failure: str | None = None) -> Fitted:
    message = f"The model was not retrained with the test rows: {failure or 'there was no time'}."
    return fitted.noting(Finding("no_refit", (), "none", message))


def choose(search: Search, threads: int) -> Choice:
    """A candidate whose refit fails leaves the leaderboard, and the choice is made again."""
    while True:
        ranking = rank(search.results, search.failed, search.contest)
        shares = ranking.shares(ranking.chosen)
        members = [(one, shares[one.candidate.name]) for one in search.results if one.candidate.name in shares]
        found = _refit(search, members, search.contest.rows, threads)
        if not (failures := [one for one in found.values() if isinstance(one, Failure)]):
            models = {name: model for name, model in found.items() if not isinstance(model, Failure)}
            return Choice(search, ranking, members, models, threads)
        search.failed += sorted(failures, key=lambda failure: failure.name)
        search.results = [one for one in search.results if not isinstance(found.get(one.candidate.name), Failure)]


def _refit(
    search: Search, members: list[tuple[Validated, float]], rows: Dataset, threads: int
) -> dict[str, Model | Failure]:
    settled: list[Candidate] = [replace(result.candidate, settings=result.settled) for result, _ in members]
    settled.sort(key=lambda candidate: search.budget.refit([candidate]), reverse=True)
    refitter = Refitter(search.trials.classes, search.trials.seed, threads, search.trials.device)
    return refitter.fit(settled, rows, search.clock.overtime(_REFIT_OVERTIME))


def fold_blends(members: list[tuple[Validated, float]], contest: CVContext) -> list[tuple[Split, Blend]]:
    return [
        (contest.folds[number], blend_of([(one.candidate, share, [one.models[number]]) for one, share in members]))
        for number in members[0][0].models
    ]


def out_of_fold(members: list[tuple[Validated, float]], contest: CVContext) -> OutOfFold:
    shares = [share * np.concatenate(result.by_fold) for result, share in members]
    prediction = np.asarray(np.sum(shares, axis=0, dtype=np.float64))
    numbers = np.repeat(np.arange(len(contest.folds)), [len(fold.held_out) for fold in contest.folds])
    repeats = np.array([fold.repeat for fold in contest.folds], np.int64)[numbers]
    order = np.argsort(contest.positions, kind="stable")
    parts = contest.rows.rows[contest.positions], numbers, repeats, contest.y, contest.weight, prediction
    return OutOfFold(*(part[order] for part in parts))
