"""The rows that `foldwise predict` writes, a batch at a time, from this machine or from a cluster."""

import logging
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from foldwise.annotations import TableLike
from foldwise.errors import InputError
from foldwise.models.pipeline import FittedPipeline
from foldwise.pipeline.model import prediction_columns
from foldwise.pipeline.new_data import batches
from foldwise.pipeline.recipe import Scheduler
from foldwise.table.inputs import Inputs
from foldwise.table.options import Reading
from foldwise.table.sources import is_folder
from foldwise.table.writing import Batch

if TYPE_CHECKING:
    from distributed import Future

    from foldwise.cluster.tasks import Shared

_FILES_AHEAD = 2  # for each thread of the cluster
_MOST_WARNINGS = 10

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BatchPredictor:
    pipeline: FittedPipeline
    reading: Reading
    carry: Sequence[str]
    coverage: float | None

    def batches(self, data: TableLike, threads: int) -> Iterator[Batch]:
        for table, inputs in batches(self.pipeline, data, self.reading, self.carry):
            prediction = self.pipeline.predict(inputs, threads)
            predictions = prediction_columns(self.pipeline, prediction)
            if self.coverage is not None:
                predictions |= _coverage_columns(self.pipeline, inputs, prediction, threads, self.coverage)
            for name in predictions.keys() & set(self.carry):
                raise InputError(
                    f"Cannot carry {name!r}: the output has a column of that name. Rename it in the input."
                )
            yield {name: table.column(name).values for name in self.carry} | predictions

    def batches_on(self, scheduler: Scheduler, folder: TableLike, threads: int) -> Iterator[Batch]:
        """In the order of the files. The workers stay only a few files ahead, so nothing holds all the answers."""
        from foldwise.cluster import cluster_for

        if not is_folder(folder):
            raise InputError("A cluster predicts a folder of Parquet files. Give one, or leave out the scheduler.")
        with cluster_for(scheduler, threads) as cluster:
            from foldwise.cluster.pieces import pieces_of

            assert cluster is not None
            task, files = partial(_predict_file, cluster.share(self)), deque(pieces_of(folder))
            ahead = _FILES_AHEAD * sum(cluster.workers().values())
            running: deque[Future] = deque()
            warned, is_empty = 0, True
            while files or running:
                while files and len(running) < ahead:
                    running.append(cluster.submit("predict", task, files.popleft()))
                found, warnings = cluster.results([running.popleft()])[0]
                for warning in warnings:
                    if (warned := warned + 1) <= _MOST_WARNINGS:
                        logger.warning("%s", warning)
                is_empty &= not found
                yield from found
        if warned > _MOST_WARNINGS:
            logger.warning("The other files gave %s more warnings.", warned - _MOST_WARNINGS)
        if is_empty:
            raise InputError(f"There are no rows in {str(folder)!r}. Give a table with at least one row.")


def _coverage_columns(
    pipeline: FittedPipeline, inputs: Inputs, prediction: np.ndarray, threads: int, coverage: float
) -> dict[str, pl.Series]:
    """The columns that `--coverage` adds."""
    if pipeline.target.is_regression:
        names, bounds = ["lower", "upper"], pipeline.conformal.interval(inputs, prediction, threads, coverage)
    else:
        names = [f"in_set_{label}" for label in pipeline.target.classes]
        bounds = pipeline.conformal.sets(prediction, coverage)
    return {name: pl.Series(column) for name, column in zip(names, bounds.T, strict=True)}


def _predict_file(shared: "Shared", path: Path) -> tuple[list[Batch], list[str]]:
    """With the warnings, which the user would not see in a worker's log."""
    from foldwise.cluster.pieces import has_rows

    log, thread = BufferingHandler(2**31), threading.get_ident()
    log.addFilter(lambda record: record.thread == thread)
    logging.getLogger("foldwise").addHandler(log)
    try:
        found = list(shared.get().batches(path, 1)) if has_rows(path) else []
    finally:
        logging.getLogger("foldwise").removeHandler(log)
    return found, [f"{path.name}: {record.getMessage()}" for record in log.buffer]
