"""The metrics. A new one is a subclass of `Metric` and a line in `METRICS`.

They equal scikit-learn's, which takes a second to import and longer to check its input than to score a fold.
"""

from foldwise.errors import InputError
from foldwise.folds import Layout
from foldwise.objectives.dependence import Dependence
from foldwise.objectives.metrics import confusion, probabilities, regression
from foldwise.objectives.metrics.base import Metric
from foldwise.objectives.outcome import Outcome
from foldwise.table.target import Target

# The first that suits a task is its default.
METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        probabilities.MeanLogLoss(),
        probabilities.BrierScore(),
        probabilities.RocAuc(),
        probabilities.AveragePrecision(),
        confusion.Accuracy(),
        confusion.BalancedAccuracy(),
        confusion.Precision(),
        confusion.Recall(),
        confusion.F1(),
        confusion.MatthewsCorrelation(),
        regression.RootMeanSquaredError(),
        regression.MeanAbsoluteError(),
        regression.RSquared(),
    )
}
# For code that needs one metric for its own ends, whichever the user chose.
ROC_AUC, AVERAGE_PRECISION = METRICS["roc_auc"], METRICS["average_precision"]
ACCURACY, R2 = METRICS["accuracy"], METRICS["r2"]
MAE, RMSE, PRECISION, RECALL = METRICS["mae"], METRICS["rmse"], METRICS["precision"], METRICS["recall"]


def metrics_for(target: Target) -> dict[str, Metric]:
    return {name: metric for name, metric in METRICS.items() if target.task in metric.tasks}


def choose_metric(name: str | None, target: Target) -> str:
    """`name` if it suits the task, or the task's default."""
    suitable = metrics_for(target)
    if name is None:
        return next(iter(suitable))
    if name not in suitable:
        raise InputError(f"There is no metric {name!r} for a {target.task} task. Choose from {', '.join(suitable)}.")
    return name


def score_all(outcome: Outcome) -> dict[str, float | None]:
    """Every metric of the task."""
    return {name: metric.score(outcome) for name, metric in metrics_for(outcome.target).items()}


def score_intervals(
    outcome: Outcome, layout: Layout, validated: Outcome | None = None
) -> dict[str, tuple[float, ...] | None]:
    """For each metric of the task, the low and high ends of a 95% interval, or None if the rows cannot give one.

    `validated` has the out-of-fold predictions of the training rows, which show outliers that the scored rows lack.
    """
    dependence, metrics = Dependence.of(layout, outcome.shares), metrics_for(outcome.target)
    return {name: metric.interval(outcome, dependence, validated) for name, metric in metrics.items()}
