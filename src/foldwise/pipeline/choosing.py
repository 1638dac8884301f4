"""From audited rows to the chosen model: plan the search, rank its candidates, and refit the best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from foldwise.choices import Effort
from foldwise.families import BASELINE, FAMILIES
from foldwise.families.base import Problem
from foldwise.fitted.leaderboard import Evidence, Failure, Ranking
from foldwise.fitted.results import OutOfFold
from foldwise.folds import Split
from foldwise.models.blend import Blend
from foldwise.models.finding import Finding, listed
from foldwise.objectives.objective import Objective
from foldwise.pipeline.preparation import AuditedTable
from foldwise.pipeline.recipe import Recipe
from foldwise.selection.budget import Budget, affordable_rows, effort_within
from foldwise.selection.clock import Clock
from foldwise.selection.context import CVContext, CVResult
from foldwise.selection.evidence import fold_evidence, judged, pooled
from foldwise.selection.plan import Candidate, make_plan
from foldwise.selection.ranking import rank
from foldwise.selection.refit import FittedCandidate, Refitter, blend_of
from foldwise.selection.search import Search
from foldwise.selection.trials import Trials
from foldwise.selection.validation import capped
from foldwise.table.dataset import Dataset
from foldwise.table.limits import require_memory

if TYPE_CHECKING:
    from foldwise.cluster.connection import Cluster

NO_SIGNAL = "no_signal"
_REFIT_OVERTIME = 0.04  # of the time limit
_CANDIDATES_OF_A_FAMILY = 6

type Members = list[tuple[CVResult, float]]  # candidates, each with its share of the model


def problem_of(rows: Dataset, objective: Objective, effort: Effort) -> Problem:
    inputs = rows.inputs
    return Problem(objective, len(rows), inputs.columns, effort, len(inputs.categories), len(inputs.texts))


def affordable_folds(
    folds: list[Split], rows: Dataset, problem: Problem, recipe: Recipe, clock: Clock, threads: int
) -> list[Split]:
    """Unless the user set the folds, a large table validates on only as many as it needs."""
    if recipe.folds is not None or recipe.repeats is not None:
        return folds
    affordable = affordable_rows(problem, clock, threads)
    return capped(folds, rows.layout, problem.effort, affordable, clock.is_limited, int(recipe.seed))


def plan_search(
    audited: AuditedTable, rows: Dataset, recipe: Recipe, clock: Clock, refits: int, cluster: "Cluster | None"
) -> Search:
    """A search of the training `rows` that leaves time for this many `refits`."""
    objective, seed = audited.objective, audited.setup.seed
    threads = recipe.n_threads if cluster is None else sum(cluster.workers().values())
    if clock.is_limited:  # the refit has only this machine's threads
        refits *= math.ceil(threads / recipe.n_threads)
    problem = problem_of(rows, objective, recipe.effort)
    problem = replace(problem, effort=effort_within(problem, clock, threads))
    plan = make_plan(recipe.models, problem)
    folds = affordable_folds(audited.folds, rows, problem, recipe, clock, threads)
    candidates = sum(len(spec.grid or range(_CANDIDATES_OF_A_FAMILY)) for spec in plan.specs)
    predictions = sum(len(fold.held_out) for fold in folds) * max(objective.target.n_classes, 1) * candidates
    require_memory(8 * predictions, "The candidates' predictions", "Give fewer folds, classes or candidates")
    context = CVContext(rows, folds, objective, recipe.prefer, plan.ensembles, seed, recipe.store_rows or plan.is_named)
    trials = Trials(rows, folds, objective.target.n_classes, seed, recipe.device)
    budget = Budget(problem, folds, refits, clock, threads)
    if cluster is not None:
        from foldwise.cluster.trials import RemoteTrials, units_at_once

        trials, threads = RemoteTrials(cluster, trials), units_at_once(threads, clock.is_limited)
    return Search(plan, context, trials, budget, clock, threads, audited.folds)


def _spare_folds(folds: Sequence[Split], context: CVContext) -> list[Split]:
    """Those that a large table's search does without, on samples no larger than its own."""
    kept, layout = context.folds, context.rows.layout

    def sampled(positions: np.ndarray, like: np.ndarray) -> np.ndarray:
        return positions[layout.take(positions).subset(len(like), context.seed)]

    spare = [fold for fold in folds[: -len(kept)] if fold.repeat == folds[-1].repeat]
    return [Split(sampled(one.training, kept[0].training), sampled(one.held_out, kept[0].held_out)) for one in spare]


