"""The fitted decision."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Decision:
    def adjust(self, response: np.ndarray) -> np.ndarray:
        """The probabilities or values that users see, from a blend's response."""
        return response

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """A class code for each row of adjusted probabilities."""
        return probabilities.argmax(axis=1)

    def summary(self) -> dict[str, Any]:
        return {}


RECORD_TYPES = (Decision,)
