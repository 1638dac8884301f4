"""What ships: fitted candidates with their encoders, and the weights that average their responses."""

from dataclasses import dataclass

import numpy as np

from foldwise.families.base import Predictor
from foldwise.features import Encoder
from foldwise.runtime.threads import spans
from foldwise.table.inputs import Inputs

# Encoded rows can be a hundred times wider than they came.
ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Member:
    """One fit of one candidate. A candidate that is averaged over folds or seeds has several."""

    name: str  # on the leaderboard
    family: str
    weight: float
    encoder: int  # its place in `Blend.encoders`
    predictor: Predictor


@dataclass(frozen=True)
class Blend:
    """A weighted mean of probabilities or values. A single model is a blend of one."""

    encoders: tuple[Encoder, ...]
    members: tuple[Member, ...]

    def __post_init__(self) -> None:
        weights = [member.weight for member in self.members]
        if {member.encoder for member in self.members} != set(range(len(self.encoders))):
            raise ValueError("the members do not fit the encoders")
        if not (abs(sum(weights) - 1) < 1e-9 and min(weights) > 0):
            raise ValueError("the members' weights are not shares")

    def respond(self, inputs: Inputs, threads: int) -> np.ndarray:
        """(rows, classes) probabilities before calibration, or (rows,) values."""
        if len(inputs) > ROWS_AT_ONCE:
            parts = (inputs.take(np.arange(*span)) for span in spans(len(inputs), ROWS_AT_ONCE))
            return np.concatenate([self.respond(part, threads) for part in parts])
        total = np.zeros(())
        for place, encoder in enumerate(self.encoders):
            features = encoder.encode(inputs)
            for member in self.members:
                if member.encoder == place:
                    total = total + member.weight * member.predictor.predict(features, threads)
        return total
