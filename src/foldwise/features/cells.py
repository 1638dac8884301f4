"""Moved."""

from foldwise.models.encoders.base import Arrays as Cells  # noqa: F401  # forward
from foldwise.models.encoders.base import preprocess as cells_of  # noqa: F401  # forward
