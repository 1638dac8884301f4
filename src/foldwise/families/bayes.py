"""Naive Bayes over mixed columns: normal numbers, categorical codes and multinomial words."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foldwise.choices import Task
from foldwise.engines.bayes.fitting import Categorical, GaussianOfPowers, Multinomial, fit_many
from foldwise.engines.bayes.statistics import ClassLabels, edges_of
from foldwise.families.base import Family, Fit, Problem, Sample, Settings
from foldwise.families.parameters import POSITIVE, SHARE, Parameter
from foldwise.models.bayes.blocks import blocked_rows
from foldwise.models.bayes.mixed import MixedBayes, powers_of
from foldwise.models.encoders import BayesEncoder
from foldwise.models.encoders.bayes import MixedMatrix
from foldwise.models.graph import Block, MixedBlocks
from foldwise.objectives.links import SOFTMAX

# Columns that repeat each other are counted as independent evidence; `trust` scales all the evidence down.
_CANDIDATES: tuple[Settings, ...] = (
    {"alpha": 1.0},
    {"alpha": 1.0, "trust": 0.4},
    {"alpha": 0.1},
    {"alpha": 1.0, "trust": 0.1},
    {"alpha": 0.1, "trust": 0.6},
    {"alpha": 10.0},
)
_COUNTS = {"quick": 1, "standard": 3, "thorough": len(_CANDIDATES)}
_PRIOR_ROWS = 1e-3  # so that a class with no row in this fold is not impossible


class Bayes(Family):
    tasks = ("binary", "multiclass")
    encoder = BayesEncoder
    complexity = 20
    export_formats = ("ONNX", "SQL")
    title = "Naive Bayes"
    caption = "It weighs the evidence of each column as if the other were not there."

    def portfolio(self, problem: Problem) -> list[Settings]:
        return [dict(settings) for settings in _CANDIDATES[: _COUNTS[problem.effort]]]

    def parameters(self, task: Task) -> dict[str, Parameter]:
        return {"alpha": POSITIVE, "trust": SHARE}

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        parts = _without_rows(sample)
        weight = None if sample.weight is None else sample.weight / sample.weight.mean()
        labels = ClassLabels(sample.y, sample.classes, weight)
        alphas = [float(settings.get("alpha") or 1) for settings in candidates]
        numbers = levels = terms = [np.empty((labels.classes, 0))] * len(alphas)
        if parts.numbers.shape[1]:
            table = blocked_rows(powers_of(parts), threads)
            numbers = [fit.parameters for fit in fit_many(GaussianOfPowers(), table, labels, alphas, threads)]
        if parts.codes.shape[1]:
            table, categorical = blocked_rows(parts.codes + 1, threads), Categorical(parts.levels + 1, True)
            levels = [fit.parameters for fit in fit_many(categorical, table, labels, alphas, threads)]
        if parts.terms is not None and parts.terms.shape[1]:
            table = blocked_rows(parts.terms, threads)
            terms = [fit.parameters for fit in fit_many(Multinomial(), table, labels, alphas, threads)]
        counts = np.bincount(labels.codes, weight, labels.classes) + _PRIOR_ROWS
        log_priors, edges, fits = np.log(counts / counts.sum()), edges_of(parts.levels + 1, labels.classes), []
        for settings, slopes, level_logs, term_logs in zip(candidates, numbers, levels, terms, strict=True):
            trust = float(settings.get("trust") or 1)
            model = MixedBayes(log_priors, trust * slopes, trust * level_logs, edges, trust * term_logs)
            fits.append(Fit(model, settings))
        return fits

    def translate(self, predictor: MixedBayes, features: MixedBlocks) -> Block:
        graph, values = features.numbers.graph, features.numbers.filled(0)
        powers = graph.join([features.numbers.of("missing").then(0, 1), values, values * values])
        joint = graph.linear(powers, predictor.number_slopes, predictor.log_priors)
        for index, logs in enumerate(np.split(predictor.level_logs.T, predictor.edges[1:])[:-1]):
            joint = joint + graph.lookup(features.codes[index].filled(-1), np.arange(len(logs)) - 1, logs)
        return SOFTMAX.inverse_block(joint)


def _without_rows(sample: Sample) -> MixedMatrix:
    """A class's statistics of fewer than `min_count` cells would be those cells, so they count as missing."""
    parts: MixedMatrix = sample.features
    if sample.min_count == 1:
        return parts
    sizes = np.bincount(sample.y)
    filled = np.repeat(sizes[:, None], parts.numbers.shape[1], axis=1)
    rows, columns = np.nonzero(np.isnan(parts.numbers))
    filled -= np.bincount(sample.y[rows] * filled.shape[1] + columns, minlength=filled.size).reshape(filled.shape)
    if (is_few := (filled > 0) & (filled < sample.min_count)).any():
        parts = replace(parts, numbers=np.where(is_few[sample.y], np.nan, parts.numbers))
    if (is_rare := (sizes < sample.min_count)[sample.y, None]).any():
        terms = None if parts.terms is None else parts.terms.multiply(~is_rare).tocsr()
        parts = replace(parts, codes=np.where(is_rare, np.int32(-1), parts.codes), terms=terms)
    return parts


FAMILY = Bayes()
