"""The leaderboard as it is saved, and what it says in words."""

import logging
from concurrent.futures import CancelledError
from dataclasses import asdict
from typing import Self

from foldwise.errors import InputError
from foldwise.store.records import Json, record

ENSEMBLE = "ensemble"  # the name and the family of the blend's row
NAMED = "named"  # in place of a preference, where the user picked the entry for a refit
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
    tied: bool  # the data cannot tell it from the best, which is itself marked
    prediction_cost: float  # estimated microseconds for a row of a batch
    settings: dict[str, bool | int | float | str | None]


@record("ranking")
class Ranking:
    """Rows from best to worst."""

    leaderboard: tuple[LeaderboardRow, ...]
    failed: tuple[Failure, ...]
    chosen: str
    ensemble: dict[str, float]  # its members' weights; empty if it did not enter
    cv_corrected: float  # the chosen model's score, with the selection bias removed (BBC-CV)
    prefer: str

    def __post_init__(self) -> None:
        names = {row.name for row in self.leaderboard}
        if not self.leaderboard or not self.leaderboard[0].tied:
            raise ValueError("the leaderboard has no best model")
        if not names >= {self.chosen, *self.ensemble} or self.prefer not in (*_REASONS, NAMED):
            raise ValueError("the choice does not fit the leaderboard")
        shares = self.ensemble.values()
        if ENSEMBLE in names and not (abs(sum(shares) - 1) < 1e-9 and min(shares) > 0):
            raise ValueError("the ensemble's weights are not shares")

    @property
    def choice(self) -> LeaderboardRow:
        return next(row for row in self.leaderboard if row.name == self.chosen)

    @property
    def tied(self) -> list[str]:
        return [row.name for row in self.leaderboard if row.tied]

    @property
    def beats_baseline(self) -> bool:
        """Whether the best model is ahead of it by more than luck."""
        return not any(row.tied for row in self.leaderboard if row.family == "baseline")

    @property
    def verdict(self) -> str:
        """One or two sentences, which name a best model only if there is no tie."""
        if self.prefer == NAMED:
            position = "tied for best" if self.choice.tied else f"behind {self.leaderboard[0].name} by more than luck"
            return f"{self.chosen} was asked for by name. In the search it was {position}."
        tied, reason = self.tied, _REASONS[self.prefer]
        if len(self.leaderboard) == 1:
            return f"Only {self.chosen} was ranked, so there is nothing to compare it with."
        if not self.beats_baseline:
            opening = "No model beats the baseline, which ignores the features"
            if self.leaderboard[0].family != "baseline":
                opening += ", by more than luck"
            return f"{opening}. Of the tied, {self.chosen} {reason} and is chosen." if len(tied) > 1 else f"{opening}."
        if len(tied) == 1:
            return f"The best model is {self.chosen}: it is ahead of every other by more than luck."
        named = tied if len(tied) <= _MOST_NAMED + 1 else [*tied[:_MOST_NAMED], f"{len(tied) - _MOST_NAMED} others"]
        listed = f"{', '.join(named[:-1])} and {named[-1]}"
        return f"The data cannot separate {listed}. Of the tied, {self.chosen} {reason} and is chosen."

    def shares(self, name: str) -> dict[str, float]:
        """The candidates whose weighted mean is the entry `name`."""
        return dict(self.ensemble) if name == ENSEMBLE else {name: 1.0}

    def summary(self) -> dict[str, Json]:
        return {
            "beats_baseline": self.beats_baseline,
            "verdict": self.verdict,
            "leaderboard": [asdict(row) for row in self.leaderboard],
            "failed": [asdict(failure) for failure in self.failed],
            "chosen": self.chosen,
            "tied": self.tied,
            "cv_corrected": self.cv_corrected,
        }
