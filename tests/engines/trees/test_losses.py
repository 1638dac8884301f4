import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn._loss import loss as peer

from foldwise.engines.trees.binning import bin_table
from foldwise.engines.trees.boosting import BoostingSettings, boost
from foldwise.engines.trees.quantiles import weighted_quantile
from foldwise.models.trees.boosted import BoostingLoss

LOSSES = [
    (BoostingLoss("squared_error"), peer.HalfSquaredError()),
    (BoostingLoss("absolute_error"), peer.AbsoluteError()),
    (BoostingLoss("quantile", quantile=0.8), peer.PinballLoss(quantile=0.8)),
    (BoostingLoss("poisson"), peer.HalfPoissonLoss()),
    (BoostingLoss("gamma"), peer.HalfGammaLoss()),
    (BoostingLoss("log_loss", 2), peer.HalfBinomialLoss()),
    (BoostingLoss("log_loss", 4), peer.HalfMultinomialLoss(n_classes=4)),
]


@pytest.mark.parametrize(("loss", "reference"), LOSSES)
def test_recorded_losses_fall_and_equal_scikit_learns(loss, reference):
    random = np.random.default_rng(0)
    features, weight = random.normal(size=(700, 3)), random.random(700) + 0.1
    y = np.exp(features[:, 0] + random.normal(size=700) / 3)
    y = np.minimum(y // 1, loss.classes - 1) if loss.classes else y
    is_validation = np.arange(700) % 5 == 0
    result = boost(
        bin_table(features, np.zeros(3, bool), is_validation=is_validation),
        y,
        weight,
        loss,
        BoostingSettings(rounds=15),
    )
    for rounds in (0, 15):
        raw = result.model.first(rounds).trees.predict(features).squeeze()
        for rows, recorded in ((~is_validation, result.training_loss), (is_validation, result.validation_loss)):
            assert recorded[rounds] == pytest.approx(reference(y[rows], raw[rows], weight[rows]), rel=1e-8)
    assert (np.diff(result.training_loss) < 0).all()
    start = np.tile(result.model.trees.start, (560, 1)).squeeze()
    for step in (-1e-3, 1e-3):
        moved = start + step * np.eye(loss.outputs)[0]
        assert reference(y[~is_validation], moved, weight[~is_validation]) > result.training_loss[0]


@given(
    st.lists(st.tuples(st.integers(-5, 5), st.integers(0, 3)), min_size=1), st.sampled_from([0.125, 0.25, 0.5, 0.75])
)
def test_a_weighted_quantile_is_that_of_repeated_rows(rows, share):
    values, weights = np.array([*rows, (0, 1)], float).T.copy()
    expected = np.quantile(np.repeat(values, weights.astype(int)), share, method="averaged_inverted_cdf")
    assert weighted_quantile(values, weights, share) == expected
