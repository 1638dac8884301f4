import numpy as np
import polars as pl
import pytest

from tests.explain.tables import fit
from tests.explain.test_insights import normal


def diagnoses(model):
    return {diagnosis.kind: diagnosis for diagnosis in model.fitted.insights.diagnoses}


def noisy(rows, columns, noise):
    values = normal(rows, columns + 1)
    return values[:, :-1], values[:, 0] + values[:, 1] + noise * values[:, -1]


def test_a_sound_model_of_plenty_of_rows_has_no_worry():
    model = fit(*noisy(3000, 2, 0.4), ["linear"])
    assert list(diagnoses(model)) == ["enough_rows"]
    assert model.fitted.insights.segments == ()


def test_a_full_tree_on_noise_overfits():
    found = diagnoses(fit(*noisy(1000, 2, 0.9), {"tree": {"pruning": [0]}}, store_rows=True))["overfitting"]
    assert found.is_worry and "0 on its training rows" in found.evidence and "Prune" in found.remedies[0]


def test_a_line_through_a_bowl_underfits():
    features = normal(500, 2)
    found = diagnoses(fit(features, features[:, 0] ** 2 + features[:, 1] / 2, ["linear"]))
    assert "flexible families" in found["underfitting"].remedies[0] and "overfitting" not in found


def test_more_rows_help_neighbours_on_a_clean_surface():
    model = fit(*noisy(900, 3, 0.01), ["knn"])
    curve = model.fitted.insights.learning_curve
    assert curve.rows[-1] == 600 and (np.diff(curve.rows) > 0).all() and (np.diff(curve.validation) < 0).all()
    assert "more_rows" in diagnoses(model)


@pytest.mark.parametrize(("trees", "is_enough"), [(4, False), (60, True)])
def test_more_trees_cannot_help_a_large_forest(trees, is_enough):
    model = fit(*noisy(400, 3, 1), {"forest": {"trees": [trees], "min_leaf_rows": [5]}})
    assert ("enough_trees" in diagnoses(model)) == is_enough


@pytest.mark.parametrize(("gamma", "keeps_all"), [(0.1, False), (100, True)])
def test_a_narrow_kernel_keeps_nearly_every_row(gamma, keeps_all):
    features, target = noisy(300, 2, 0.1)
    model = fit(features, target > 0, {"svm": {"gamma": [gamma], "C": [3]}})
    assert ("support_vectors" in diagnoses(model)) == keeps_all


@pytest.mark.parametrize(("calibration", "is_worry"), [("none", True), ("auto", False)])
def test_bayes_on_copies_of_a_column_is_overconfident_until_calibrated(calibration, is_worry):
    features, target = noisy(800, 2, 0.8)
    copies = np.repeat(features, 3, axis=1) + normal(800, 6, seed=1) / 20
    found = diagnoses(fit(copies, target > 0, ["bayes"], calibration=calibration))
    assert found["overconfident"].is_worry == is_worry


def test_the_noisy_segments_are_named_from_the_worst():
    features, target = noisy(2000, 2, 0.2)
    city, age = np.resize(["Rome", "Oslo", "Lima", "Kyiv"], 2000), np.arange(2000) // 4 % 50 + 20
    target += normal(2000, 1, seed=1)[:, 0] * (2 * (city == "Oslo") + 4 * (age >= 66))
    model = fit(pl.DataFrame(features).with_columns(city=city, age=age), target, ["linear"])
    assert [segment.condition for segment in model.fitted.insights.segments] == ["age >= 66", "city = 'Oslo'"]
    assert model.fitted.insights.segments[1].rows == 500
    assert "age >= 66" in diagnoses(model)["weak_segment"].headline
