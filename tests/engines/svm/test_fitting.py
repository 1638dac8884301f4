import numpy as np
import pytest

from foldwise.engines.svm import fitting
from foldwise.engines.svm.fitting import SvmSettings, fit_many
from foldwise.models.svm.kernel_function import KernelFunction

RBF = KernelFunction("rbf", 0.5)


def draw(count):
    random = np.random.default_rng(0)
    rows = random.normal(size=(count, 3)) + 1
    values = np.sin(rows[:, 0]) + rows[:, 1] + random.normal(size=count) / 5
    return rows, values, np.digitize(values, [1, 2]), np.ones(count)


@pytest.mark.parametrize("kernel", [RBF, KernelFunction("poly", 0.5, 3, 1.0), KernelFunction("linear")], ids=repr)
def test_nystrom_is_close_to_the_exact_solver(kernel):
    rows, values, codes, ones = draw(1500)
    settings = [SvmSettings(kernel, landmarks=300), SvmSettings(kernel)]
    fits = fit_many(rows, values, ones, 0, settings, 2)
    assert fits[0].converged
    errors = [np.mean((fit.expansion.predict(rows)[:, 0] - values) ** 2) for fit in fits]
    assert errors[0] < 1.2 * errors[1]
    approximate, exact = (fit.expansion.predict(rows) > 0 for fit in fit_many(rows, codes, ones, 3, settings, 2))
    assert (approximate == exact).mean() > 0.95


@pytest.mark.parametrize("classes", [0, 3])
def test_many_settings_in_any_order_equal_separate_fits(classes):
    rows, values, codes, ones = draw(200)
    y, linear = codes if classes else values, KernelFunction("linear")
    settings = [SvmSettings(RBF, 3.0), SvmSettings(linear, 0.3), SvmSettings(RBF, 0.1), SvmSettings(RBF, landmarks=20)]
    for one, shared in zip(settings, fit_many(rows, y, ones, classes, settings, 2), strict=True):
        (alone,) = fit_many(rows, y, ones, classes, [one], 1)
        np.testing.assert_allclose(shared.expansion.predict(rows), alone.expansion.predict(rows), atol=1e-2)


def test_every_c_and_calibration_split_shares_the_nystrom_features(monkeypatch):
    rows, _, codes, ones = draw(200)
    made, real = [], fitting.NystromFeatures
    monkeypatch.setattr(fitting, "NystromFeatures", lambda *arguments: made.append(1) or real(*arguments))
    settings = [SvmSettings(RBF, C, landmarks=20) for C in (4.0, 1.0)]
    fits = fit_many(rows, codes, ones, 3, settings, 1, [(np.arange(120), np.arange(120, 200))])
    assert len(made) == 1
    assert all(fit.sigmoids.shape == (3, 2) and (fit.sigmoids[:, 0] > 0).all() for fit in fits)
