"""Moved."""

from foldwise.auditing.group_effects import find_group_effect as find_disguised  # noqa: F401  # forward
