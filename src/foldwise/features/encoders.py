"""Moved."""

from foldwise.features.fitting import MAX_INDICATORS as MAX_INDICATORS  # forward
