"""The unit of the search: a group of candidates of one family, on one fold."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.choices import Device
from foldwise.families.base import Settings
from foldwise.fitted.leaderboard import Failure
from foldwise.folds import Split
from foldwise.runtime.threads import share_threads
from foldwise.selection.context import CVResult
from foldwise.selection.encodings import Encoded, Encodings
from foldwise.selection.plan import Candidate, FittedCandidate
from foldwise.table.dataset import Dataset

MAX_TRAINING_SCORE_ROWS = 3_000
# Encoded folds are kept for later candidates while they hold fewer values than this.
_KEPT_VALUES = 30_000_000
# Fold models are kept, for diagnostics and for a run that is cut short, until they have held out this many rows.
_ROWS_OF_KEPT_FOLDS, _MOST_KEPT_FOLDS = 2_000, 10

type CandidateGroup = Sequence[Candidate]


@dataclass(frozen=True)
class FoldResult:
    """One candidate on one fold."""

    prediction: np.ndarray  # for the held-out rows, and on the last fold for `in_fold_rows` after them
    settings: Settings
    model: FittedCandidate | None


class Trials:
    """Runs units, in any order and on any thread. The last fold matters most, since in time it has the most rows."""

    def __init__(self, rows: Dataset, folds: Sequence[Split], classes: int, seed: int, device: Device = "cpu") -> None:
        self.rows, self.folds, self.classes, self.seed = rows, folds, classes, seed
        self.device = device
        training = folds[-1].training
        self.in_fold_rows = training[rows.layout.take(training).subset(MAX_TRAINING_SCORE_ROWS, seed)]
        self.kept = self._kept_folds()
        self._encodings: dict[int, Encodings] = {}
        self._room = max(2, _KEPT_VALUES // (len(training) * (rows.inputs.columns + 8 * len(rows.inputs.categories))))
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A worker's copy starts with no encodings."""
        return Trials, (self.rows, self.folds, self.classes, self.seed, self.device)

    def run(self, group: CandidateGroup, fold_index: int, threads: int) -> list[FoldResult | Failure]:
        """If the shared call fails, each candidate tries alone, so that only those at fault are lost."""
        try:
            encoded = self._encodings_of(fold_index).of(group[0].learner.encoder_for(group[0].settings))
            return [*self._fit_fold(group, encoded, fold_index, threads)]
        except Exception as error:
            failure = Failure.of(group[0].name, error)
        return [failure] if len(group) == 1 else [self.run([member], fold_index, threads)[0] for member in group]

    def combine(self, candidate: Candidate, outcomes: Sequence[FoldResult | Failure]) -> CVResult | Failure:
        """From one outcome for each fold."""
        if failures := [outcome for outcome in outcomes if isinstance(outcome, Failure)]:
            return failures[0]
        fold_results = [outcome for outcome in outcomes if isinstance(outcome, FoldResult)]
        learner, last = candidate.learner, fold_results[-1]
        assert last.model is not None
        try:
            settled = learner.settle([fold_result.settings for fold_result in fold_results])
            growth = len(self.rows) / np.mean([len(fold.training) for fold in self.folds])
            settled = learner.grown(candidate.settings, settled, float(growth))
            cost = float(f"{learner.prediction_cost(last.model[1]):.2g}")
        except Exception as error:
            return Failure.of(candidate.name, error)
        by_fold = [one.prediction[: len(fold.held_out)] for one, fold in zip(fold_results, self.folds, strict=True)]
        models = {fold_index: one.model for fold_index, one in enumerate(fold_results) if one.model is not None}
        in_fold = last.prediction[len(self.folds[-1].held_out) :]
        return CVResult(candidate, by_fold, in_fold, self.in_fold_rows, settled, cost, models)

    def validate(self, candidate: Candidate, threads: int) -> CVResult | Failure:
        """One candidate on every fold, outside any search."""
        outcomes = share_threads(
            lambda fold, share: self.run([candidate], fold, share)[0], range(len(self.folds)), threads
        )
        return self.combine(candidate, outcomes)

    def release(self) -> None:
        self._encodings.clear()

    def _fit_fold(self, group: CandidateGroup, encoded: Encoded, fold_index: int, threads: int) -> list[FoldResult]:
        encoder, sample, queries = encoded
        assert queries is not None
        settings = [candidate.settings for candidate in group]
        # `learner` is the candidate's `Family`, and `try_out` is its `fit` followed by `predict`.
        trials = group[0].learner.try_out(sample, settings, queries, self.seed, threads)
        shape = (queries.shape[0], self.classes) if self.classes else queries.shape[:1]
        if any(trial.prediction.shape != shape for trial in trials):
            raise ValueError("its predictions have the wrong shape")
        is_kept = fold_index in self.kept
        return [
            FoldResult(one.prediction, one.settings, (encoder, one.predictor) if is_kept else None) for one in trials
        ]

    def _encodings_of(self, fold_index: int) -> Encodings:
        with self._lock:
            if fold_index in self._encodings:
                return self._encodings[fold_index]
            fold = self.folds[fold_index]
            queried = (
                np.concatenate([fold.held_out, self.in_fold_rows])
                if fold_index == len(self.folds) - 1
                else fold.held_out
            )
            found = Encodings(
                self.rows.take(fold.training), self.classes, self.seed, self.device, self.rows.inputs.take(queried)
            )
            if len(self._encodings) >= self._room:
                self._encodings.popitem()  # folds come round in a cycle, so the latest is needed last
            self._encodings[fold_index] = found
            return found

    def _kept_folds(self) -> list[int]:
        kept: list[int] = []
        held_out = 0
        for fold_index in reversed(range(len(self.folds))):
            is_enough = held_out >= _ROWS_OF_KEPT_FOLDS or len(kept) == _MOST_KEPT_FOLDS
            if is_enough or self.folds[fold_index].repeat != self.folds[-1].repeat:
                break
            kept.append(fold_index)
            held_out += len(self.folds[fold_index].held_out)
        return kept
