"""What the model relies on, and what is wrong with it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Insights:
    pass


RECORD_TYPES = (Insights,)
