"""Model files."""

import numpy as np

from foldwise.errors import InputError
from foldwise.fitted.record import Fitted
from foldwise.models.blend import Member
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.store.archive import blaming, load_record, save_record
from foldwise.store.checks import require
from foldwise.store.output import PathLike, check_model
from foldwise.store.records import RECORD_NAMES, fields_of, records_in


def save_fitted(fitted: Fitted, path: PathLike) -> None:
    for member in fitted.blend.members:
        if type(member.predictor) not in RECORD_NAMES:
            raise InputError(
                f"{member.name!r} is not one of foldwise's own models, and a model file holds no code. "
                "Pickle this model, or refit another candidate of the leaderboard and save that."
            )
    check_model(path)
    save_record(fitted, path)


def load_fitted(path: PathLike) -> Fitted:
    """Read a model file. Each part has validated itself; one blank row shows that the parts fit together."""
    fitted = load_record(path, Fitted)
    with blaming(path):
        _require_finite(fitted)
        _try_blank_row(fitted)
    return fitted


def _require_finite(fitted: Fitted) -> None:
    """A NaN in a leaf or a row would show only in the predictions that reach it."""
    predictors = tuple(record.predictor for record in records_in(fitted) if isinstance(record, Member))
    for record in records_in(predictors):
        for name, value in fields_of(record).items():
            is_padded = isinstance(record, TreeEnsemble) and name == "levels"
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and not is_padded:
                require(record, name, np.isfinite(value).all())


def _try_blank_row(fitted: Fitted) -> None:
    row, shape = fitted.schema.blank_row(), (1, *fitted.prediction_shape)
    if any(prediction.shape != shape for _, prediction in fitted.blend.responses(row, 1)):
        raise ValueError("a predictor does not fit the target")
    prediction = fitted.predict(row, 1)
    if not np.isfinite(prediction).all() or (fitted.prediction_shape and not np.isclose(prediction.sum(), 1)):
        raise ValueError("its predictions are not numbers or probabilities")
    conformal = fitted.decision.conformal
    if conformal and conformal.spread and conformal.spread.size(row, prediction, 1).shape != (1,):
        raise ValueError("the model of its errors does not fit the target")
