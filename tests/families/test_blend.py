from dataclasses import replace

import numpy as np

import foldwise as fw
from foldwise.models.blend import Blend
from foldwise.models.encoders import Encoder
from foldwise.models.neighbors.index import NeighborIndex
from foldwise.table.fields import inputs_of
from foldwise.table.schema import read_fields
from foldwise.table.sources import read_table
from tests.fitted.make_fixtures import FORMAT_1, customers


def inputs_for(fitted):
    return inputs_of(read_fields(read_table(customers(30, seed=2)), fitted.schema.columns), 30)


def one_by_one(blend, inputs):
    return sum(
        one.weight * one.predictor.predict(blend.encoders[one.encoder].transform(inputs)) for one in blend.members
    )


def counted(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(1) or method(*arguments))
    return calls


def test_encoders_that_learned_from_the_same_rows_share_their_first_steps(monkeypatch):
    fitted = fw.load(FORMAT_1 / "ensemble.fw").fitted
    expected = one_by_one(fitted.blend, inputs := inputs_for(fitted))
    calls = counted(monkeypatch, Encoder, "preprocess")
    np.testing.assert_allclose(fitted.blend.predict(inputs, 1), expected, 1e-12)
    assert 1 < len(calls) < len(fitted.blend.encoders)


def test_members_with_the_same_neighbours_share_one_search(monkeypatch):
    fitted = fw.load(FORMAT_1 / "knn.fw").fitted
    member = next(member for member in fitted.blend.members if member.family == "knn")
    vote = member.predictor
    others = [{"count": 9, "weights": "distance"}, {"targets": 1 - vote.targets}, {"row_weights": 1.0 + vote.targets}]
    members = (replace(member, weight=0.25, encoder=0, predictor=replace(vote, **other)) for other in [{}, *others])
    blend = Blend((fitted.blend.encoders[member.encoder],), tuple(members))
    expected = one_by_one(blend, inputs := inputs_for(fitted))
    calls = counted(monkeypatch, NeighborIndex, "search")
    np.testing.assert_allclose(blend.predict(inputs, 1), expected, 1e-12)
    assert len(calls) == 3
