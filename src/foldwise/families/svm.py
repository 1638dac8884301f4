"""Kernel support vector machines: exact by SMO, or on large tables by the Nyström approximation.

A regression's target is standardised, so C and epsilon are in its standard deviations. A classifier's probabilities
are calibrated on an inner split.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.choices import Task
from foldwise.engines.svm.dual import SmoOptions
from foldwise.engines.svm.fitting import SvmSettings, fit_many
from foldwise.engines.svm.kernel_functions import resolve_gamma
from foldwise.families.base import Encoding, Family, Fit, FoldModel, Problem, Sample, Settings
from foldwise.families.parameters import AMOUNT, FLAG, POSITIVE, Parameter, count_from, one_of
from foldwise.fitted.insights import Diagnosis
from foldwise.models.encoders import DenseEncoder, WeightedEncoder
from foldwise.models.graph import Block, graph_of
from foldwise.models.svm.expansion import KernelExpansion
from foldwise.models.svm.kernel_function import KernelFunction
from foldwise.models.svm.predictor import MIN_PROBABILITY, CalibratedSVC, KernelRegression
from foldwise.objectives.links import expit_block
from foldwise.objectives.tasks import REGRESSION

_MAX_LANDMARKS = 2048
_PARAMETERS = {
    "C": POSITIVE,
    "kernel": one_of("rbf", "linear", "poly"),
    "gamma": Parameter("scale, or a number", lambda value: AMOUNT.accepts(value) or one_of("scale").accepts(value)),
    "gamma_factor": POSITIVE,
    "degree": count_from(1),
    "coef0": AMOUNT,
    "solver": one_of("exact", "nystrom"),
    "landmarks": count_from(1, _MAX_LANDMARKS),
    "max_rows": count_from(2).or_none(),
    "weigh": FLAG,
}
_C_VALUES = {"quick": (1.0,), "standard": (1.0, 8.0), "thorough": (0.3, 1.0, 3.0, 10.0, 30.0)}
_RESERVE = ((4.0, 0.2, False), (30.0, 0.2, True), (60.0, 0.04, False), (2.0, 3.0, True))
# Over 37 tables, this one took 0.3% off an ensemble's loss, and the same on plain columns nothing.
_WEIGHED: Settings = {"C": 10.0, "gamma_factor": 0.3, "weigh": True}
# The most rows for the exact solver; beyond them, the landmarks and the most rows for Nyström's method.
_BUDGETS = {"quick": (2000, 128, 10_000), "standard": (5000, 256, 20_000), "thorough": (15_000, 512, 60_000)}
_GRID_EFFORT = "thorough"
# There is a machine for each pair of classes. With many, exact ones on a sample are cheaper than Nyström's.
_NYSTROM_TO_CLASSES = 6
_MAX_CLASSES = 30
_INNER_FOLDS, _INNER_FOLDS_TO_ROWS, _INNER_SHARE = 3, 1500, 0.2
_STEPS_PER_ROW, _MIN_STEPS = 200, 200_000
_PICTURE_LANDMARKS = 48
_WORRYING_SUPPORT_SHARE = 0.9


def _engine_settings(settings: Mapping[str, Any], X: np.ndarray, seed: int) -> SvmSettings:
    gamma = resolve_gamma(settings.get("gamma", "scale"), X) * settings.get("gamma_factor", 1)
    name, degree, coef0 = settings.get("kernel", "rbf"), settings.get("degree", 3), float(settings.get("coef0", 0))
    C, epsilon = float(settings.get("C", 1)), float(settings.get("epsilon", 0.1))
    options = SmoOptions(max_steps=max(_MIN_STEPS, _STEPS_PER_ROW * len(X)))
    landmarks = None if settings["solver"] == "exact" else settings["landmarks"]
    return SvmSettings(KernelFunction(name, gamma, degree, coef0), C, epsilon, options, landmarks, seed)


def _fit(sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> Iterator[Fit]:
    X, y, classes, layout = np.asarray(sample.features), sample.y, sample.classes, sample.layout
    weights = np.ones(len(y)) if sample.weight is None else sample.weight / sample.weight.mean()
    settings = [_engine_settings(one, X, seed) for one in candidates]
    if classes:
        is_small = len(y) <= _INNER_FOLDS_TO_ROWS
        splits = layout.folds(_INNER_FOLDS, seed) if is_small else [layout.hold_out(_INNER_SHARE, seed)]
        fits = fit_many(X, y, weights, classes, settings, threads, [(one.training, one.held_out) for one in splits])
    else:
        unit = np.abs(y).max() or 1.0  # Squares of the target itself could overflow or vanish.
        centre, spread = (y / unit).mean() * unit, (y / unit).std() * unit or 1.0
        fits = fit_many(X, (y - centre) / spread, weights, 0, settings, threads)
    for candidate, fit in zip(candidates, fits, strict=True):
        # Sums in 32 bits would differ from an export's by more than it promises.
        expansion = replace(fit.expansion, is_single=False)
        reported = candidate | ({} if fit.converged else {"converged": False})
        if classes:
            yield Fit(CalibratedSVC(expansion, fit.sigmoids, classes), reported)
        else:
            intercepts = expansion.intercepts * spread + centre
            yield Fit(KernelRegression(replace(expansion, intercepts=intercepts, scale=float(spread))), reported)


def _solver_for(rows: int, classes: int, effort: str) -> Settings:
    exact_rows, landmarks, most_rows = _BUDGETS[effort]
    if rows <= exact_rows:
        return {"solver": "exact"}
    if classes > _NYSTROM_TO_CLASSES:
        return {"solver": "exact", "max_rows": exact_rows}
    return {"solver": "nystrom", "landmarks": landmarks, **({"max_rows": most_rows} if rows > most_rows else {})}


def _completed(settings: Settings, sample: Sample) -> Settings:
    """A grid that names no solver gets one by the table's size, and the leaderboard shows which."""
    if "solver" not in settings and "landmarks" not in settings:
        rows = min(len(sample.y), int(settings.get("max_rows") or 2**62))
        return _solver_for(rows, sample.classes, _GRID_EFFORT) | settings
    if settings.get("solver") == "exact":
        return settings
    return {"solver": "nystrom", "landmarks": _BUDGETS[_GRID_EFFORT][1], **settings}


