"""Where the folds run: in this process, or in joblib's workers when foreign code is what takes the time."""

from math import gcd

from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from foldwise.estimators.grid.candidates import Candidate
from foldwise.estimators.grid.job import Fold, Job, Results
from foldwise.estimators.grid.trials import Trials
from foldwise.runtime.threads import thread_count

# Transformers that would take this long on the remaining folds repay the start of worker processes.
_WORTH_PROCESSES_SECONDS = 3.0


def _in_worker(job: Job, candidates: list[Candidate], fold: Fold) -> Results:
    return Trials(job, candidates, thread_count(None)).run([fold])


def _in_workers(job: Job, candidates: list[Candidate], folds: list[Fold], parallel: Parallel, workers: int) -> Results:
    """A worker takes a whole fold. Those of a last, partial wave are divided, so that no worker is idle."""
    last_wave = len(folds) % workers
    parts = [1] * (len(folds) - last_wave) + [min(workers // gcd(workers, last_wave), len(candidates))] * last_wave
    # Neighbours in a grid are alike in cost, so each part takes a spread of them.
    tasks = [(candidates[part::count], fold) for fold, count in zip(folds, parts, strict=True) for part in range(count)]
    found = parallel(delayed(_in_worker)(job, *task) for task in tasks)
    return {key: result for results in found for key, result in results.items()}


def try_all(
    job: Job, candidates: list[Candidate], folds: list[Fold], n_jobs: int | None, dispatch: int | str
) -> Results:
    ours = [candidate.model.template for candidate in candidates if candidate.is_ours]
    threads = min((thread_count(n_jobs or model.n_jobs) for model in ours), default=1)
    trials, is_all_ours = Trials(job, candidates, threads), len(ours) == len(candidates)
    if (is_all_ours and not candidates[0].transformers) or (workers := effective_n_jobs(n_jobs)) == 1:
        return trials.run(folds)
    if is_all_ours:
        trials.run(folds[:1])
        folds = folds[1:]
        if trials.transformer_seconds * len(folds) < _WORTH_PROCESSES_SECONDS:
            return trials.run(folds)
    return trials.results | _in_workers(job, candidates, folds, Parallel(n_jobs, pre_dispatch=dispatch), workers)
