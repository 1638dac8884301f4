"""One battery that every family goes through."""

from dataclasses import dataclass

import numpy as np
import pytest

from foldwise.families import FAMILIES
from foldwise.families.base import Predictor, Problem, Sample, share_threads
from foldwise.store.archive import load_record, save_record

CLASSES = {"binary": 2, "multiclass": 4, "regression": 0}


@dataclass(frozen=True)
class Saved:
    predictor: Predictor


@pytest.fixture(params=[(name, task) for name in FAMILIES for task in FAMILIES[name].tasks], ids="-".join)
def case(request):
    name, task = request.param
    random = np.random.default_rng(0)
    features = np.column_stack([random.normal(size=(150, 2)), random.integers(0, 4, 150)])
    signal = features[:, 0] + features[:, 2] % 2 + random.normal(size=150)
    features[::9, 1] = np.nan
    # The fourth class has no row, as happens to a rare class in a fold.
    truth = {"binary": np.digitize(signal, [0]), "multiclass": np.digitize(signal, [0, 1]), "regression": signal}[task]
    sample = Sample(features, np.array([False, False, True]), truth, random.uniform(1, 2, 150), CLASSES[task])
    problem = Problem(task, "log_loss" if CLASSES[task] else "rmse", 150, 3, CLASSES[task], "standard")
    return FAMILIES[name], sample, FAMILIES[name].portfolio(problem)


def test_a_shared_call_equals_separate_fits_on_any_thread_count(case):
    family, sample, candidates = case
    trials = family.try_out(sample, candidates, sample.features, seed=0, threads=4)
    for settings, trial in zip(candidates, trials, strict=True):
        (alone,) = family.fit(sample, [settings], seed=0, threads=1)
        np.testing.assert_array_equal(trial.response, alone.predictor.predict(sample.features))
        assert np.isfinite(trial.response).all()
        assert trial.response.shape == ((150, sample.classes) if sample.classes else (150,))


def test_a_refit_survives_saving(case, tmp_path):
    family, sample, candidates = case
    settled = family.settle([family.fit(sample, candidates[:1], seed, 1)[0].settings for seed in (0, 1)])
    predictor = family.fit(sample, [settled], seed=0, threads=1)[0].predictor
    save_record(Saved(predictor), tmp_path / "saved")
    loaded = load_record(tmp_path / "saved", Saved, family.record_types).predictor
    np.testing.assert_array_equal(loaded.predict(sample.features), predictor.predict(sample.features))


@pytest.mark.parametrize(("threads", "shares"), [(1, [1] * 5), (2, [1, 1, 1, 1, 2]), (5, [1] * 5), (16, [3] * 5)])
def test_idle_threads_go_to_the_last_wave(threads, shares):
    assert share_threads(lambda item, share: share, range(5), threads) == shares
