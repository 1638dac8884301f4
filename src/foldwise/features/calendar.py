"""Moved."""

from foldwise.models.encoders.calendar import DAY as DAY  # forward
from foldwise.models.encoders.calendar import MAX_GAPS as MAX_GAPS  # forward
