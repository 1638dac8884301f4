import subprocess
import sys

import numpy as np
import pytest
from scipy import special

from foldwise.objectives.links import IDENTITY, LOG, LOGIT, SOFTMAX
from foldwise.objectives.objective import Objective
from foldwise.table.target import Target

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_probabilities_are_scipys_at_any_score(dtype):
    raw = np.array([[-1e4], [-30], [-1], [0], [2], [30], [1e4]], dtype)
    both = np.hstack([0 * raw, raw])
    for link, scores in (LOGIT, raw), (SOFTMAX, both):
        assert link.inverse(scores).dtype == dtype
        np.testing.assert_allclose(link.inverse(scores), special.softmax(both, axis=1), rtol=1e-6, atol=1e-30)
        np.testing.assert_allclose(link.log_inverse(scores), special.log_softmax(both, axis=1), rtol=1e-6, atol=1e-12)


def test_values_are_one_column():
    raw = np.array([[0.0], [1.0]])
    assert IDENTITY.inverse(raw).tolist() == [0, 1]
    assert LOG.inverse(raw) == pytest.approx([1, np.e])


@pytest.mark.parametrize(
    ("classes", "metric", "link", "loss"),
    [
        (0, None, IDENTITY, "squared_error"),
        (0, "mae", IDENTITY, "absolute_error"),
        (2, "f1", LOGIT, "log_loss"),
        (3, None, SOFTMAX, "log_loss"),
    ],
)
def test_the_link_and_the_loss_follow_the_task_and_the_metric(classes, metric, link, loss):
    objective = Objective.of(Target.unnamed(classes), metric)
    assert (objective.link, objective.loss.name) == (link, loss)


@pytest.mark.parametrize(("module", "unwanted"), [("links", "polars scipy numba"), ("objective", "scipy sklearn")])
def test_imports_stay_light(module, unwanted):
    code = f"import sys, foldwise.objectives.{module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not set(unwanted.split()) & set(loaded)
