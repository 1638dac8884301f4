"""Moved."""

from foldwise.auditing.leaks import find_dominant as find_dominant  # forward
