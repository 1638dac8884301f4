"""Penalised least squares and logistic regression. Candidates with one `l1_ratio` lie on one path.

The objective is the summed loss, with weights that average 1 and a target of unit variance, plus
`penalty`·(`l1_ratio`·‖w‖₁ + (1 - `l1_ratio`)·‖w‖²/2). So it weighs the same on a fold and in the refit.
"""

from collections.abc import Sequence

import numpy as np

from foldwise.choices import Task
from foldwise.families.base import Family, Fit, LinearScores, Problem, Sample, Settings
from foldwise.families.parameters import AMOUNT, Parameter
from foldwise.models.encoders import LinearEncoder
from foldwise.models.linear import LinearModel

_RIDGES = {
    "quick": (30.0, 1.0),
    "standard": (300.0, 30.0, 3.0, 0.3),
    "thorough": (1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.03),
}
# In roots of the number of rows, which is how a useless column's gradient grows.
_LASSOS = {"quick": (), "standard": (0.5, 0.1), "thorough": (1.0, 0.5, 0.25, 0.1, 0.03)}
_USUAL_NUMBERS = 500
_TERM_SIZE = 0.05  # a TF-IDF column's spread, beside a standardised one's
# A little L2 keeps the answer unique among dependent columns.
_L1_RATIO = 0.95
_LOGISTIC_ITERATIONS = 100
_RATIO = Parameter("a number from 0 to 1", lambda value: AMOUNT.accepts(value) and value <= 1)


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
        # With more columns, each coefficient is smaller, and the largest gradient of a useless column is larger.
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
        # The engine imports SciPy's linear algebra, which a command that fits nothing should not wait for.
        from foldwise.engines.linear.design import design_of
        from foldwise.engines.linear.fitting import LinearSettings, fit_many
        from foldwise.engines.linear.problem import LinearProblem, LogisticProblem, RegressionProblem, SolverOptions

        design = design_of(sample.features, threads)
        weight = None if sample.weight is None else sample.weight / sample.weight.mean()
        problem: LinearProblem
        if sample.classes:
            problem = LogisticProblem(design, sample.y, sample.classes, weight, True)
            unit, options = 1.0, SolverOptions(max_iter=_LOGISTIC_ITERATIONS)
        else:
            unit, options = _standard_deviation(sample.y), SolverOptions()
            problem = RegressionProblem(design, (sample.y / unit)[:, None], weight, True)
        given = [(float(one.get("penalty", 1) or 0), float(one.get("l1_ratio") or 0)) for one in candidates]
        path, fits = [LinearSettings(*one) for one in given], []
        for found, settings in zip(fit_many(problem, path, options, threads), candidates, strict=True):
            coefficients, intercepts = np.ascontiguousarray(unit * found.coefficients), unit * found.intercepts
            model = LinearModel(coefficients, intercepts, "logit" if sample.classes else "identity")
            shown = _with_remarks(settings, unconverged=not found.converged, separable=found.is_separable)
            fits.append(Fit(model, shown))
        return fits

    def settle(self, by_fold: Sequence[Settings]) -> Settings:
        return {name: value for settings in by_fold for name, value in settings.items()}

    def additive_form(self, predictor: LinearModel) -> LinearScores:
        return LinearScores(predictor.coefficients, predictor.intercepts, predictor.link_function)


def _standard_deviation(y: np.ndarray) -> float:
    """Never 0. Dividing by the largest value first keeps the squares of any target finite."""
    largest = np.abs(y).max() or 1.0
    return largest * ((y / largest).std() or 1.0)


def _with_remarks(settings: Settings, **remarks: bool) -> Settings:
    """The remarks that apply to this fit replace those of an earlier one, and show on the leaderboard."""
    given = {name: value for name, value in settings.items() if name not in remarks}
    return given | {name: True for name, applies in remarks.items() if applies}


FAMILY = Linear()
