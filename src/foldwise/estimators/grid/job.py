"""What a search was asked to do, in a form that can be sent to a worker."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone

from foldwise.estimators.grid.candidates import GridCandidate
from foldwise.estimators.grid.stages import RoutedData
from foldwise.sklearn_private import _fit_and_score

# scikit-learn's record of a fit, by the numbers of its candidate and its fold.
type FitResult = dict[str, Any]
type FitResults = dict[tuple[int, int], FitResult]
type Scores = float | dict[str, float]


class GridFold(NamedTuple):
    number: int
    training: np.ndarray
    held_out: np.ndarray


def _named(scores: Scores) -> dict[str, float]:
    return scores if isinstance(scores, dict) else {"score": scores}


@dataclass(frozen=True)
class GridJob:
    estimator: BaseEstimator
    rows: RoutedData  # with the options of `fit`
    score_options: dict[str, object]
    scoring: object  # as the user gave it
    scorer: object
    error_score: float | str
    scores_training: bool
    verbose: int
    folds: int

    def fit_and_score(self, candidate: GridCandidate, fold: GridFold) -> FitResult:
        """By scikit-learn's own code, with nothing shared."""
        return _fit_and_score(
            clone(self.estimator),
            *self.rows[:2],
            scorer=self.scorer,
            train=fold.training,
            test=fold.held_out,
            verbose=self.verbose,
            parameters=candidate.parameters,
            fit_params=self.rows.options,
            score_params=self.score_options,
            return_train_score=self.scores_training,
            return_times=True,
            split_progress=(fold.number, self.folds),
            error_score=self.error_score,
        )

    def progress(self, candidate: GridCandidate, fold: int, result: FitResult) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in sorted(candidate.parameters.items()))
        held_out, training = (_named(result.get(side, {})) for side in ("test_scores", "train_scores"))
        shown = "".join(
            f" {name}=(train={training[name]:.3f}, test={score:.3f})" if name in training else f" {name}={score:.3f}"
            for name, score in held_out.items()
            if self.verbose > 2
        )
        seconds = result["fit_time"] + result["score_time"]
        return f"[CV {fold + 1}/{self.folds}] END {settings};{shown} total time={seconds:.1f}s\n"
