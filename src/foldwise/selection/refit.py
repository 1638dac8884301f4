"""Blends: of candidates fitted anew on all the rows, or of the models that their folds left."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from foldwise.choices import Device
from foldwise.fitted.leaderboard import Failure
from foldwise.models.blend import Blend, Member
from foldwise.models.encoders import Encoder
from foldwise.runtime.threads import checkpoint, share_threads
from foldwise.selection.clock import Deadline, within
from foldwise.selection.encodings import Encodings, plainest
from foldwise.selection.plan import Candidate, FittedCandidate
from foldwise.table.dataset import Dataset

# With more values than this, one encoding is held at a time.
_LARGE_VALUES = 10_000_000

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Refitter:
    classes: int
    seed: int
    threads: int
    device: Device = "cpu"

    def fit(
        self, candidates: Sequence[Candidate], rows: Dataset, deadline: Deadline | None = None
    ) -> dict[str, FittedCandidate | Failure]:
        """By name, in the order given. With a deadline, those that it or Ctrl-C stopped are left out."""
        found: dict[str, FittedCandidate | Failure] = {}
        if deadline is None:
            self._fit_all(candidates, rows, found)
        elif not deadline.is_set():
            with deadline.clock.interruptible(), within(deadline):
                self._fit_all(candidates, rows, found)
        return {one.name: found[one.name] for one in candidates if one.name in found}

    def _fit_all(
        self, candidates: Sequence[Candidate], rows: Dataset, found: dict[str, FittedCandidate | Failure]
    ) -> None:
        logger.info("Refitting %s on %s rows", ", ".join(one.name for one in candidates), f"{len(rows):,}")
        batches: dict[object, list[Candidate]] = {}
        for one in candidates:
            kind = plainest(one.learner.encoder_for(one.settings), rows)
            batches.setdefault(kind if len(rows) * rows.inputs.columns > _LARGE_VALUES else None, []).append(one)
        for batch in batches.values():
            encodings = Encodings(rows, self.classes, self.seed, self.device)
            share_threads(partial(self._fit_one, encodings, found), batch, self.threads)

    def _fit_one(
        self, encodings: Encodings, found: dict[str, FittedCandidate | Failure], candidate: Candidate, threads: int
    ) -> None:
        try:
            encoder, sample, _ = encodings.of(candidate.learner.encoder_for(candidate.settings))
            checkpoint()
            fit = candidate.learner.fit(sample, [candidate.settings], self.seed, threads)[0]
            found[candidate.name] = encoder, fit.predictor
        except Exception as error:
            found[candidate.name] = Failure.of(candidate.name, error)


def blend_of(parts: Sequence[tuple[Candidate, float, Sequence[FittedCandidate]]]) -> Blend:
    """From each candidate with its share, which its models divide equally."""
    encoders: dict[int, Encoder] = {}
    members = []
    for candidate, share, models in parts:
        for encoder, predictor in models:
            encoders[id(encoder)] = encoder
            index = list(encoders).index(id(encoder))
            members.append(Member(candidate.name, candidate.family, share / len(models), index, predictor))
    return Blend(tuple(encoders.values()), tuple(members))
