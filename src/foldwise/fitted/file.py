"""Saving and loading model files. Neither imports any code that trains."""

import pkgutil
from functools import cache
from importlib import import_module

import numpy as np

from foldwise import models
from foldwise.errors import InputError
from foldwise.fitted.record import Fitted
from foldwise.models.blend import Member
from foldwise.models.pipeline import FittedPipeline
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.store.archive import blaming, load_record, save_record
from foldwise.store.checks import require
from foldwise.store.output import PathLike, check_model
from foldwise.store.records import RECORD_NAMES, UnknownRecordError, fields_of, records_in


def save_fitted(fitted: Fitted, path: PathLike) -> None:
    for member in fitted.blend.members:
        if type(member.predictor) not in RECORD_NAMES:
            raise InputError(
                f"{member.name!r} is not one of foldwise's own models, and a model file holds no code. "
                "Pickle this model, or refit another candidate of the leaderboard and save that."
            )
    check_model(path)
    save_record(fitted.as_saved(), path)


def load_fitted(path: PathLike) -> Fitted:
    """Read a model file. Each part has validated itself; one blank row shows that the parts fit together."""
    _import_models()
    try:
        fitted = load_record(path, Fitted)
    except InputError as error:
        if not isinstance(error.__cause__, UnknownRecordError):
            raise
        import_module("foldwise.families")  # a family may define its predictor in its own file
        fitted = load_record(path, Fitted)
    with blaming(path):
        _require_finite(fitted.pipeline)
        _try_blank_row(fitted.pipeline)
    return fitted


@cache
def _import_models() -> None:
    """A record can be decoded once the module that defines it is imported."""
    for module in pkgutil.walk_packages(models.__path__, f"{models.__name__}."):
        import_module(module.name)


def _require_finite(pipeline: FittedPipeline) -> None:
    """A NaN in a leaf or a row would show only in the predictions that reach it."""
    predictors = tuple(record.predictor for record in records_in(pipeline) if isinstance(record, Member))
    for record in records_in(predictors):
        for name, value in fields_of(record).items():
            is_padded = isinstance(record, TreeEnsemble) and name == "levels"
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and not is_padded:
                require(record, name, np.isfinite(value).all())


def _try_blank_row(pipeline: FittedPipeline) -> None:
    row, shape = pipeline.schema.blank_row(), (1, *pipeline.target.prediction_shape)
    if any(prediction.shape != shape for _, prediction in pipeline.blend.member_predictions(row, 1)):
        raise ValueError("a predictor does not fit the target")
    prediction = pipeline.predict(row, 1)
    if not np.isfinite(prediction).all() or (pipeline.target.prediction_shape and not np.isclose(prediction.sum(), 1)):
        raise ValueError("its predictions are not numbers or probabilities")
    conformal = pipeline.decision.conformal
    if conformal and conformal.spread and conformal.spread.size(row, prediction, 1).shape != (1,):
        raise ValueError("the model of its errors does not fit the target")
