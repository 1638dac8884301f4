"""What the search can afford.

*Work* is a family's estimate of one core's seconds. Without a time limit only estimates count, so a plan repeats on any
machine. With one, they are corrected by what the families have really taken.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from foldwise.choices import Effort
from foldwise.families import reference_work
from foldwise.families.base import Problem
from foldwise.folds import Split
from foldwise.selection.clock import Clock
from foldwise.selection.context import CVResult
from foldwise.selection.plan import VERY_WIDE_NUMBERS, Candidate

_WORK = {"quick": 2.0, "standard": 14.0, "thorough": 140.0}
# Past this many values, a table gets more work: in proportion to the square root of its size.
_USUAL_VALUES = 300_000
_FURTHER_CANDIDATES = {"quick": 0, "standard": 10, "thorough": 40}
_FURTHER_CANDIDATES_IN_TIME = 80
# A run has room for about this many leading candidates, each on every fold and in the refit.
_LEADING_CANDIDATES = 8
_BUSY_SHARE = 0.9  # of the threads' time, in a search
_FINISHING_SECONDS, _FINISHING_SECONDS_PER_VALUE = 0.15, 2e-8
_ENCODING_WORK_PER_VALUE = 1e-7


def total_work(problem: Problem, clock: Clock, threads: int) -> float:
    if clock.is_limited:
        return max(clock.left(), 0.01) * threads * _BUSY_SHARE
    values = problem.rows * min(problem.columns, VERY_WIDE_NUMBERS)  # past that, most candidates are screened
    return _WORK[problem.effort] * max(1.0, values / _USUAL_VALUES) ** 0.5


def affordable_rows(problem: Problem, clock: Clock, threads: int) -> float:
    """How many training rows all the folds together can have, if the leading candidates are to fit the budget."""
    return problem.rows * total_work(problem, clock, threads) / (reference_work(problem) * _LEADING_CANDIDATES)


def effort_within(problem: Problem, clock: Clock, threads: int) -> Effort:
    """A limit far below what the effort takes makes every family's portfolio the quick one."""
    usual = total_work(replace(problem, effort="quick"), Clock(None), threads)
    return "quick" if clock.is_limited and total_work(problem, clock, threads) < usual else problem.effort


class Budget:
    def __init__(self, problem: Problem, folds: Sequence[Split], refits: int, clock: Clock, threads: int) -> None:
        self._clock, self._threads, self._refits = clock, threads, refits
        self._total, self._spent = total_work(problem, clock, threads), 0.0
        self._folds = len(folds)
        self._whole = problem
        fold_rows = max(len(fold.training) for fold in folds)
        fits = len(folds) * fold_rows / problem.rows + refits
        self._on_fold = replace(problem, rows=fold_rows)
        self._allowance = self._total / fits / _LEADING_CANDIDATES
        self._expected: dict[str, float] = defaultdict(float)
        self._taken: dict[str, float] = defaultdict(float)
        self.further = _FURTHER_CANDIDATES_IN_TIME if clock.is_limited else _FURTHER_CANDIDATES[problem.effort]

    def problem_for(self, family: str) -> Problem:
        """With the allowance in the family's own estimates."""
        return replace(self._whole, allowance=self._allowance / self._correction(family))

    def validation(self, candidates: Iterable[Candidate]) -> float:
        """The work of all their folds."""
        return self._folds * sum(self._correction(one.family) * one.work(self._on_fold) for one in candidates)

    def refit(self, candidates: Iterable[Candidate]) -> float:
        return self._refits * sum(self._correction(one.family) * one.work(self._whole) for one in candidates)

    def record(self, candidate: Candidate, result: CVResult | None, seconds: float) -> None:
        """`seconds` are one core's, for all its folds."""
        expected = self._folds * candidate.work(self._on_fold)
        if not self._clock.is_limited:
            seconds = (
                self._folds * replace(candidate, settings=result.settled).work(self._on_fold) if result else expected
            )
        self._spent += seconds
        self._expected[candidate.family] += expected
        self._taken[candidate.family] += seconds

    def taken(self, family: str) -> float:
        return self._taken[family]

    def left(self) -> float:
        """For more candidates and for the refit."""
        if not self._clock.is_limited:
            return self._total - self._spent
        encoding = _ENCODING_WORK_PER_VALUE * self._whole.rows * self._whole.columns * self._refits
        return (self._clock.left() - self.finishing) * self._threads * _BUSY_SHARE - encoding

    def seconds(self, work: float) -> float:
        return work / (self._threads * _BUSY_SHARE)

    @property
    def finishing(self) -> float:
        """Seconds for the ranking, the decision and the test score."""
        values = self._whole.rows * (self._whole.columns + self._whole.outputs)
        return _FINISHING_SECONDS + 0.03 * self._clock.limit + _FINISHING_SECONDS_PER_VALUE * values

    def _correction(self, family: str) -> float:
        return self._taken[family] / self._expected[family] if self._expected[family] and self._taken[family] else 1.0
