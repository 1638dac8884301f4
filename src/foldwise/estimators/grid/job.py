"""What a search was asked to do, in a form that can be sent to a worker."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from foldwise.estimators.grid.candidates import Candidate
from foldwise.estimators.grid.stages import Rows
from foldwise.sklearn_private import _fit_and_score

# scikit-learn's record of a fit, by the numbers of its candidate and its fold.
Results = dict[tuple[int, int], dict[str, Any]]


class Fold(NamedTuple):
    number: int
    training: np.ndarray
    held_out: np.ndarray


def _named(scores: Any) -> dict[str, float]:
    return scores if isinstance(scores, dict) else {"score": scores}


@dataclass(frozen=True)
class Job:
    estimator: Any
    rows: Rows  # with the options of `fit`
    score_options: dict[str, Any]
    scoring: Any  # as the user gave it
    scorer: Any
    error_score: Any
    scores_training: bool
    verbose: int
    folds: int

    def try_alone(self, candidate: Candidate, fold: Fold) -> dict[str, Any]:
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

    def progress(self, candidate: Candidate, fold: int, result: dict[str, Any]) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in sorted(candidate.parameters.items()))
        held_out, training = (_named(result.get(side, {})) for side in ("test_scores", "train_scores"))
        shown = "".join(
            f" {name}=(train={training[name]:.3f}, test={score:.3f})" if name in training else f" {name}={score:.3f}"
            for name, score in held_out.items()
            if self.verbose > 2
        )
        seconds = result["fit_time"] + result["score_time"]
        return f"[CV {fold + 1}/{self.folds}] END {settings};{shown} total time={seconds:.1f}s\n"
