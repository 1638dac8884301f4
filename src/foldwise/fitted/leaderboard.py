"""The leaderboard as it is saved, and what it says in words."""

import logging
from concurrent.futures import CancelledError
from dataclasses import asdict, replace
from typing import Final, Literal, Self

from foldwise.errors import InputError
from foldwise.store.records import Json, record

type Answer = Literal["better", "not_shown", "no_better"]  # to whether the model that ships beats the baseline

BETTER: Final = "better"
NOT_SHOWN: Final = "not_shown"
NO_BETTER: Final = "no_better"
ENSEMBLE = "ensemble"  # the name and the family of the blend's row
NAMED = "named"  # in place of a preference, where the user picked the entry for a refit
_BASELINE = "baseline"
_MOST_NAMED = 3
_REASONS = {"accuracy": "has the best mean", "simple": "is the simplest", "fast": "predicts fastest"}

logger = logging.getLogger(__name__)


@record("failure")
class Failure:
    """A candidate, or a whole family, that could not be ranked."""

    name: str
    reason: str

    @classmethod
    def of(cls, name: str, error: Exception) -> Self:
        """Any error but the one by which threads stop each other."""
        if isinstance(error, CancelledError):
            raise error
        logger.debug("%s failed", name, exc_info=error)
        cause = str(error).partition("\n")[0].rstrip(".")[:300]
        return cls(name, cause if isinstance(error, InputError) else f"{type(error).__name__}: {cause}")


@record("leaderboard_row")
class LeaderboardRow:
    """One row of the leaderboard."""

    name: str
    family: str
    cv_mean: float
    cv_se: float
    train_score: float | None
    tied: bool  # not behind the best that may ship by more than luck; for the baseline, not shown to be beaten
    prediction_cost: float  # estimated microseconds for a row of a batch
    settings: dict[str, bool | int | float | str | None]


@record("gain")
class Gain:
    """How far a model's score is ahead of another's on the same rows, whichever way the metric runs."""

    estimate: float
    standard_error: float
    degrees_of_freedom: float

    def __post_init__(self) -> None:
        if self.standard_error < 0 or self.degrees_of_freedom <= 0:
            raise ValueError("a gain has no valid error")


@record("evidence")
class Evidence:
    """What some held-out rows say of a model."""

    rows: int
    over_baseline: Gain
    over_shuffled: Gain  # its own predictions, dealt to other rows

    def __post_init__(self) -> None:
        if self.rows < 1:
            raise ValueError("the evidence has no rows")


