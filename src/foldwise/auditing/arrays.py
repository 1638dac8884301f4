"""Moved."""

from foldwise.auditing.statistics import sample_positions as spread  # noqa: F401  # forward
from foldwise.auditing.statistics import whole_numbers as whole_numbers  # forward
