import numpy as np

import foldwise as fw


def test_a_refit_validates_on_as_many_rows_as_its_fit_did():
    features = np.random.default_rng(0).normal(size=(40_000, 2))
    values = features.sum(axis=1)
    model = fw.fit(features, values, models="baseline", effort="quick", test_size=0, diagnostics=False)
    assert len(model.refit(features, target=values).oof) == len(model.oof) < len(features)
