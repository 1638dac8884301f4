"""What each family makes of two features."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Regions:
    pass


RECORD_TYPES = (Regions,)
