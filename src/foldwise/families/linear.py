"""Penalised least squares and logistic regression. Candidates with one `l1_ratio` lie on one path.

The objective is the summed loss, with weights that average 1 and a target of unit variance, plus
`penalty`·(`l1_ratio`·‖w‖₁ + (1 - `l1_ratio`)·‖w‖²/2). So it weighs the same on a fold and in the refit.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from foldwise.families.base import Family, Fit, LinearScores, Problem, Sample, Settings
from foldwise.families.parameters import AMOUNT, Parameter
from foldwise.features import LinearEncoder
from foldwise.models.linear import LinearModel, Solution
from foldwise.table.target import Task

_RIDGES = {
    "quick": (30.0, 1.0),
    "standard": (300.0, 30.0, 3.0, 0.3),
    "thorough": (1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.03),
}
# In roots of the number of rows, which is how a useless column's pull grows.
_LASSOS = {"quick": (), "standard": (0.5, 0.1), "thorough": (1.0, 0.5, 0.25, 0.1, 0.03)}
_USUAL_NUMBERS = 500
_TERM_SIZE = 0.05  # a TF-IDF column's spread, beside a standardised one's
# A little L2 keeps the answer unique among dependent columns.
_L1_RATIO = 0.95
_TOLERANCE, _ITERATIONS = 1e-4, 100
_RATIO = Parameter("a number from 0 to 1", lambda value: AMOUNT.accepts(value) and value <= 1)
# What a fit adds to its settings, so that the leaderboard shows it.
_REMARKS = ("unconverged", "separable")


class Linear(Family):
    encoder = LinearEncoder
    complexity = 10
    priority = 2
    unscreened_at = ("quick", "standard", "thorough")
    export_formats = ("ONNX", "SQL")
    title = "the linear model"
    caption = "A weighted sum of the columns. It cannot bend, and so it seldom chases noise."
    overfitting_remedy = "Raise the linear model's penalty."
    has_wide_solver = True

    def portfolio(self, problem: Problem) -> list[Settings]:
        # With many classes the L1 path costs several times the L2 one, and seldom wins.
        lassos = _LASSOS[problem.effort] if problem.classes <= 2 or problem.effort == "thorough" else ()
        # With more columns, each coefficient is smaller, and the luckiest useless column pulls harder.
        breadth = max(1, round(problem.numbers / _USUAL_NUMBERS))
        shares = [1.5 * share**0.5 if breadth > 1 else share * _TERM_SIZE ** bool(problem.texts) for share in lassos]
        # Many classes spread the rows thin and are told apart by large coefficients, so they want less shrinking.
        scale = breadth / (10 if problem.classes > 2 else 1)
        ridges: list[Settings] = [{"penalty": float(f"{ridge * scale:.2g}")} for ridge in _RIDGES[problem.effort]]
        return ridges + [
            {"penalty": float(f"{share * problem.rows**0.5:.2g}"), "l1_ratio": _L1_RATIO} for share in shares
        ]

    def parameters(self, task: Task) -> dict[str, Parameter]:
        return {"penalty": AMOUNT, "l1_ratio": _RATIO}

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        from foldwise.engines.linear.design import design_of

        design = design_of(sample.features, threads)
        weight = None if sample.weight is None else sample.weight / sample.weight.mean()
        keys = [(float(one.get("l1_ratio") or 0), float(one.get("penalty", 1) or 0)) for one in candidates]
        found: dict[tuple[float, float], tuple[Solution, bool]] = {}
        for ratio in {ratio for ratio, _ in keys}:
            penalties = sorted({penalty for other, penalty in keys if other == ratio}, reverse=True)
            path = (_classify if sample.classes else _regress)(design, sample, weight, ratio, penalties, threads)
            found |= {(ratio, penalty): step for penalty, step in zip(penalties, path, strict=True)}
        return [_fit_of(*found[key], settings, sample) for key, settings in zip(keys, candidates, strict=True)]

    def settle(self, by_fold: Sequence[Settings]) -> Settings:
        return {name: value for settings in by_fold for name, value in settings.items()}

    def additive_form(self, predictor: LinearModel) -> LinearScores:
        return LinearScores(predictor.coefficients, predictor.intercepts, predictor.link)


def _fit_of(solution: Solution, is_separable: bool, settings: Settings, sample: Sample) -> Fit:
    parts = np.ascontiguousarray(solution.coefficients), solution.intercepts
    remarks = zip(_REMARKS, (not solution.converged, is_separable), strict=True)
    settings = {name: value for name, value in settings.items() if name not in _REMARKS}
    return Fit(
        LinearModel(*parts, "logit" if sample.classes else "identity"),
        settings | {name: True for name, applies in remarks if applies},
    )


def _classify(
    design: Any, sample: Sample, weight: Any, ratio: float, penalties: list[float], threads: int
) -> list[tuple[Solution, bool]]:
    from foldwise.engines.linear.logistic import Labelled, LogisticPath, Penalty

    path = LogisticPath(Labelled(design, sample.y, sample.classes, weight, True), _TOLERANCE, _ITERATIONS, threads)
    return [path.fit(Penalty(penalty * ratio, penalty * (1 - ratio)))[:2] for penalty in penalties]


def _regress(
    design: Any, sample: Sample, weight: Any, ratio: float, penalties: list[float], threads: int
) -> list[tuple[Solution, bool]]:
    from foldwise.engines.linear import elastic_net, moments
    from foldwise.engines.linear.least_squares import LeastSquares

    # Dividing by the largest value first keeps the squares of any target finite.
    largest = np.abs(sample.y).max() or 1.0
    unit = largest * ((sample.y / largest).std() or 1.0)
    problem = moments.Problem(design, (sample.y / unit)[:, None], weight, True)
    solver, solutions = LeastSquares(problem, threads), []
    if ratio and (alphas := [penalty / len(sample.y) for penalty in penalties if penalty]):
        path = elastic_net.elastic_net_path(
            problem, elastic_net.penalties_of(alphas, ratio), elastic_net.Settings(), threads
        )
        steps = path.full(design.shape[1])[:, None], path.intercepts[:, None], path.sweeps, path.converged
        solutions = [Solution(*step) for step in zip(*steps, strict=True)]
    solutions += solver.ridges(penalties[len(solutions) :])
    return [(Solution(unit * one.coefficients, unit * one.intercepts, *one[2:]), False) for one in solutions]


FAMILY = Linear()
