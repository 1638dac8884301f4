"""The search: every family's portfolio first, then more of those that are winning, while the budget lasts."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import product

from foldwise.families import BASELINE
from foldwise.families.base import Settings
from foldwise.fitted.leaderboard import Failure
from foldwise.folds import Split
from foldwise.runtime.threads import checkpoint, share_threads
from foldwise.selection.budget import Budget
from foldwise.selection.clock import Clock, Deadline, within
from foldwise.selection.context import CVContext, CVResult
from foldwise.selection.ensemble import greedy_shares
from foldwise.selection.plan import GUEST, Candidate, FamilySpec, Plan
from foldwise.selection.scores import mean_score
from foldwise.selection.trials import CandidateGroup, FoldResult, Trials

# A family is in reach if it has this share of the leader's gain over the baseline, less an allowance for noise that
# falls with the root of the rows. Its other candidates may win.
_IN_REACH, _NOISE, _SHARE_IN_REACH = 0.9, 5.0, 0.1
_LEADING_GROUPS = 4  # under a time limit, time is kept for refitting the first of each of this many groups
_SMALLEST_WAVE = 4

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BudgetWeights:
    """Which families deserve more of the search, from the candidates so far."""

    shares: dict[str, float]  # by family, above 0; a family that cannot win has none
    members: list[Candidate]  # what would be refitted now
    screened: set[str]  # the families whose best candidate is screened

    def favour(self, spec: FamilySpec) -> bool:
        return spec.name in self.shares and spec.is_screened == (spec.name in self.screened)


def budget_weights(results: Sequence[CVResult], context: CVContext) -> BudgetWeights:
    results = [result for result in results if context.may_ship(result)]
    found = ((result.candidate, mean_score(result, context)) for result in results)
    scores = [(candidate, context.metric.sign * score) for candidate, score in found if score is not None]
    if not scores:
        return BudgetWeights({}, [], set())
    leader, best = max(scores, key=lambda pair: pair[1])
    weights = (greedy_shares(results, context) if context.ensembles else {}) or {leader.name: 1.0}
    baseline = next((score for candidate, score in scores if candidate.family == BASELINE), best)
    shares: dict[str, float] = defaultdict(float)
    for candidate, score in scores:
        if score - baseline >= (_IN_REACH - _NOISE / len(context.rows) ** 0.5) * (best - baseline):
            shares[candidate.family] = _SHARE_IN_REACH
    members = [candidate for candidate, _ in scores if candidate.name in weights]
    for candidate in members:
        shares[candidate.family] += weights[candidate.name]
    best_of = {candidate.family: candidate for candidate, _ in sorted(scores, key=lambda pair: pair[1])}
    return BudgetWeights(dict(shares), members, {family for family, one in best_of.items() if one.is_screened})


@dataclass
class Search:
    plan: Plan
    context: CVContext
    trials: Trials
    budget: Budget
    clock: Clock
    threads: int
    offered: Sequence[Split] = ()  # all the folds, of which a large table is searched on the last few
    results: list[CVResult] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)
    _proposed: Counter[str] = field(default_factory=Counter)
    _reserves_used: Counter[str] = field(default_factory=Counter)

    @property
    def interrupted(self) -> bool:
        """In the search or in a refit after it."""
        return self.clock.interrupted

    def run(self) -> None:
        """Ctrl-C ends the search with what it has, unless that is only the baseline."""
        try:
            self._run_wave(self._opening(), spare=None)
            while wave := self._next_wave():
                self._run_wave(*wave)
        except KeyboardInterrupt:
            with self.clock.interruptible() if len(self.results) > 1 else nullcontext():
                raise
        self.trials.release()

    def _opening(self) -> list[CandidateGroup]:
        groups: list[CandidateGroup] = []
        entries = Counter(spec.name for spec in self.plan.specs)
        for spec in self.plan.specs:
            try:
                proposed = spec.portfolio(self.budget.problem_for(spec.family))
            except Exception as error:
                self.failed.append(Failure.of(spec.name, error))
                continue
            if not proposed and self.plan.is_named and not spec.is_screened:
                self.failed.append(Failure(spec.name, "it proposes no candidate for this table; give it a grid"))
            is_alone = len(proposed) == entries[spec.name] == 1
            is_alone &= not (self.budget.further and self._reserve(spec))
            candidates = [self._candidate(spec, settings, is_alone) for settings in proposed]
            together: dict[object, list[Candidate]] = {}
            for one in candidates:
                key = one.learner.encoder_for(one.settings) if one.learner.shares_work else one.name
                together.setdefault(key, []).append(one)
            groups += together.values()

        def urgency(group: CandidateGroup) -> tuple[float, float]:
            """A family's priority is for its first group. The other groups follow, cheapest first."""
            is_first = group is next(other for other in groups if other[0].family == group[0].family)
            priority = group[0].learner.priority if is_first else None
            return math.inf if priority is None else priority, self.budget.validation(group)

        return sorted(groups, key=urgency)

    def _reserve(self, spec: FamilySpec) -> list[Settings]:
        return spec.reserve(self.budget.problem_for(spec.family))

    def _candidate(self, spec: FamilySpec, settings: Settings, is_alone: bool = False) -> Candidate:
        self._proposed[spec.name] += 1
        name = spec.name if is_alone else f"{spec.name}_{self._proposed[spec.name]}"
        return Candidate(name, spec.family, settings, spec.learner if spec.family == GUEST else None)

    def _next_wave(self) -> tuple[list[CandidateGroup], float] | None:
        """Families get work in proportion to their budget weights. With it comes the work that the refit will need."""
        used = self._reserves_used
        room = min(self.budget.further - used.total(), max(_SMALLEST_WAVE, used.total() // 2))
        if room <= 0 or self.clock.left() <= 0 or not any(map(self._reserve, self.plan.specs)):
            return None
        weights = budget_weights(self.results, self.context)
        specs = {one.name: one for one in self.plan.specs if weights.favour(one)}
        reserves = {name: self._reserve(spec)[used[name] :] for name, spec in specs.items()}
        refit = self.budget.refit(weights.members)
        left, given = self.budget.left() - refit, {name: self.budget.taken(name) for name in specs}
        wave: list[CandidateGroup] = []
        while len(wave) < room and (proposing := [name for name in specs if reserves[name]]):
            name = min(proposing, key=lambda name: given[name] / weights.shares[name])
            proposal = Candidate("", name, reserves[name].pop(0))
            used[name] += 1
            # A newcomer often takes the place of a member, so it adds only part of a refit.
            work, its_refit = self.budget.validation([proposal]), self.budget.refit([proposal]) / 2
            if work + its_refit <= left:
                wave.append([self._candidate(specs[name], proposal.settings)])
                left, refit, given[name] = left - work - its_refit, refit + its_refit, given[name] + work
        wave.sort(key=self.budget.validation, reverse=True)
        return (wave, refit) if wave else None

    def _run_wave(self, groups: Sequence[CandidateGroup], spare: float | None) -> None:
        """`spare` is the work to leave time for. The opening has none: a model of one fold is better than no model."""
        folds = range(len(self.trials.folds))
        outcomes: list[dict[int, list[FoldResult | Failure]]] = [{} for _ in groups]
        seconds = [0.0] * len(groups)
        skipped: dict[int, bool] = {}
        deadline = Deadline(self.clock, self.budget.finishing + self.budget.seconds(spare or 0))

        def run(unit: tuple[int, int], threads: int) -> None:
            index, fold_index = unit
            group, began = groups[index], self.clock.elapsed()
            if not fold_index:
                logger.info("Cross-validating %s", group[0].name if len(group) == 1 else group[0].family)
            # Under a time limit, an opening group after the first two is skipped on every fold if it would not fit.
            if group[0].family == BASELINE or not self.clock.is_limited:
                outcomes[index][fold_index] = self.trials.run(group, fold_index, threads)
            elif not skipped.setdefault(
                index, spare is None and index > 1 and self._is_too_long(groups[:index], group)
            ):
                with within(deadline):
                    checkpoint()
                    outcomes[index][fold_index] = self.trials.run(group, fold_index, threads)
            seconds[index] += (self.clock.elapsed() - began) * threads

        try:
            share_threads(run, list(product(range(len(groups)), folds)), self.threads)
        finally:
            for group, by_fold, taken in zip(groups, outcomes, seconds, strict=True):
                self._collect(
                    group, [by_fold[fold_index] for fold_index in sorted(by_fold)], taken, is_opening=spare is None
                )

    def _is_too_long(self, earlier: Sequence[CandidateGroup], group: CandidateGroup) -> bool:
        leaders = [one[0] for one in earlier[:_LEADING_GROUPS]]
        return self.budget.validation(group) > self.budget.left() - self.budget.refit(leaders)

    def _collect(
        self, group: CandidateGroup, by_fold: list[list[FoldResult | Failure]], seconds: float, is_opening: bool
    ) -> None:
        for index, candidate in enumerate(group):
            if len(by_fold) < len(self.trials.folds):
                if is_opening:
                    self.failed.append(Failure(candidate.name, "there was no time for it"))
                continue
            result = self.trials.combine(candidate, [outcomes[index] for outcomes in by_fold])
            self.budget.record(candidate, result if isinstance(result, CVResult) else None, seconds / len(group))
            if isinstance(result, Failure):
                self.failed.append(result)
            else:
                self.results.append(result)
