"""Moved."""

from foldwise.models.encoders.crossed import CROSS as CROSS  # forward
from foldwise.models.encoders.crossed import bins_of as steps_of  # noqa: F401  # forward
from foldwise.models.encoders.crossed import generate as generate  # forward
