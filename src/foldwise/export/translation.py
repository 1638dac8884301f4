"""A whole fitted model as a graph: columns, encoders, the blend, calibration, the rule and the bounds."""

from collections.abc import Callable
from functools import cache, reduce
from operator import add

import numpy as np

from foldwise.families import BASELINE, family_of
from foldwise.models.blend import Blend, Member
from foldwise.models.decision.calibrator import MIN_PROBABILITY, Calibrator
from foldwise.models.decision.conformal import Conformal
from foldwise.models.decision.record import Decision
from foldwise.models.decision.rule import DecisionRule
from foldwise.models.encoders.base import GraphInputs
from foldwise.models.graph import Block, Graph
from foldwise.models.pipeline import FittedPipeline


def translate(pipeline: FittedPipeline, graph: Graph, coverage: float | None) -> bytes:
    columns, classes = cache(lambda: GraphInputs.of(graph, pipeline.schema)), pipeline.target.classes
    prediction = _blend(pipeline.blend, graph, columns)
    if pipeline.target.is_regression:
        ends = graph.nothing if coverage is None else _interval(pipeline.conformal, coverage, columns, prediction)
        return graph.finish(prediction, graph.nothing, ends, classes)
    probabilities = _adjusted(pipeline.decision, prediction)
    sets = graph.nothing if coverage is None else _sets(pipeline.conformal, coverage, probabilities)
    return graph.finish(_decided(pipeline.decision.rule, probabilities), probabilities, sets, classes)


def _blend(blend: Blend, graph: Graph, columns: Callable[[], GraphInputs]) -> Block:
    features = cache(lambda index: blend.encoders[index].translate(columns()))

    def prediction(member: Member) -> Block:
        encoded = graph.nothing if member.family == BASELINE else features(member.encoder)
        return family_of(member.family).translate(member.predictor, encoded)

    # Encoder by encoder, so that one's columns can be dropped before the next one's are made.
    members = sorted(blend.members, key=lambda member: member.encoder)
    return reduce(add, (prediction(member) * member.weight for member in members))


def _scores(calibrator: Calibrator, prediction: Block) -> Block:
    graph, knots, levels = prediction.graph, calibrator.knots, calibrator.levels
    if len(knots):
        rising = np.flatnonzero(np.diff(levels))
        starts, ends = knots[rising], knots[rising + 1]
        ramps = (prediction[1].clipped(starts, ends) - starts) / (ends - starts)
        second = graph.linear(ramps, np.diff(levels)[None, rising], levels[:1])
        return graph.join([1 - second, second])
    scores = (prediction < calibrator.floor).then(calibrator.floor, prediction)
    if calibrator.power != 1:
        scores = (scores.of("log") * calibrator.power).of("exp")
    return scores * calibrator.factors


def _adjusted(decision: Decision, prediction: Block) -> Block:
    if decision.calibrator is None:
        return prediction
    scores = _scores(decision.calibrator, prediction)
    if decision.shift is not None:
        scores = scores * decision.shift
    return scores * ((1 - scores.width * MIN_PROBABILITY) / scores.graph.reduce(scores, "sum")) + MIN_PROBABILITY


def _decided(rule: DecisionRule, probabilities: Block) -> Block:
    graph = probabilities.graph
    if rule.threshold is not None:
        assert rule.positive is not None
        return (probabilities[rule.positive] > rule.threshold).then(rule.positive, 1 - rule.positive)
    if rule.scales is not None:
        return graph.first_largest(probabilities * rule.scales)
    if rule.costs is not None:
        return graph.first_largest(graph.linear(probabilities, -rule.costs.T, np.zeros(probabilities.width)))
    return graph.first_largest(probabilities)


def _interval(conformal: Conformal, coverage: float, columns: Callable[[], GraphInputs], prediction: Block) -> Block:
    graph, reach = prediction.graph, conformal.bound(coverage) * np.array([-1.0, 1.0])
    if (spread := conformal.spread) is None:
        return prediction + reach
    size = _blend(spread.blend, graph, lambda: columns().beside(prediction))
    return prediction + (size < spread.least).then(spread.least, size) * reach


def _sets(conformal: Conformal, coverage: float, probabilities: Block) -> Block:
    """By `models.decision.conformal.class_scores`."""
    is_likeliest = probabilities.graph.first_largest(probabilities).of("equal", np.arange(probabilities.width))
    return (is_likeliest.then(-1, 0) - probabilities > conformal.class_bounds(coverage)).then(0, 1)
