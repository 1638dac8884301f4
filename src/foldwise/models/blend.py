"""What ships: fitted candidates with their encoders, and the weights that average their responses."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from foldwise.features import Encoder, Matrix
from foldwise.models.predictor import JointPredictor, Predictor
from foldwise.runtime.threads import spans
from foldwise.store.records import are_equal, record
from foldwise.table.inputs import Inputs

# Encoded rows can be a hundred times wider than they came.
ROWS_AT_ONCE = 16_384


@record("member")
class Member:
    """One fit of one candidate. A candidate that is averaged over folds has several."""

    name: str  # on the leaderboard
    family: str
    weight: float
    encoder: int  # its place in `Blend.encoders`
    predictor: Predictor


@record("blend")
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

    @cached_property
    def _kinships(self) -> list[list[int]]:
        """The encoders' places, in groups that take the same first steps."""
        return _equal_places([(encoder.calendar, encoder.levels, encoder.vocabularies) for encoder in self.encoders])

    @cached_property
    def _teams(self) -> list[list[list[Member]]]:
        """For each encoder, its members. Those that can share their work are together, and all others alone."""
        teams: list[list[list[Member]]] = [[] for _ in self.encoders]
        for places in _equal_places([_shared_work(member, place) for place, member in enumerate(self.members)]):
            teams[self.members[places[0]].encoder].append([self.members[place] for place in places])
        return teams

    @cached_property
    def known_levels(self) -> list[frozenset[str | None]]:
        """For each category, the levels that some encoder has seen, and None for a missing cell."""
        columns = zip(*(self.encoders[group[0]].levels for group in self._kinships), strict=True)
        return [frozenset([None]).union(*(known.values for known in column)) for column in columns]

    def _matrices(self, inputs: Inputs) -> Iterator[tuple[list[Member], Matrix]]:
        for group in self._kinships:
            cells = self.encoders[group[0]].cells(inputs)
            for place in group:
                features = self.encoders[place].encode(inputs, cells)
                for team in self._teams[place]:
                    yield team, features

    def encoded(self, inputs: Inputs) -> Iterator[tuple[Member, Matrix]]:
        """Each member with its matrix. No step of the encoding runs twice."""
        return ((member, features) for team, features in self._matrices(inputs) for member in team)

    def responses(self, inputs: Inputs, threads: int) -> Iterator[tuple[Member, np.ndarray]]:
        """What each member says. No search for neighbours runs twice."""
        for team, features in self._matrices(inputs):
            if len(team) == 1:
                yield team[0], team[0].predictor.predict(features, threads)
            else:
                joint = [member.predictor for member in team if isinstance(member.predictor, JointPredictor)]
                yield from zip(team, joint[0].predict_together(joint, features, threads), strict=True)

    def predict(self, inputs: Inputs, threads: int) -> np.ndarray:
        """(rows, classes) probabilities before calibration, or (rows,) values."""
        if len(inputs) > ROWS_AT_ONCE:
            parts = (inputs.take(np.arange(*span)) for span in spans(len(inputs), ROWS_AT_ONCE))
            return np.concatenate([self.predict(part, threads) for part in parts])
        total = np.zeros(())
        for member, prediction in self.responses(inputs, threads):
            total = total + member.weight * prediction
        return total


def _shared_work(member: Member, place: int) -> tuple[object, ...]:
    if isinstance(member.predictor, JointPredictor):
        return member.encoder, type(member.predictor).__qualname__, *member.predictor.shared_state()
    return (place,)


def _equal_places(records: Sequence[object]) -> list[list[int]]:
    groups: dict[int, list[int]] = {}
    for place, own in enumerate(records):
        groups.setdefault(next((first for first in groups if are_equal(records[first], own)), place), []).append(place)
    return list(groups.values())