@dataclass(frozen=True)
class Choice:
    """The chosen entry of the leaderboard, cross-validated and refitted."""

    context: CVContext
    ranking: Ranking
    validated: list[CVResult]  # every candidate that ran
    members: Members
    refitted: dict[str, FittedCandidate]  # a member that is not here is the mean of its fold models
    spare_fits: int = 0  # of members on the folds that the search did without

    @property
    def source(self) -> Literal["refit", "folds"]:
        return "refit" if len(self.refitted) == len(self.members) else "folds"

    @property
    def fits(self) -> int:
        candidates = sum(result.candidate.family != BASELINE for result in self.validated)
        return candidates * len(self.context.folds) + len(self.refitted) + self.spare_fits

    def blend(self) -> Blend:
        def models(result: CVResult) -> list[FittedCandidate]:
            name = result.candidate.name
            return [self.refitted[name]] if name in self.refitted else list(result.models.values())

        return blend_of([(result.candidate, share, models(result)) for result, share in self.members])

    def fold_blends(self) -> list[tuple[Split, Blend]]:
        """The model of each fold that kept its own."""
        folds, members = self.context.folds, self.members
        return [
            (folds[index], blend_of([(one.candidate, share, [one.models[index]]) for one, share in members]))
            for index in members[0][0].models
        ]

    def out_of_fold(self) -> OutOfFold:
        context = self.context
        shares = [share * np.concatenate(result.by_fold) for result, share in self.members]
        prediction = np.asarray(np.sum(shares, axis=0, dtype=np.float64))
        folds = np.repeat(np.arange(len(context.folds)), [len(fold.held_out) for fold in context.folds])
        repeats = np.array([fold.repeat for fold in context.folds], np.int64)[folds]
        order = np.argsort(context.positions, kind="stable")
        parts = context.rows.rows[context.positions], folds, repeats, context.y, context.weight, prediction
        return OutOfFold(*(part[order] for part in parts))

    def findings(self) -> list[Finding]:
        findings = baseline_findings(self.ranking)
        if late := [one.candidate.name for one, _ in self.members if one.candidate.name not in self.refitted]:
            message = f"There was no time to refit {listed(late)} on all training rows, so fold models stand in."
            findings.append(Finding("no_refit", (), "none", message))
        return findings


def baseline_findings(ranking: Ranking) -> list[Finding]:
    if ranking.beats_baseline or len(ranking.leaderboard) == 1:
        return []
    return [Finding(NO_SIGNAL, (), "none", ranking.baseline_verdict)]


def choose(search: Search, threads: int) -> Choice:
    """Rank and refit. A candidate whose refit fails leaves the leaderboard, and the choice is made again."""
    while True:
        ranking = rank(search.results, search.failed, search.context)
        shares = ranking.shares(ranking.chosen)
        members = [(one, shares[one.candidate.name]) for one in search.results if one.candidate.name in shares]
        models, failures = refit_members(search, members, search.context.rows, threads)
        if not failures:
            return _settled(Choice(search.context, ranking, search.results, members, models), search, threads)
        search.failed += [failures[name] for name in sorted(failures)]
        search.results = [one for one in search.results if one.candidate.name not in failures]


def _settled(choice: Choice, search: Search, threads: int) -> Choice:
    """If the search's folds leave the verdict open, the chosen model alone is also validated on the spare ones."""
    ranking, clock = choice.ranking, search.clock
    if ranking.beats_baseline or ranking.evidence is None or clock.is_limited or clock.interrupted:
        return choice
    if not (folds := _spare_folds(search.offered, choice.context)):
        return choice
    context = replace(choice.context, folds=folds)
    trials = Trials(context.rows, folds, search.trials.classes, search.trials.seed, search.trials.device)
    members = [(trials.validate(result.candidate, threads), share) for result, share in choice.members]
    if len(finished := [(one, share) for one, share in members if isinstance(one, CVResult)]) < len(members):
        return choice
    ranking = judged(ranking, pooled(ranking.evidence, blend_evidence(finished, trials, context)))
    return replace(choice, ranking=ranking, spare_fits=len(members) * len(folds))


def blend_evidence(members: Members, trials: Trials, context: CVContext) -> Evidence | None:
    """For members that were chosen before they were validated by `trials`, so that there is no bias to remove."""
    settings = FAMILIES[BASELINE].portfolio(problem_of(context.rows, context.objective, "quick"))[0]
    baseline = trials.validate(Candidate(BASELINE, BASELINE, settings), 1)
    by_fold = [sum(share * one.by_fold[fold] for one, share in members) for fold in range(len(context.folds))]
    blend = replace(members[0][0], by_fold=list(map(np.asarray, by_fold)))
    return None if isinstance(baseline, Failure) else fold_evidence(blend, baseline, 0, context)


def refit_members(
    search: Search, members: Members, rows: Dataset, threads: int
) -> tuple[dict[str, FittedCandidate], dict[str, Failure]]:
    """By name. A member that the clock stopped is in neither."""
    settled = [replace(result.candidate, settings=result.settled) for result, _ in members]
    settled.sort(key=lambda candidate: search.budget.refit([candidate]), reverse=True)
    refitter = Refitter(search.trials.classes, search.trials.seed, threads, search.trials.device)
    found = refitter.fit(settled, rows, search.clock.overtime(_REFIT_OVERTIME))
    models = {name: model for name, model in found.items() if not isinstance(model, Failure)}
    return models, {name: failure for name, failure in found.items() if isinstance(failure, Failure)}
