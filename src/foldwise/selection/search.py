"""Cross-validation of every candidate on the same folds, and the refit of one."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from foldwise.families import FAMILIES
from foldwise.families.base import Sample, Trial, share_threads
from foldwise.families.blend import Blend, Member
from foldwise.features import Encoder, Matrix
from foldwise.folds import Split
from foldwise.selection.plan import Candidate, Failure
from foldwise.selection.validated import Validated
from foldwise.table.dataset import Dataset

MAX_TRAINING_SCORE_ROWS = 5_000

Attempts = dict[str, Trial | Failure]  # by the candidate's name

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Search:
    """What every fit of one run has in common."""

    classes: int
    seed: int
    threads: int

    def cross_validate(
        self, plan: Sequence[Candidate], rows: Dataset, folds: Sequence[Split]
    ) -> tuple[list[Validated], list[Failure]]:
        """A fold is encoded once for each encoder, and a family takes all its candidates through it in one call."""
        probe = folds[0].training[rows.layout.take(folds[0].training).subset(MAX_TRAINING_SCORE_ROWS, self.seed)]
        by_fold: list[Attempts] = [{} for _ in folds]
        for encoder in dict.fromkeys(FAMILIES[candidate.family].encoder for candidate in plan):
            group = [candidate for candidate in plan if FAMILIES[candidate.family].encoder is encoder]
            for attempts, found in zip(by_fold, self._run_folds(encoder, group, rows, folds, probe), strict=True):
                attempts |= found
        results = [_gathered(candidate, [fold[candidate.name] for fold in by_fold], folds, probe) for candidate in plan]
        failed = [result for result in results if isinstance(result, Failure)]
        return [result for result in results if isinstance(result, Validated)], failed

    def refit(self, shares: dict[str, float], results: Sequence[Validated], rows: Dataset) -> Blend:
        """Fit candidates, encoding included, on all of `rows`."""
        encoders, members = [], []
        for result in results:
            if (name := result.candidate.name) in shares:
                family = FAMILIES[result.candidate.family]
                encoder, sample = self._encode(family.encoder, rows)
                predictor = family.fit(sample, [result.settled], self.seed, self.threads)[0].predictor
                members.append(Member(name, result.candidate.family, shares[name], len(encoders), predictor))
                encoders.append(encoder)
        return Blend(tuple(encoders), tuple(members))

    def _run_folds(
        self, kind: type[Encoder], group: list[Candidate], rows: Dataset, folds: Sequence[Split], probe: np.ndarray
    ) -> list[Attempts]:
        families, finished = list(dict.fromkeys(candidate.family for candidate in group)), count(1)

        def run_fold(fold: Split, threads: int) -> Attempts:
            asked = np.concatenate([fold.held_out, probe]) if fold is folds[0] else fold.held_out
            try:
                encoder, sample = self._encode(kind, rows.take(fold.training))
                queries = encoder.encode(rows.inputs.take(asked))
            except Exception as error:
                return {candidate.name: Failure.of(candidate.name, error) for candidate in group}
            attempts: Attempts = {}
            for name in families:
                attempts |= self._attempt(
                    [member for member in group if member.family == name], sample, queries, threads
                )
            logger.info("Cross-validating %s: %d of %d folds done", ", ".join(families), next(finished), len(folds))
            return attempts

        logger.info("Cross-validating %s", ", ".join(families))
        return share_threads(run_fold, folds, self.threads)

    def _attempt(self, group: list[Candidate], sample: Sample, queries: Matrix, threads: int) -> Attempts:
        """If the shared call fails, each candidate tries alone, so that only those at fault are lost."""
        shape = (queries.shape[0], self.classes) if self.classes else queries.shape[:1]
        try:
            settings = [candidate.settings for candidate in group]
            trials = FAMILIES[group[0].family].try_out(sample, settings, queries, self.seed, threads)
            if any(trial.response.shape != shape for trial in trials):
                raise ValueError("its predictions have the wrong shape")
            return {candidate.name: trial for candidate, trial in zip(group, trials, strict=True)}
        except Exception as error:
            failure = Failure.of(group[0].name, error)
        if len(group) == 1:
            return {failure.name: failure}
        return {member.name: self._attempt([member], sample, queries, threads)[member.name] for member in group}

    def _encode(self, kind: type[Encoder], rows: Dataset) -> tuple[Encoder, Sample]:
        encoder, matrix = kind.learn(rows, self.seed)
        categorical = encoder.categorical(matrix.shape[1])
        return encoder, Sample(matrix, categorical, rows.truth, rows.weight, self.classes, rows.groups, rows.time)


def _gathered(
    candidate: Candidate, attempts: list[Trial | Failure], folds: Sequence[Split], probe: np.ndarray
) -> Validated | Failure:
    trials = [attempt for attempt in attempts if isinstance(attempt, Trial)]
    for attempt in attempts:
        if isinstance(attempt, Failure):
            return attempt
    try:
        settled = FAMILIES[candidate.family].settle([trial.settings for trial in trials])
    except Exception as error:
        return Failure.of(candidate.name, error)
    by_fold = [trial.response[: len(fold.held_out)] for trial, fold in zip(trials, folds, strict=True)]
    return Validated(candidate, by_fold, trials[0].response[len(folds[0].held_out) :], probe, settled, 1.0)
