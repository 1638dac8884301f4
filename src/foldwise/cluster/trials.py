"""The search's units, run on the workers."""

import pickle
from dataclasses import replace
from functools import partial

import cloudpickle  # type: ignore[import-untyped]
from distributed import get_worker

from foldwise.cluster.connection import Cluster
from foldwise.cluster.tasks import Shared, cancellable
from foldwise.fitted.leaderboard import Failure
from foldwise.models.encoders import Encoder
from foldwise.runtime.threads import MAX_THREADS
from foldwise.selection.trials import CandidateGroup, FoldResult, Trials


def units_at_once(threads: int, is_timed: bool) -> int:
    """A second unit waits on each thread to hide the round trip, unless that wait would count as the unit's time."""
    return min(threads if is_timed else 2 * threads, MAX_THREADS)


class RemoteTrials(Trials):
    """Dask runs the unit of a lost worker again, and a failure of the cluster is never a candidate's."""

    def __init__(self, cluster: Cluster, local: Trials) -> None:
        super().__init__(local.rows, local.folds, local.classes, local.seed, local.device)
        self._cluster, self._shared = cluster, cluster.share(local)
        self._encoders: dict[tuple[int, type, bool], Encoder] = {}

    def run(self, group: CandidateGroup, fold_index: int, threads: int) -> list[FoldResult | Failure]:
        future = self._cluster.submit(group[0].family, partial(_run, self._shared, group, fold_index, threads))
        return [
            self._with_shared_encoder(outcome, fold_index)
            for outcome in pickle.loads(self._cluster.results([future])[0])
        ]

    def _with_shared_encoder(self, outcome: FoldResult | Failure, fold_index: int) -> FoldResult | Failure:
        """A blend stores and applies an encoder once if its members hold the same object."""
        if isinstance(outcome, Failure) or outcome.model is None:
            return outcome
        encoder, predictor = outcome.model
        known = self._encoders.setdefault((fold_index, type(encoder), encoder.kept is None), encoder)
        return replace(outcome, model=(known, predictor))


def _run(shared: Shared, group: CandidateGroup, fold_index: int, threads: int) -> bytes:
    """As bytes, because Dask would give arrays back read-only or unaligned, for which kernels compile again."""
    with cancellable():
        outcomes = shared.get().run(group, fold_index, min(threads, get_worker().state.nthreads))
    return bytes(cloudpickle.dumps(outcomes))
