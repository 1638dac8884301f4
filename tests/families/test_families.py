"""One battery that every family goes through."""

import numpy as np
import pytest

from foldwise.families import FAMILIES
from foldwise.families.base import Problem, Sample
from foldwise.features.fitting import fit_encoder
from foldwise.models.predictor import Predictor
from foldwise.objectives.objective import Objective
from foldwise.runtime.threads import share_threads
from foldwise.store.archive import load_record, save_record
from foldwise.store.records import record
from foldwise.table.dataset import Dataset
from foldwise.table.inputs import Coded, Inputs, Words
from foldwise.table.target import Target

CLASSES = {"binary": 2, "multiclass": 4, "regression": 0}


@record("test_saved_family")
class Saved:
    predictor: Predictor


@pytest.fixture(
    params=[(name, task, table) for name in FAMILIES for task in FAMILIES[name].tasks for table in ("plain", "mixed")],
    ids="-".join,
)
def case(request):
    name, task, table = request.param
    random = np.random.default_rng(0)
    numbers, codes = random.normal(size=(2, 150)), random.integers(0, 4, 150, np.int32)
    signal = numbers[0] + codes % 2 + random.normal(size=150)
    numbers[1, ::9] = np.nan
    columns = {"categories": [Coded(codes, np.array(list("abcd"), object))]}
    layout = {}
    if table == "mixed":
        columns["texts"] = [Words.split(" ".join(random.choice(list("uvwxyz"), 4)) for _ in range(150))]
        columns |= {"dates": [np.arange(150) * 86_400.0], "absolute": [False]}
        layout = {"groups": np.arange(150) // 3, "time": np.arange(150.0)}
    # The fourth class has no row, as happens to a rare class in a fold.
    y = {"binary": np.digitize(signal, [0]), "multiclass": np.digitize(signal, [0, 1]), "regression": signal}[task]
    inputs, weight, classes = Inputs.of(150, numbers, **columns), random.uniform(1, 2, 150), CLASSES[task]
    encoder, matrix = fit_encoder(FAMILIES[name].encoder, Dataset(inputs, y, weight, np.arange(150), **layout), seed=0)
    sample = Sample(matrix, encoder.categorical(matrix.shape[1]), y, weight, classes, **layout)
    problem = Problem(Objective.of(Target.unnamed(classes)), 150, inputs.columns, "standard", 1, len(inputs.texts))
    return FAMILIES[name], sample, FAMILIES[name].portfolio(problem)


def test_a_shared_call_equals_separate_fits_on_any_thread_count(case):
    family, sample, candidates = case
    trials = family.try_out(sample, candidates, sample.features, seed=0, threads=4)
    single = family.try_out(sample, candidates, sample.features, seed=0, threads=1)
    for settings, trial, again in zip(candidates, trials, single, strict=True):
        np.testing.assert_array_equal(trial.prediction, again.prediction)
        (alone,) = family.fit(sample, [settings], seed=0, threads=1)
        # A solver that starts from its neighbour's answer agrees only to its tolerance.
        np.testing.assert_allclose(trial.prediction, alone.predictor.predict(sample.features), atol=5e-3)
        assert np.isfinite(trial.prediction).all()
        assert trial.prediction.shape == ((150, sample.classes) if sample.classes else (150,))


def test_a_refit_survives_saving(case, tmp_path):
    family, sample, candidates = case
    settled = family.settle([family.fit(sample, candidates[:1], seed, 1)[0].settings for seed in (0, 1)])
    predictor = family.fit(sample, [settled], seed=0, threads=1)[0].predictor
    save_record(Saved(predictor), tmp_path / "saved")
    loaded = load_record(tmp_path / "saved", Saved).predictor
    np.testing.assert_array_equal(loaded.predict(sample.features), predictor.predict(sample.features))


@pytest.mark.parametrize(("threads", "shares"), [(1, [1] * 5), (2, [1, 1, 1, 1, 2]), (5, [1] * 5), (16, [3] * 5)])
def test_idle_threads_go_to_the_last_wave(threads, shares):
    assert share_threads(lambda item, share: share, range(5), threads) == shares
