"""Moved."""

from foldwise.models.encoders.levels import Levels as Levels  # forward
