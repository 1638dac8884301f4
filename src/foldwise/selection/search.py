"""The search: every family's portfolio first, then more of those that are winning, while the budget lasts."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from foldwise.families.base import Settings, share_threads
from foldwise.runtime.threads import checkpoint
from foldwise.selection.budget import Budget
from foldwise.selection.clock import Clock, Deadline, within
from foldwise.selection.contest import CVContext
from foldwise.selection.plan import Candidate, Failure, FamilySpec, Plan
from foldwise.selection.prospects import prospects_of
from foldwise.selection.trials import Attempt, Group, Trials
from foldwise.selection.validated import Validated

# Under a time limit, these run first, in this order. The others follow, cheapest first.
_URGENT = ("baseline", "boosting", "linear", "network")
_SMALLEST_WAVE = 4

logger = logging.getLogger(__name__)


@dataclass
class Search:
    plan: Plan
    contest: CVContext
    trials: Trials
    budget: Budget
    clock: Clock
    threads: int
    results: list[Validated] = field(default_factory=list)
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

    def _opening(self) -> list[Group]:
        groups: list[Group] = []
        entries = Counter(entrant.name for entrant in self.plan.entrants)
        for entrant in self.plan.entrants:
            try:
                proposed = entrant.portfolio(self.budget.problem_for(entrant.family))
            except Exception as error:
                self.failed.append(Failure.of(entrant.name, error))
                continue
            if not proposed and self.plan.is_named and not entrant.is_screened:
                self.failed.append(Failure(entrant.name, "it proposes no candidate for this table; give it a grid"))
            is_alone = len(proposed) == entries[entrant.name] == 1
            is_alone &= not (self.budget.further and self._reserve(entrant))
            candidates = [self._candidate(entrant, settings, is_alone) for settings in proposed]
            together: dict[object, list[Candidate]] = {}
            for one in candidates:
                key = one.learner.encoder_for(one.settings) if one.learner.shares_work else one.name
                together.setdefault(key, []).append(one)
            groups += together.values()

        def urgency(group: Group) -> tuple[int, float]:
            family = group[0].family
            is_first = group is next(other for other in groups if other[0].family == family)
            return _URGENT.index(family) if is_first and family in _URGENT else len(_URGENT), self.budget.validation(
                group
            )

        return sorted(groups, key=urgency)

    def _reserve(self, entrant: FamilySpec) -> list[Settings]:
        return entrant.reserve(self.budget.problem_for(entrant.family))

    def _candidate(self, entrant: FamilySpec, settings: Settings, is_alone: bool = False) -> Candidate:
        self._proposed[entrant.name] += 1
        name = entrant.name if is_alone else f"{entrant.name}_{self._proposed[entrant.name]}"
        return Candidate(name, entrant.family, settings, entrant.learner if entrant.family == "guest" else None)

    def _next_wave(self) -> tuple[list[Group], float] | None:
        """Families get work in proportion to their prospects. With it comes the work that the refit will need."""
        used = self._reserves_used
        room = min(self.budget.further - used.total(), max(_SMALLEST_WAVE, used.total() // 2))
        if room <= 0 or self.clock.left() <= 0 or not any(map(self._reserve, self.plan.entrants)):
            return None
        prospects = prospects_of(self.results, self.contest)
        entrants = {one.name: one for one in self.plan.entrants if prospects.favour(one)}
        reserves = {name: self._reserve(entrant)[used[name] :] for name, entrant in entrants.items()}
        refit = self.budget.refit(prospects.members)
        left, given = self.budget.left() - refit, {name: self.budget.taken(name) for name in entrants}
        wave: list[Group] = []
        while len(wave) < room and (offering := [name for name in entrants if reserves[name]]):
            name = min(offering, key=lambda name: given[name] / prospects.shares[name])
            offer = Candidate("", name, reserves[name].pop(0))
            used[name] += 1
            # A newcomer often takes the place of a member, so it adds only part of a refit.
            work, its_refit = self.budget.validation([offer]), self.budget.refit([offer]) / 2
            if work + its_refit <= left:
                wave.append([self._candidate(entrants[name], offer.settings)])
                left, refit, given[name] = left - work - its_refit, refit + its_refit, given[name] + work
        wave.sort(key=self.budget.validation, reverse=True)
        return (wave, refit) if wave else None

    def _run_wave(self, groups: Sequence[Group], spare: float | None) -> None:
        """`spare` is the work to leave time for. The opening has none: a model of one fold is better than no model."""
        folds = range(len(self.trials.folds))
        outcomes: list[dict[int, list[Attempt | Failure]]] = [{} for _ in groups]
        seconds = [0.0] * len(groups)
        skipped: dict[int, bool] = {}
        deadline = Deadline(self.clock, self.budget.finishing + self.budget.seconds(spare or 0))

        def run(unit: tuple[int, int], threads: int) -> None:
            place, number = unit
            group, began = groups[place], self.clock.elapsed()
            if not number:
                logger.info("Cross-validating %s", group[0].name if len(group) == 1 else group[0].family)
            if group[0].family == "baseline" or not self.clock.is_limited:
                outcomes[place][number] = self.trials.run(group, number, threads)
            elif not skipped.setdefault(
                place, spare is None and place > 1 and self._is_too_long(groups[:place], group)
            ):
                with within(deadline):
                    checkpoint()
                    outcomes[place][number] = self.trials.run(group, number, threads)
            seconds[place] += (self.clock.elapsed() - began) * threads

        try:
            share_threads(run, [(place, number) for place in range(len(groups)) for number in folds], self.threads)
        finally:
            for group, by_fold, taken in zip(groups, outcomes, seconds, strict=True):
                self._collect(group, [by_fold[number] for number in sorted(by_fold)], taken, is_opening=spare is None)

    def _is_too_long(self, earlier: Sequence[Group], group: Group) -> bool:
        leaders = [one[0] for one in earlier[: len(_URGENT)]]
        return self.budget.validation(group) > self.budget.left() - self.budget.refit(leaders)

    def _collect(self, group: Group, by_fold: list[list[Attempt | Failure]], seconds: float, is_opening: bool) -> None:
        for place, candidate in enumerate(group):
            if len(by_fold) < len(self.trials.folds):
                if is_opening:
                    self.failed.append(Failure(candidate.name, "there was no time for it"))
                continue
            result = self.trials.gathered(candidate, [outcomes[place] for outcomes in by_fold])
            self.budget.record(candidate, result if isinstance(result, Validated) else None, seconds / len(group))
            if isinstance(result, Failure):
                self.failed.append(result)
            else:
                self.results.append(result)
