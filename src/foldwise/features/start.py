"""Moved."""

from foldwise.features.fitting import EncoderFitter as Start  # noqa: F401  # forward