@record("ranking")
class Ranking:
    """Rows from best to worst."""

    leaderboard: tuple[LeaderboardRow, ...]
    failed: tuple[Failure, ...]
    chosen: str
    ensemble: dict[str, float]  # its members' weights; empty if it did not enter
    cv_corrected: float  # the chosen model's score, with the selection bias removed (BBC-CV)
    prefer: str
    held_back: tuple[str, ...] = ()  # ranked, but they keep training rows and so may not ship
    evidence: Evidence | None = None  # of the folds, for the chosen model and with the selection bias removed
    answer: Answer | None = None  # None in format 1, where the ties imply it

    def __post_init__(self) -> None:
        names = {row.name for row in self.leaderboard}
        if not self.leaderboard or not self.leaderboard[0].tied:
            raise ValueError("the leaderboard has no best model")
        if not names >= {self.chosen, *self.ensemble, *self.held_back} or self.prefer not in (*_REASONS, NAMED):
            raise ValueError("the choice does not fit the leaderboard")
        shares = self.ensemble.values()
        if ENSEMBLE in names and not (abs(sum(shares) - 1) < 1e-9 and min(shares) > 0):
            raise ValueError("the ensemble's weights are not shares")
        if self.answer and self.baseline and self.baseline.tied == (self.answer == BETTER):
            raise ValueError("the ties contradict the answer")

    @property
    def choice(self) -> LeaderboardRow:
        return next(row for row in self.leaderboard if row.name == self.chosen)

    @property
    def tied(self) -> list[str]:
        return [row.name for row in self.leaderboard if row.tied]

    @property
    def baseline(self) -> LeaderboardRow | None:
        return next((row for row in self.leaderboard if row.family == _BASELINE), None)

    @property
    def passed_over(self) -> LeaderboardRow | None:
        """The best that was held back, if it is ahead of all that may ship."""
        best = self.leaderboard[0]
        return best if best.name in self.held_back else None

    @property
    def against_baseline(self) -> Answer:
        """The one answer, which `beats_baseline`, the verdict, the ties and the `no_signal` finding all follow."""
        if self.answer is not None:
            return self.answer
        if self.baseline is None or not self.baseline.tied:
            return BETTER
        return NO_BETTER if self.choice is self.baseline else NOT_SHOWN

    @property
    def beats_baseline(self) -> bool:
        return self.against_baseline == BETTER

    def with_answer(self, answer: Answer) -> Self:
        """The ties follow: a baseline that is beaten is not tied, and nor is any model that is behind it."""
        rows = list(self.leaderboard)
        if self.baseline is None:
            return self
        index = rows.index(self.baseline)
        if answer == BETTER and rows.index(self.choice) >= index:
            answer = NOT_SHOWN  # whatever the test rows say, it lost on the folds
        if answer == BETTER:
            rows[index:] = [replace(row, tied=False) for row in rows[index:]]
        else:
            rows[index] = replace(rows[index], tied=True)
        return replace(self, leaderboard=tuple(rows), answer=answer)

    @property
    def baseline_verdict(self) -> str:
        """`against_baseline` as a sentence."""
        baseline = "the baseline, which ignores the features"
        if self.beats_baseline:
            return f"{self.chosen} is better than {baseline}."
        if self.against_baseline == NOT_SHOWN:
            return f"Whether {self.chosen} beats {baseline}, is not shown on these rows: its lead could be luck."
        if self.prefer == NAMED:
            return f"The model is no better than {baseline}."
        opening = f"No model{' that may ship' * bool(self.passed_over)} beats {baseline}"
        if self.choice is not self.baseline:
            return f"{opening}: {self.chosen} is no better on rows that played no part in choosing it."
        return opening + ", by more than luck" * (self._contenders[0] != self.chosen) + "."

    @property
    def verdict(self) -> str:
        """A few sentences, which name a best model only if there is no tie."""
        if len(self.leaderboard) == 1:
            return f"Only {self.chosen} was ranked, so there is nothing to compare it with."
        sentences = [] if self.beats_baseline else [self.baseline_verdict]
        sentences += self._choice_in_words()
        if self.passed_over and self.prefer != NAMED:
            sentences.append(
                f"{self.passed_over.name} scored better on the folds, but was held back because its file would hold "
                "training rows. To allow that, give --store-rows (store_rows=True in Python)."
            )
        return " ".join(sentences)

    @property
    def _contenders(self) -> list[str]:
        return [name for name in self.tied if name not in self.held_back]

    def _choice_in_words(self) -> list[str]:
        if self.prefer == NAMED:
            if self.choice is self.baseline:  # which is tied by the answer, whatever the search found
                return [f"{self.chosen} was asked for by name."]
            position = "tied for best" if self.choice.tied else f"behind {self.leaderboard[0].name} by more than luck"
            return [f"{self.chosen} was asked for by name. In the search it was {position}."]
        tied, allowed = self._contenders, " that may ship" * bool(self.passed_over)
        reason = f"Of the tied{allowed}, {self.chosen} {_REASONS[self.prefer]} and is chosen."
        if not self.beats_baseline:
            is_by_preference = self.prefer == "accuracy" or self.choice is self.baseline
            return [reason] if len(tied) > 1 and is_by_preference else []
        if len(tied) == 1:
            rivals = " that may ship" * bool(self.held_back)
            return [f"The best model{allowed} is {self.chosen}: it is ahead of every other{rivals} by more than luck."]
        named = tied if len(tied) <= _MOST_NAMED + 1 else [*tied[:_MOST_NAMED], f"{len(tied) - _MOST_NAMED} others"]
        return [f"The data cannot separate {', '.join(named[:-1])} and {named[-1]}.", reason]

    def shares(self, name: str) -> dict[str, float]:
        """The candidates whose weighted mean is the entry `name`."""
        return dict(self.ensemble) if name == ENSEMBLE else {name: 1.0}

    def summary(self) -> dict[str, Json]:
        return {
            "beats_baseline": self.beats_baseline,
            "against_baseline": self.against_baseline,
            "verdict": self.verdict,
            "leaderboard": [asdict(row) for row in self.leaderboard],
            "failed": [asdict(failure) for failure in self.failed],
            "chosen": self.chosen,
            "tied": self.tied,
            "held_back": list(self.held_back),
            "cv_corrected": self.cv_corrected,
        }
