"""Small networks, which learn smooth shapes and sums of many columns that trees can only approach in steps."""

from collections.abc import Sequence
from typing import Any

from foldwise.engines.network import settings as engine
from foldwise.engines.network.model import Embedding, Network, Perceptron
from foldwise.families.base import Family, Fit, Problem, Sample, Settings, share_threads
from foldwise.features import DenseEncoder


class Networks(Family):
    encoder = DenseEncoder
    record_types = (Network, Perceptron, Embedding)

    def portfolio(self, problem: Problem) -> list[Settings]:
        return [{"width": 64, "work": 0.2}] if problem.effort == "quick" else [{"width": 128}]

    def reserve(self, problem: Problem) -> list[Settings]:
        """Further candidates for longer runs, best first."""
        return [{"depth": 3, "work": 3.0}, {"width": 256, "depth": 3, "work": 10.0}]

    def work(self, problem: Problem, settings: Any) -> float:
        """About how many seconds one core takes to fit `problem.rows` rows."""
        return 0.15 * settings.get("work", 1.0) * (max(problem.rows, 3000) / 3000) ** 0.6

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        from foldwise.engines.network.training import fit

        def fit_one(settings: Any, share: int) -> Fit:
            chosen = engine.Settings(**settings)
            return Fit(fit(sample.features, sample.truth, sample.weight, sample.classes, chosen, seed, share), settings)

        return share_threads(fit_one, candidates, threads)


FAMILY = Networks()
