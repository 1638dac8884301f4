"""The decision on the command line: its flags, and its part of the summary."""

from collections.abc import Mapping
from typing import Any


def decision_flags() -> dict[str, Any]:
    """Keywords for `fit`."""
    return {}


def print_decision(summary: Mapping[str, Any]) -> None:
    """Comes after the leaderboard."""