class SvmFamily(Family):
    encoder = DenseEncoder
    complexity = 50
    keeps_rows = True
    export_formats = ("ONNX",)
    title = "the support vector machine"
    caption = "A smooth shape, held in place by the rows that are hardest to fit."
    overfitting_remedy = "Lower C, and then gamma."
    is_flexible = True
    defining_settings = ("kernel", "degree", "coef0", "solver")

    def portfolio(self, problem: Problem) -> list[Settings]:
        if problem.classes > _MAX_CLASSES:
            return []
        is_costly = problem.classes > _NYSTROM_TO_CLASSES and problem.effort != "thorough"
        costs = _C_VALUES[problem.effort][-1 if is_costly else 0 :]
        solver = _solver_for(problem.rows, problem.classes, problem.effort)
        weighed = [_WEIGHED | solver] if problem.effort != "quick" and solver["solver"] == "exact" else []
        return [{"C": cost, **solver} for cost in costs] + weighed

    def encoder_for(self, settings: Settings) -> Encoding:
        plain = super().encoder_for(settings)
        return plain._replace(kind=WeightedEncoder) if settings.get("weigh") else plain

    def reserve(self, problem: Problem) -> list[Settings]:
        changes: list[Settings] = [{"C": C, "gamma_factor": factor, "weigh": weigh} for C, factor, weigh in _RESERVE]
        return [settings | change for settings in self.portfolio(problem)[:1] for change in changes]

    def work(self, problem: Problem, settings: Settings) -> float:
        rows = min(problem.rows, int(settings.get("max_rows") or problem.rows))
        basis = int(settings.get("landmarks") or min(rows, _BUDGETS[_GRID_EFFORT][0]))
        solving = 3e-11 * rows * basis * (100 + problem.dense_columns) * (4 if "landmarks" in settings else 1)
        return solving + 5e-4 * problem.outputs**2

    def parameters(self, task: Task) -> dict[str, Parameter]:
        return _PARAMETERS | ({"epsilon": AMOUNT} if task in REGRESSION else {})

    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        completed = [_completed(settings, sample) for settings in candidates]
        fits: dict[int, Fit] = {}
        for max_rows in {one.get("max_rows") for one in completed}:
            group = {index: one for index, one in enumerate(completed) if one.get("max_rows") == max_rows}
            kept = sample.take(sample.layout.subset(int(max_rows or 2**62), seed))
            fits.update(zip(group, _fit(kept, list(group.values()), seed, threads), strict=True))
        return [fits[index] for index in range(len(candidates))]

    def settle(self, by_fold: Sequence[Settings]) -> Settings:
        """Any fold's approximation, or failure to converge, shows on the leaderboard."""
        exact_first = sorted(by_fold, key=lambda one: "landmarks" in one)
        return {name: value for fold in exact_first for name, value in fold.items()}

    def translate(self, predictor: CalibratedSVC | KernelRegression, features: Block) -> Block:
        graph, classes = graph_of(features), predictor.classes if isinstance(predictor, CalibratedSVC) else 0

        def predict(queries: Block) -> Block:
            scores = _translate_expansion(predictor.expansion, queries)
            if isinstance(predictor, KernelRegression):
                return scores
            logits = scores * predictor.sigmoids[:, 0] + predictor.sigmoids[:, 1]
            wins = expit_block(logits).clipped(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
            return graph.join([wins, 1 - wins]) if classes == 2 else _translate_coupling(wins, classes)

        cells = features.width + len(predictor.expansion.vectors) + classes**2
        return graph.in_batches(features, cells, classes or 1, predict)

    def picture_settings(self, settings: Settings, problem: Problem) -> Settings:
        few: Settings = {"landmarks": _PICTURE_LANDMARKS} if "landmarks" in settings else {}
        return super().picture_settings(settings, problem) | few

    def diagnose(self, model: FoldModel[CalibratedSVC | KernelRegression]) -> Diagnosis | None:
        used = min(model.training_rows, int(model.settings.get("max_rows") or model.training_rows))
        vectors = len(model.predictor.expansion.vectors)
        if model.settings.get("solver") != "exact" or vectors < _WORRYING_SUPPORT_SHARE * used:
            return None
        evidence = (
            f"{model.name} keeps {vectors:,} of a fold's {used:,} training rows. Either it memorises them, or its "
            "margin is too wide to part them; both make it slow to predict."
        )
        own = "Raise C, if the training score is poor." if model.classes else "Raise epsilon."
        remedies = ("Lower gamma, so that each row reaches further.", own, "Drop columns of no importance.")
        return Diagnosis("support_vectors", True, "Nearly every row is a support vector.", evidence, remedies)


def _translate_expansion(expansion: KernelExpansion, queries: Block) -> Block:
    graph, kernel, vectors = graph_of(queries), expansion.kernel, expansion.vectors
    if not len(vectors):
        return graph.linear(queries, np.zeros((len(expansion.intercepts), queries.width)), expansion.intercepts)
    if kernel.name == "linear":
        return graph.linear(queries, expansion.coefficients * expansion.scale, expansion.intercepts)
    if kernel.name == "poly":
        products = graph.linear(queries, vectors * kernel.gamma, np.full(len(vectors), kernel.coef0))
        values = graph.block(len(vectors), "Pow", products, float(kernel.degree))
    else:
        centre = kernel.centre(vectors)
        queries, vectors = queries - centre, vectors - centre
        products = graph.linear(queries, 2 * kernel.gamma * vectors, -kernel.gamma * (vectors**2).sum(axis=1))
        values = (products - graph.reduce(queries * queries, "sum") * kernel.gamma).of("exp")
    # Each group's sums, and then the outputs that they add to. One matrix for both would be mostly zeros.
    spans = [slice(*ends) for ends in zip(expansion.starts[:-1], expansion.starts[1:], strict=True)]
    groups = [group for group, span in enumerate(spans) if span.stop > span.start]
    zeros = np.zeros(expansion.weights.shape[1])
    sums = graph.join([graph.linear(values[spans[one]], expansion.weights[spans[one]].T, zeros) for one in groups])
    routes = np.arange(len(expansion.intercepts))[:, None] == expansion.outputs[groups].ravel()
    return graph.linear(sums, routes * expansion.scale, expansion.intercepts)


def _translate_coupling(wins: Block, classes: int) -> Block:
    """`couple_pairs`. The system is positive definite, so elimination needs no pivoting."""
    graph, (first, second) = graph_of(wins), np.triu_indices(classes, 1)
    indices = np.zeros((classes, classes), np.int64)
    indices[first, second], indices[second, first] = 1 + np.arange(2 * wins.width).reshape(2, -1)
    beats = graph.node("Gather", graph.join([wins[0] * 0, wins, 1 - wins]), indices, axis=1)
    squares = graph.node("Mul", graph.node("ReduceSum", graph.node("Mul", beats, beats), [1]), np.eye(classes))
    system = graph.node("Sub", squares, graph.node("Mul", beats, graph.node("Transpose", beats, perm=[0, 2, 1])))
    system = graph.node("Add", graph.node("Pad", system, [0, 0, 0, 0, 0, 1]), 1.0)  # the last column is the right side
    for pivot, unit in enumerate(np.eye(classes)):
        row = graph.node("Gather", system, [pivot], axis=1)
        row = graph.node("Div", row, graph.node("Gather", row, [pivot], axis=2))
        factors = graph.node("Sub", graph.node("Gather", system, [pivot], axis=2), unit[:, None])
        system = graph.node("Sub", system, graph.node("Mul", factors, row))
    proba = graph.block(classes, "Gather", system, classes, axis=2).clipped(MIN_PROBABILITY**2, np.inf)
    return proba / graph.reduce(proba, "sum")


FAMILY = SvmFamily()
