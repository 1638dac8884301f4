"""What ships: fitted candidates with their encoders, and the weights that average their predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.models.encoders import Encoder, Matrix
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
    encoder: int  # its index in `Blend.encoders`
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
    def _encoder_groups(self) -> list[list[int]]:
        """The encoders' indices, in groups that take the same first steps."""
        return _equal_groups([(encoder.calendar, encoder.levels, encoder.vocabularies) for encoder in self.encoders])

    @cached_property
    def _member_groups(self) -> list[list[list[Member]]]:
        """For each encoder, its members. Those that can share their work are together, and all others alone."""
        groups: list[list[list[Member]]] = [[] for _ in self.encoders]
        for indices in _equal_groups([_sharing_key(member, index) for index, member in enumerate(self.members)]):
            groups[self.members[indices[0]].encoder].append([self.members[index] for index in indices])
        return groups

    @cached_property
    def known_levels(self) -> list[frozenset[str | None]]:
        """For each category, the levels that some encoder holds, and None for a missing cell."""
        columns = zip(*(self.encoders[group[0]].levels for group in self._encoder_groups), strict=True)
        return [frozenset([None]).union(*(known.values for known in column)) for column in columns]

    def restricted_to(self, members: Sequence[Member]) -> Self:
        """A blend of some of the members, with their weights scaled up."""
        used, total = sorted({member.encoder for member in members}), sum(member.weight for member in members)
        kept = (replace(member, weight=member.weight / total, encoder=used.index(member.encoder)) for member in members)
        return type(self)(tuple(self.encoders[index] for index in used), tuple(kept))

    def _matrices(self, inputs: Inputs) -> Iterator[tuple[list[Member], Matrix]]:
        for group in self._encoder_groups:
            preprocessed = self.encoders[group[0]].preprocess(inputs)
            for index in group:
                features = self.encoders[index].transform(inputs, preprocessed)
                for members in self._member_groups[index]:
                    yield members, features

    def encoded(self, inputs: Inputs) -> Iterator[tuple[Member, Matrix]]:
        """Each member with its matrix. No step of the encoding runs twice."""
        return ((member, features) for members, features in self._matrices(inputs) for member in members)

    def member_predictions(self, inputs: Inputs, threads: int) -> Iterator[tuple[Member, np.ndarray]]:
        """Each member's prediction. No search for neighbours runs twice."""
        for members, features in self._matrices(inputs):
            if len(members) == 1:
                yield members[0], members[0].predictor.predict(features, threads)
            else:
                joint = [member.predictor for member in members if isinstance(member.predictor, JointPredictor)]
                yield from zip(members, joint[0].predict_together(joint, features, threads), strict=True)

    def predict(self, inputs: Inputs, threads: int) -> np.ndarray:
        """(rows, classes) probabilities before calibration, or (rows,) values."""
        if len(inputs) > ROWS_AT_ONCE:
            parts = (inputs.take(np.arange(*span)) for span in spans(len(inputs), ROWS_AT_ONCE))
            return np.concatenate([self.predict(part, threads) for part in parts])
        total = np.zeros(())
        for member, prediction in self.member_predictions(inputs, threads):
            total = total + member.weight * prediction
        return total


def _sharing_key(member: Member, index: int) -> tuple[object, ...]:
    if isinstance(member.predictor, JointPredictor):
        return member.encoder, type(member.predictor).__qualname__, *member.predictor.shared_state()
    return (index,)


def _equal_groups(records: Sequence[object]) -> list[list[int]]:
    groups: dict[int, list[int]] = {}
    for index, own in enumerate(records):
        groups.setdefault(next((first for first in groups if are_equal(records[first], own)), index), []).append(index)
    return list(groups.values())
