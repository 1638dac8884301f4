"""Task, link, loss and metric, which travel together."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.choices import Task
from foldwise.objectives.links import Link
from foldwise.objectives.losses import Loss
from foldwise.objectives.metrics import ACCURACY, METRICS, R2, choose_metric
from foldwise.objectives.metrics.base import Metric
from foldwise.objectives.outcome import Outcome
from foldwise.table.target import Target


@dataclass(frozen=True)
class Objective:
    """What is being predicted and how it is judged. A file holds the target and the metric's name."""

    target: Target
    metric: Metric

    @classmethod
    def of(cls, target: Target, metric: str | None = None) -> Self:
        """With the task's default metric if none is named. One that does not suit the task is an `InputError`."""
        return cls(target, METRICS[choose_metric(metric, target)])

    @property
    def task(self) -> Task:
        """For messages, and to look up in a family's `tasks`. To branch, ask `target`."""
        return self.target.task

    @property
    def loss(self) -> Loss:
        """The training loss that suits the metric."""
        return self.metric.loss(self.target)

    @property
    def link(self) -> Link:
        return self.loss.link(self.target.n_outputs)

    @property
    def familiar_metric(self) -> Metric:
        """The one that a newcomer knows, which is scikit-learn's `score`."""
        return R2 if self.target.is_regression else ACCURACY

    def score(self, y: np.ndarray, prediction: np.ndarray, weight: np.ndarray | None = None) -> float | None:
        """None where the rows leave the metric undefined."""
        return self.metric.score(Outcome(self.target, y, prediction, weight))
