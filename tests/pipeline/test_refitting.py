import numpy as np
import pytest
from sklearn.model_selection import KFold

import foldwise as fw
from foldwise.families import FAMILIES

BASELINE = {"models": "baseline", "test_size": 0, "diagnostics": False}


def line(rows):
    features = np.random.default_rng(0).normal(size=(rows, 2))
    return features, features.sum(axis=1)


def test_a_refit_validates_on_as_many_rows_as_its_fit_did():
    features, values = line(40_000)
    model = fw.fit(features, values, effort="quick", **BASELINE)
    assert len(model.refit(features, target=values).oof) == len(model.oof) < len(features)


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({}, (5, 1)),
        ({"folds": 3}, (3, 1)),
        ({"folds": 4, "repeats": 2}, (4, 2)),
        ({"folds": "loo"}, (40, 1)),
        ({"folds": [([0, 1, 2, 3], [4, 5]), ([4, 5, 6, 7], [0, 1])]}, (5, 1)),  # positions in the old table
        ({"folds": KFold(3)}, (5, 1)),  # code, which no file holds
    ],
)
def test_a_refit_remembers_the_folds_through_the_file(options, counts, tmp_path):
    fw.fit(*line(60), **BASELINE, **options).save(tmp_path / "model.fw")
    features, values = line(40)
    again = fw.load(tmp_path / "model.fw").refit(features, target=values)
    assert (again.summary()["split"]["folds"], again.summary()["split"]["repeats"]) == counts
    assert again.refit(features, target=values).oof.equals(again.oof)


def test_leave_one_out_gives_way_on_more_rows_than_it_allows():
    features, values = line(1_500)
    again = fw.fit(*line(30), folds="loo", **BASELINE).refit(features, target=values)
    assert again.summary()["split"]["folds"] == 5


def test_a_refit_remembers_the_device_unless_it_is_given_another(monkeypatch, tmp_path):
    family, devices = type(FAMILIES["baseline"]), []
    fit = family.fit
    monkeypatch.setattr("foldwise.engines.device.require_device", lambda: None)
    monkeypatch.setattr(family, "fit", lambda self, rows, *rest: devices.append(rows.device) or fit(self, rows, *rest))
    features, values = line(60)
    fw.fit(features, values, device="cuda", **BASELINE).save(tmp_path / "model.fw")
    for given, expected in ((None, "cuda"), ("cpu", "cpu")):
        devices.clear()
        fw.load(tmp_path / "model.fw").refit(features, target=values, device=given)
        assert devices == [expected] * 6  # five folds, and all rows
