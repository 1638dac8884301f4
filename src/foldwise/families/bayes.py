"""Naive Bayes over mixed columns: normal numbers, categorical codes and multinomial words, from shared tallies.

A missing number and an unknown level say nothing. So that a missing number can drop out, a normal log density is
written as a sum over whether the number is there, its value and its square.
"""

from collections.abc import Sequence

import numpy as np

from foldwise.engines.bayes import likelihoods, reading
from foldwise.engines.bayes.blocks import table_of
from foldwise.engines.bayes.categories import count_categories, edges_of
from foldwise.engines.bayes.tallies import Labels, Sums, sums_of
from foldwise.families.base import Family, Fit, Problem, Sample, Settings
from foldwise.families.parameters import POSITIVE, SHARE, Parameter
from foldwise.features import BayesEncoder, Parts
from foldwise.models.graph import Block, MixedBlocks
from foldwise.models.mixed_bayes import ANY_AMOUNT, MixedBayes, powers_of
from foldwise.table.target import Task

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
_LEAST_VARIANCE = 1e-3  # of standard scores
_PRIOR_ROWS = 1e-3  # so that a class with no row in this fold is not impossible


def _number_slopes(tally: Sums, alpha: float) -> np.ndarray:
    """Each class also gets `alpha` rows of a standard normal."""
    weights, sums, squares = np.split(tally.sums, 3, axis=1)
    means = sums / (weights + alpha)
    variances = np.maximum((squares + alpha) / (weights + alpha) - means**2, _LEAST_VARIANCE)
    # A column that was constant scores 0 in every row, and would otherwise favour the larger classes.
    slopes = np.array([-np.log(variances) - means**2 / variances, 2 * means / variances, -1 / variances]) / 2
    return np.hstack(list(slopes * squares.any(axis=0)))


def _level_logs(tally: Sums, edges: np.ndarray, alpha: float) -> np.ndarray:
    logs, is_known = np.zeros_like(tally.sums), ~np.isin(np.arange(edges[-1]), edges)
    if is_known.any():
        known = Sums(tally.weights, tally.sums[:, is_known])
        logs[:, is_known] = likelihoods.category_logs(known, edges - np.arange(len(edges)), alpha)
    return logs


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
        return {
            "alpha": POSITIVE,
            "trust": SHARE,
        }

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        parts: Parts = sample.features
        labels = Labels(
            sample.y, sample.classes, None if sample.weight is None else sample.weight / sample.weight.mean()
        )
        weights, edges = (
            np.bincount(labels.codes, labels.weight, labels.classes),
            edges_of(parts.levels + 1, labels.classes),
        )
        numbers = levels = terms = Sums(weights, np.empty((labels.classes, 0)))
        if parts.numbers.shape[1]:
            numbers = sums_of(table_of(powers_of(parts), threads), labels, ANY_AMOUNT, threads)
        if parts.codes.shape[1]:
            levels = count_categories(table_of(parts.codes + 1, threads), labels, edges, threads)
        if parts.terms is not None:
            terms = sums_of(table_of(parts.terms, threads), labels, reading.COUNTS, threads)
        log_priors, fits = np.log((weights + _PRIOR_ROWS) / (weights + _PRIOR_ROWS).sum()), []
        for settings in candidates:
            alpha, trust = float(settings.get("alpha") or 1), float(settings.get("trust") or 1)
            tables = _number_slopes(numbers, alpha), _level_logs(levels, edges, alpha)
            model = MixedBayes(
                log_priors,
                trust * tables[0],
                trust * tables[1],
                edges,
                trust * likelihoods.multinomial_logs(terms, alpha),
            )
            fits.append(Fit(model, settings))
        return fits

    def translate(self, predictor: MixedBayes, features: MixedBlocks) -> Block:
        graph, values = features.numbers.graph, features.numbers.filled(0)
        powers = graph.join([features.numbers.of("missing").then(0, 1), values, values * values])
        joint = graph.linear(powers, predictor.number_slopes, predictor.log_priors)
        for index, logs in enumerate(np.split(predictor.level_logs.T, predictor.edges[1:])[:-1]):
            joint = joint + graph.lookup(features.codes[index].filled(-1), np.arange(len(logs)) - 1, logs)
        return joint.softmax()


FAMILY = Bayes()
