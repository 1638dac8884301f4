"""Model files."""

from foldwise import decision
from foldwise.families import FAMILIES
from foldwise.families.blend import Blend, Member
from foldwise.features import ENCODER_TYPES
from foldwise.fitted import insights, regions, results
from foldwise.fitted.record import Fitted
from foldwise.store.archive import damaged, load_record, save_record
from foldwise.store.output import PathLike
from foldwise.table.schema import Column, Schema
from foldwise.table.target import Target


def save_fitted(fitted: Fitted, path: PathLike) -> None:
    save_record(fitted, path)


def load_fitted(path: PathLike) -> Fitted:
    """Read a model file. Each part has validated itself; one blank row shows that the parts fit together."""
    parts = [Column, Schema, Target, Blend, Member, *ENCODER_TYPES]
    parts += [part for module in (decision, insights, regions, results) for part in module.RECORD_TYPES]
    fitted = load_record(path, Fitted, parts + [part for family in FAMILIES.values() for part in family.record_types])
    try:
        response = fitted.respond(fitted.schema.blank_row(), threads=1)
    except ValueError as error:
        raise damaged(path, str(error).rstrip(".")) from error
    if response.shape[1:] != fitted.response_shape:
        raise damaged(path, "its predictor does not fit its classes")
    return fitted
