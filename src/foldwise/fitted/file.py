"""Model files."""

import numpy as np

from foldwise import decision
from foldwise.engines.shapes import require
from foldwise.engines.trees.ensemble import TreeEnsemble
from foldwise.errors import InputError
from foldwise.families import FAMILIES
from foldwise.families.blend import Blend, Member
from foldwise.features import ENCODER_TYPES
from foldwise.fitted import insights, regions, results
from foldwise.fitted.record import Fitted
from foldwise.store.archive import blaming, load_record, save_record
from foldwise.store.output import PathLike, check_model
from foldwise.store.records import fields_of, records_in
from foldwise.table.schema import Column, Schema
from foldwise.table.target import Target

RECORD_TYPES = tuple(
    dict.fromkeys(
        [
            *(Fitted, Schema, Column, Target, Blend, Member, *ENCODER_TYPES),
            *(part for family in FAMILIES.values() for part in family.record_types),
            *(part for module in (decision, results, insights, regions) for part in module.RECORD_TYPES),
        ]
    )
)


def save_fitted(fitted: Fitted, path: PathLike) -> None:
    for member in fitted.blend.members:
        if type(member.predictor) not in RECORD_TYPES:
            raise InputError(
                f"{member.name!r} is not one of foldwise's own models, and a model file holds no code. "
                "Pickle this model, or refit another candidate of the leaderboard and save that."
            )
    check_model(path)
    save_record(fitted, path)


def load_fitted(path: PathLike) -> Fitted:
    """Read a model file. Each part has validated itself; one blank row shows that the parts fit together."""
    fitted = load_record(path, Fitted, RECORD_TYPES)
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
    row, shape = fitted.schema.blank_row(), (1, *fitted.response_shape)
    if any(response.shape != shape for _, response in fitted.blend.responses(row, 1)):
        raise ValueError("a predictor does not fit the target")
    response = fitted.respond(row, 1)
    if not np.isfinite(response).all() or (fitted.response_shape and not np.isclose(response.sum(), 1)):
        raise ValueError("its predictions are not numbers or probabilities")
    conformal = fitted.decision.conformal
    if conformal and conformal.spread and conformal.spread.size(row, response, 1).shape != (1,):
        raise ValueError("the model of its errors does not fit the target")
