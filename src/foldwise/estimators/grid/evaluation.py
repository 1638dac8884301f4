"""Fit and score candidates on folds.

Our engines run on the thread pool. Foreign code never overlaps itself, as it may not be safe in threads, so where it
takes the time, folds go to joblib's workers. Any candidate that meets an error is done again alone by scikit-learn,
which reports it in its own way and spares the others.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from math import gcd
from threading import Lock
from time import perf_counter
from typing import NamedTuple

from joblib import effective_n_jobs
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from foldwise.estimators.base import Run
from foldwise.estimators.grid.candidates import GridCandidate, addressed_to
from foldwise.estimators.grid.job import FitResults, GridFold, GridJob, Scores
from foldwise.estimators.grid.scoring import QuickScorer, only_predicts
from foldwise.estimators.grid.stages import (
    RoutedData,
    TransformedFold,
    as_numbers,
    deferring_errors,
    grouped,
    transformed,
)
from foldwise.runtime.blas import one_blas_thread
from foldwise.runtime.threads import share_threads, spans, thread_count
from foldwise.sklearn_private import _score

# Folds are prepared until they hold this many cells, and then run together.
_CELLS_AT_ONCE = 20_000_000


class _GridTask(NamedTuple):
    stage: TransformedFold
    candidates: list[GridCandidate]
    run: Run
    seconds: float  # each candidate's share of what came before the run


def _cells(stage: TransformedFold) -> int:
    X = stage.training.X
    return X.nnz if hasattr(X, "nnz") else math.prod(getattr(X, "shape", ()))


def _names_columns(model: BaseEstimator) -> bool:
    chosen, signs = getattr(model, "categorical_features", None), getattr(model, "monotonic_cst", None)
    return isinstance(signs, dict) or not (chosen is None or isinstance(chosen, str))


class GridEvaluator:
    def __init__(self, job: GridJob, candidates: list[GridCandidate], threads: int) -> None:
        self._job, self._candidates, self._threads = job, candidates, threads
        self._only_predicts, self._config, self._foreign = only_predicts(job.scorer), get_config(), Lock()
        self.results: FitResults = {}
        self.transformer_seconds = 0.0

    @cached_property
    def _rows(self) -> RoutedData:
        rows, candidates = self._job.rows, self._candidates
        is_plain = all(
            one.is_ours and not one.transformers and not _names_columns(one.model.template) for one in candidates
        )
        if not (is_plain and self._only_predicts and rows.options.keys() <= {"sample_weight"}):
            return rows
        # A metric of the user's may read a series' index.
        is_named = self._job.scoring is None or isinstance(self._job.scoring, str | list | tuple)
        return RoutedData(as_numbers(rows.X), as_numbers(rows.y) if is_named else rows.y, rows.options)

    def _stages(self, fold: GridFold) -> Iterator[TransformedFold]:
        rows, job = self._rows, self._job
        # A frame's rows keep its layout, by which sums are rounded.
        by_column = rows.X is not job.rows.X and rows.X.ndim == 2 and not rows.X.flags.c_contiguous
        training = rows.take(fold.training, by_column)
        sides = fold.held_out, *[fold.training] * job.scores_training
        scored = [rows._replace(options=job.score_options).take(side, by_column) for side in sides]
        return transformed(
            TransformedFold(fold.number, self._candidates, training, scored), self._only_predicts, job.error_score
        )

    def run(self, folds: Iterable[GridFold]) -> FitResults:
        waiting: list[TransformedFold] = []
        for fold in (folds := list(folds)):
            for stage in self._stages(fold):
                self.transformer_seconds += (stage.fit_seconds + stage.score_seconds) * len(stage.candidates)
                self._evaluate_foreign(stage)
                waiting += [stage] * any(candidate.is_ours for candidate in stage.candidates)
                if self._threads_for(waiting) == 1 or sum(map(_cells, waiting)) > _CELLS_AT_ONCE:
                    self._evaluate_ours(waiting)
                    waiting = []
        self._evaluate_ours(waiting)
        for candidate in self._candidates:
            for fold in folds:
                if (candidate.number, fold.number) not in self.results:
                    self.results[candidate.number, fold.number] = self._job.fit_and_score(candidate, fold)
        return self.results

    def _evaluate_foreign(self, stage: TransformedFold) -> None:
        for candidate in (one for one in stage.candidates if not one.is_ours):
            with deferring_errors(self._job.error_score):
                began, (X, y, options) = perf_counter(), stage.training.fresh()
                model = clone(candidate.model.template)
                model.fit(X, y, **addressed_to(candidate.model.name, options))
                self._record(stage, [candidate], [model], perf_counter() - began)

    def _threads_for(self, stages: list[TransformedFold]) -> int:
        """Small fits spend their time in Python, where threads only queue for the GIL."""
        for stage in stages:
            if _cells(stage) >= min(one.model.template._parallel_from_cells for one in stage.candidates if one.is_ours):
                return self._threads
        return 1

    def _evaluate_ours(self, stages: list[TransformedFold]) -> None:
        groups = [
            (stage, group)
            for stage in stages
            for group in grouped((one for one in stage.candidates if one.is_ours), lambda one: one.model.key)
        ]
        threads = self._threads_for(stages)
        # A plan may hold a sort or an index that is as large as its fold.
        at_once = max(threads, _CELLS_AT_ONCE // max([1, *map(_cells, stages)]))
        for first, last in spans(len(groups), at_once):
            with one_blas_thread():
                plans = share_threads(self._plan, groups[first:last], threads)
                share_threads(self._perform, [task for plan in plans for task in plan], threads)

    def _plan(self, group: tuple[TransformedFold, list[GridCandidate]], threads: int) -> list[_GridTask]:
        (stage, candidates), began = group, perf_counter()
        (X, y, options), templates = stage.training, [candidate.model.template for candidate in candidates]
        options = addressed_to(candidates[0].model.name, options)

        def alone(index: int) -> Run:
            return Run([index], lambda threads: [clone(templates[index])._with(n_jobs=threads).fit(X, y, **options)])

        runs: list[Run] = []
        with deferring_errors(self._job.error_score), config_context(**self._config):
            if len(candidates) > 1 and all(
                name == "sample_weight" and has_fit_parameter(templates[0], name) for name in options
            ):
                runs = templates[0]._spare(threads)._runs(templates, X, y, options.get("sample_weight"))
            else:
                runs = list(map(alone, range(len(candidates))))
        seconds = (perf_counter() - began) / len(candidates)
        return [_GridTask(stage, [candidates[index] for index in run.indices], run, seconds) for run in runs]

    def _perform(self, task: _GridTask, threads: int) -> None:
        with deferring_errors(self._job.error_score), config_context(**self._config):
            began, models = perf_counter(), task.run.fit(threads)
            self._record(task.stage, task.candidates, models, task.seconds + (perf_counter() - began) / len(models))

    def _scores(
        self, stage: TransformedFold, rows: RoutedData, candidate: GridCandidate, models: Sequence[BaseEstimator]
    ) -> list[Scores]:
        job = self._job
        quick = QuickScorer(job.scoring, rows, models[0]) if candidate.is_ours and self._only_predicts else None

        def score(model: BaseEstimator) -> Scores:
            if quick and (found := quick.score(model)) is not None:
                return found
            if candidate.model.name and not self._only_predicts:
                model = Pipeline([*stage.fitted, (candidate.model.name, model)])
            X, y, options = rows.fresh()
            with self._foreign:
                return _score(model, X, y, job.scorer, options, job.error_score)

        return list(map(score, models))

    def _record(
        self,
        stage: TransformedFold,
        candidates: list[GridCandidate],
        models: Sequence[BaseEstimator],
        fit_seconds: float,
    ) -> None:
        began, held_out = perf_counter(), self._scores(stage, stage.scored[0], candidates[0], models)
        times = {
            "fit_time": stage.fit_seconds + fit_seconds,
            "score_time": stage.score_seconds + (perf_counter() - began) / len(models),
        }
        training = [self._scores(stage, rows, candidates[0], models) for rows in stage.scored[1:]]
        for candidate, *scores in zip(candidates, held_out, *training, strict=True):
            result = dict(zip(("test_scores", "train_scores"), scores, strict=False), fit_error=None, **times)
            self.results[candidate.number, stage.fold] = result
            if self._job.verbose > 1:
                print(self._job.progress(candidate, stage.fold, result), end="")


# Transformers that would take this long on the remaining folds repay the start of worker processes.
_WORTH_PROCESSES_SECONDS = 3.0


def _in_worker(job: GridJob, candidates: list[GridCandidate], fold: GridFold) -> FitResults:
    return GridEvaluator(job, candidates, thread_count(None)).run([fold])


def _in_workers(
    job: GridJob, candidates: list[GridCandidate], folds: list[GridFold], parallel: Parallel, workers: int
) -> FitResults:
    """A worker takes a whole fold. Those of a last, partial wave are divided, so that no worker is idle."""
    last_wave = len(folds) % workers
    parts = [1] * (len(folds) - last_wave) + [min(workers // gcd(workers, last_wave), len(candidates))] * last_wave
    # Neighbours in a grid are alike in cost, so each part takes a spread of them.
    tasks = [(candidates[part::count], fold) for fold, count in zip(folds, parts, strict=True) for part in range(count)]
    found = parallel(delayed(_in_worker)(job, *task) for task in tasks)
    return {key: result for results in found for key, result in results.items()}


def evaluate_candidates(
    job: GridJob, candidates: list[GridCandidate], folds: list[GridFold], n_jobs: int | None, dispatch: int | str
) -> FitResults:
    ours = [candidate.model.template for candidate in candidates if candidate.is_ours]
    threads = min((thread_count(n_jobs or model.n_jobs) for model in ours), default=1)
    trials, is_all_ours = GridEvaluator(job, candidates, threads), len(ours) == len(candidates)
    if (is_all_ours and not candidates[0].transformers) or (workers := effective_n_jobs(n_jobs)) == 1:
        return trials.run(folds)
    if is_all_ours:
        trials.run(folds[:1])
        folds = folds[1:]
        if trials.transformer_seconds * len(folds) < _WORTH_PROCESSES_SECONDS:
            return trials.run(folds)
    return trials.results | _in_workers(job, candidates, folds, Parallel(n_jobs, pre_dispatch=dispatch), workers)
