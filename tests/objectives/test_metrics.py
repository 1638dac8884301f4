import numpy as np
import pytest
from sklearn import metrics

from foldwise.objectives.metrics import Outcome, score_all
from foldwise.table.target import Target

BINARY = Target("y", "binary", np.array(["ill", "well"]), positive=0)
MULTICLASS = Target("y", "multiclass", np.arange(4))
REGRESSION = Target("y", "regression", np.empty(0))


def test_binary_scores_are_about_the_positive_class():
    ill = np.array([0.9, 0.4, 0.6, 0.7, 0.1])
    scores = score_all(Outcome(BINARY, np.array([0, 0, 1, 1, 1]), np.column_stack([ill, 1 - ill]), None))
    assert scores == pytest.approx(
        {
            "log_loss": -np.log([0.9, 0.4, 0.4, 0.3, 0.9]).mean(),
            "brier": (0.01 + 0.36 + 0.36 + 0.49 + 0.01) / 5,
            "roc_auc": 4 / 6,
            "average_precision": (1 + 2 / 4) / 2,
            "accuracy": 2 / 5,
            "balanced_accuracy": (1 / 2 + 1 / 3) / 2,
            "precision": 1 / 3,
            "recall": 1 / 2,
            "f1": 2 / 5,
            "mcc": -1 / 6,
        }
    )


def test_regression_scores():
    scores = score_all(Outcome(REGRESSION, np.array([1.0, 3.0, 5.0]), np.array([2.0, 3.0, 3.0]), None))
    assert scores == pytest.approx({"rmse": np.sqrt(5 / 3), "mae": 1, "r2": 3 / 8})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("target", [BINARY, MULTICLASS, REGRESSION], ids=lambda target: target.task)
def test_weights_equal_repeated_rows(target):
    random = np.random.default_rng(0)
    classes, weight = len(target.classes), random.integers(1, 4, 60)
    y = random.integers(0, min(classes, 3), 60) if classes else random.normal(size=60)  # one class of four is absent
    prediction = random.dirichlet(np.ones(classes), 60) if classes else random.normal(size=60)
    repeated = Outcome(target, y.repeat(weight), prediction.repeat(weight, axis=0), None)
    assert score_all(Outcome(target, y, prediction, weight)) == pytest.approx(score_all(repeated))


@pytest.mark.filterwarnings("error")
def test_scores_that_one_class_leaves_undefined_are_none():
    scores = score_all(Outcome(BINARY, np.array([1]), np.array([[0.2, 0.8]]), None))
    assert [name for name, score in scores.items() if score is None] == ["roc_auc", "average_precision", "mcc"]


@pytest.mark.parametrize("target", [BINARY, MULTICLASS], ids=lambda target: target.task)
def test_scores_are_scikit_learns(target):
    random, classes = np.random.default_rng(0), len(target.classes)
    y, weight = random.integers(0, classes, 200), random.uniform(0.1, 3, 200)
    prediction = random.multinomial(6, np.ones(classes) / classes, 200) / 6  # with ties and zeros
    judged, decided = [0] if classes == 2 else range(classes), prediction.argmax(axis=1)
    expected = {
        "log_loss": metrics.log_loss(y, prediction, sample_weight=weight),
        "brier": metrics.brier_score_loss(y, prediction, sample_weight=weight),
        "accuracy": metrics.accuracy_score(y, decided, sample_weight=weight),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, decided, sample_weight=weight),
        "mcc": metrics.matthews_corrcoef(y, decided, sample_weight=weight),
    }
    for name in ("roc_auc", "average_precision"):
        score = getattr(metrics, f"{name}_score")
        expected[name] = np.mean([score(y == code, prediction[:, code], sample_weight=weight) for code in judged])
    for name in ("precision", "recall", "f1"):
        score = getattr(metrics, f"{name}_score")
        expected[name] = score(y, decided, labels=judged, average="macro", sample_weight=weight)
    assert score_all(Outcome(target, y, prediction, weight)) == pytest.approx(expected)
