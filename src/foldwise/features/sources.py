"""Moved."""

from foldwise.models.encoders.sources import Source as Source  # forward
from foldwise.models.encoders.sources import Sources as Sources  # forward
