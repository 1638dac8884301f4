"""Cross-validation of every candidate on the same folds, and the refit of one."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, groupby

import numpy as np

from foldwise.families import FAMILIES
from foldwise.families.base import Family, Predictor, Sample, Settings, Trial, share_threads
from foldwise.features import Encoder
from foldwise.folds import Split
from foldwise.selection.plan import Candidate
from foldwise.table.dataset import Dataset

MAX_TRAINING_SCORE_ROWS = 5_000

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Validated:
    """One candidate's predictions."""

    candidate: Candidate
    out_of_fold: np.ndarray  # for every row, the response of the model that did not train on it
    in_fold: np.ndarray  # the first fold's model on some of its own training rows
    in_fold_rows: np.ndarray
    settled: Settings  # for the refit


@dataclass(frozen=True)
class Search:
    """What every fit of one run has in common."""

    classes: int
    seed: int
    threads: int

    def cross_validate(self, plan: Sequence[Candidate], rows: Dataset, folds: Sequence[Split]) -> list[Validated]:
        """Each family takes all of its candidates through a fold in one call."""
        groups = [list(group) for _, group in groupby(plan, key=lambda candidate: candidate.family)]
        return [result for group in groups for result in self._validate_family(group, rows, folds)]

    def refit(self, chosen: Validated, rows: Dataset) -> tuple[Encoder, Predictor]:
        """Fit one candidate, encoding included, on all of `rows`."""
        logger.info("Refitting %s on %s rows", chosen.candidate.name, f"{len(rows):,}")
        family = FAMILIES[chosen.candidate.family]
        encoder, sample = self._encode(family, rows)
        return encoder, family.fit(sample, [chosen.settled], self.seed, self.threads)[0].predictor

    def _validate_family(self, group: list[Candidate], rows: Dataset, folds: Sequence[Split]) -> list[Validated]:
        name = group[0].family
        family, candidates = FAMILIES[name], [candidate.settings for candidate in group]
        probe = self._training_probe(rows, folds[0])
        finished = count(1)

        def run_fold(fold: Split, threads: int) -> list[Trial]:
            encoder, sample = self._encode(family, rows.take(fold.training))
            asked = np.concatenate([fold.held_out, probe]) if fold is folds[0] else fold.held_out
            trials = family.try_out(sample, candidates, encoder.encode(rows.inputs.take(asked)), self.seed, threads)
            logger.info("Cross-validating %s: %d of %d folds done", name, next(finished), len(folds))
            return trials

        logger.info("Cross-validating %s", name)
        by_candidate = zip(*share_threads(run_fold, folds, self.threads), strict=True)
        return [
            Validated(
                candidate,
                _in_row_order(trials, folds),
                trials[0].response[len(folds[0].held_out) :],
                probe,
                family.settle([trial.settings for trial in trials]),
            )
            for candidate, trials in zip(group, by_candidate, strict=True)
        ]

    def _training_probe(self, rows: Dataset, fold: Split) -> np.ndarray:
        return fold.training[rows.layout.take(fold.training).subset(MAX_TRAINING_SCORE_ROWS, self.seed)]

    def _encode(self, family: Family, rows: Dataset) -> tuple[Encoder, Sample]:
        encoder, matrix = family.encoder.learn(rows, self.seed)
        categorical = encoder.categorical(matrix.shape[1])
        return encoder, Sample(matrix, categorical, rows.truth, rows.weight, self.classes, rows.groups, rows.time)


def _in_row_order(trials: Sequence[Trial], folds: Sequence[Split]) -> np.ndarray:
    responses = [trial.response[: len(fold.held_out)] for trial, fold in zip(trials, folds, strict=True)]
    return np.concatenate(responses)[np.argsort(np.concatenate([fold.held_out for fold in folds]))]
