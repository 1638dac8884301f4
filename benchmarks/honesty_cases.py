"""Generated rows for the honesty simulations, and cheap models that are really trained on their folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import stats
from scipy.signal import lfilter
from scipy.special import expit, log_ndtr, ndtr, softmax

from foldwise.folds import Layout, Split
from foldwise.objectives.metrics import Outcome
from foldwise.objectives.objective import Objective
from foldwise.selection.context import CVContext, CVResult
from foldwise.selection.plan import Candidate
from foldwise.table.dataset import Dataset
from foldwise.table.target import Target

GROUP_ROWS = 8
MEMORY = 0.8  # the correlation between neighbouring rows in time


def dependent_noise(shape: tuple[int, ...], kind: str, random: np.random.Generator) -> np.ndarray:
    """Standard normal values. Rows of a group share half their variance; in time, each row follows the one before."""
    noise = random.normal(size=shape)
    if kind == "groups":
        shared = random.normal(size=(shape[0] // GROUP_ROWS, *shape[1:])).repeat(GROUP_ROWS, axis=0)
        return (noise + shared) / np.sqrt(2)
    if kind == "time":
        noise[1:] *= np.sqrt(1 - MEMORY**2)
        return lfilter([1], [1, -MEMORY], noise, axis=0)
    return noise


def layout_of(y: np.ndarray, kind: str) -> Layout:
    indices = np.arange(len(y))
    return Layout(y, indices // GROUP_ROWS if kind == "groups" else None, 1.0 * indices if kind == "time" else None)


def _classified(
    rows: int,
    kind: str,
    random: np.random.Generator,
    classes: int = 2,
    signal: float = 1,
    lead: float = 0,
    bold: float = 1,
) -> Outcome:
    """`lead` makes the first class commoner, and `bold` makes the model surer than it should be."""
    logits = signal * dependent_noise((rows, classes), kind, random) + lead * (np.arange(classes) == 0)
    gumbel = -np.log(-log_ndtr(dependent_noise((rows, classes), kind, random)))
    return Outcome(Target.unnamed(classes), (logits + gumbel).argmax(axis=1), softmax(bold * logits, axis=1), None)


def _measured(rows: int, kind: str, random: np.random.Generator, tails: int = 0, skew: float = 0) -> Outcome:
    """Errors are normal, or Student's with `tails` degrees of freedom, or lognormal with sigma `skew`."""
    signal, noise = dependent_noise((rows, 2), kind, random).T
    if tails:
        noise /= np.sqrt(random.chisquare(tails, rows) / tails)
    if skew:
        noise = (np.exp(skew * noise) - np.exp(skew**2 / 2)) / skew
    return Outcome(Target.unnamed(0), 2 * signal + noise, 2 * signal, None)


@dataclass(frozen=True)
class Population:
    """A model, and the rows that its test sets are drawn from."""

    draw: Callable[..., Outcome]
    rows: int
    kind: str = "rows"  # or groups, time, weights

    def sample(self, rows: int, random: np.random.Generator) -> Outcome:
        outcome = self.draw(rows, self.kind, random)
        return replace(outcome, weight=random.exponential(size=rows)) if self.kind == "weights" else outcome

    def validated(self, random: np.random.Generator) -> Outcome:
        """The out-of-fold predictions of the training rows, where a fifth of the table is held out."""
        return self.sample(4 * self.rows, random)


POPULATIONS = {
    "binary": Population(_classified, 200),
    "binary, few rows": Population(_classified, 40),
    "binary, 96% right": Population(partial(_classified, signal=10), 100),
    "binary, 99% right": Population(partial(_classified, signal=40), 400),
    "binary, 8% positive": Population(partial(_classified, signal=1.5, lead=4), 200),
    "binary, overconfident": Population(partial(_classified, signal=2, bold=2), 100),
    "binary, weights": Population(_classified, 200, "weights"),
    "binary, groups": Population(_classified, 200, "groups"),
    "binary, time": Population(_classified, 400, "time"),
    "3 classes, few rows": Population(partial(_classified, classes=3, signal=4), 40),
    "5 classes": Population(partial(_classified, classes=5, signal=2, lead=2), 150),
    "normal errors": Population(_measured, 200),
    "normal errors, few rows": Population(_measured, 30),
    "Student(5) errors": Population(partial(_measured, tails=5), 50),
    "lognormal(0.5) errors": Population(partial(_measured, skew=0.5), 100),
    "lognormal(1) errors": Population(partial(_measured, skew=1), 100),
    "normal errors, weights": Population(_measured, 200, "weights"),
    "normal errors, groups": Population(_measured, 200, "groups"),
    "normal errors, time": Population(_measured, 400, "time"),
}


def _with_errors(errors: Callable[..., np.ndarray], rows: int, kind: str, random: np.random.Generator) -> Outcome:
    """`errors` is a quantile function. They have a mean of about 0 and a variance of about 1."""
    signal, noise = dependent_noise((rows, 2), kind, random).T
    usual = errors(np.linspace(0, 1, 1_001)[1:-1])
    return Outcome(Target.unnamed(0), 2 * signal + (errors(ndtr(noise)) - usual.mean()) / usual.std(), 2 * signal, None)


def _amounts(draw: Callable[..., np.ndarray], rows: int, kind: str, random: np.random.Generator) -> Outcome:
    """The model knows each row's mean, and errors grow with it."""
    means = np.exp(0.7 * dependent_noise((rows,), kind, random))
    return Outcome(Target.unnamed(0), 1.0 * draw(means, random), means, None)


# The constants of the intervals were set on the cases above, and only those for outliers on these too.
UNTUNED = {
    "binary, 3% positive": Population(partial(_classified, signal=2, lead=6.5), 500),
    "binary, 20% positive": Population(partial(_classified, signal=1.2, lead=2.2), 80),
    "binary, weak model": Population(partial(_classified, signal=0.3), 120),
    "binary, 20% positive, groups": Population(partial(_classified, signal=2, lead=3), 400, "groups"),
    "3 classes, weights": Population(partial(_classified, classes=3, signal=1.5), 150, "weights"),
    "3 classes, time": Population(partial(_classified, classes=3, signal=1.5), 800, "time"),
    "4 classes, three of 4%": Population(partial(_classified, classes=4, signal=2, lead=5.5), 300),
    "8 classes": Population(partial(_classified, classes=8, signal=3, lead=3), 250),
    "uniform errors": Population(partial(_with_errors, lambda share: share), 60),
    "Laplace errors": Population(partial(_with_errors, stats.laplace().ppf), 80),
    "exponential errors, groups": Population(partial(_with_errors, lambda share: -np.log1p(-share)), 240, "groups"),
    "Weibull(0.6) errors": Population(partial(_with_errors, stats.weibull_min(0.6).ppf), 150),
    "Weibull(0.8) errors, time": Population(partial(_with_errors, stats.weibull_min(0.8).ppf), 600, "time"),
    "Pareto(4) errors": Population(partial(_with_errors, stats.pareto(4).ppf), 300),
    "prices": Population(partial(_amounts, lambda means, random: means * random.gamma(6, 1 / 6, len(means))), 200),
    "counts": Population(partial(_amounts, lambda means, random: random.poisson(means)), 100),
    "claims, mostly 0": Population(
        partial(_amounts, lambda means, random: random.gamma(random.poisson(means / 10), 10)), 500
    ),
}


def _with_outliers(
    share: float, size: float, rows: int, kind: str, random: np.random.Generator, signal: float = 2, wild: bool = False
) -> Outcome:
    """A `share` of the errors are `size` times as large: in the target, or if `wild` in the prediction."""
    values, noise, chance = dependent_noise((rows, 3), kind, random).T
    mean, extra = signal * values, noise * (size - 1) * (ndtr(chance) < share)
    return Outcome(Target.unnamed(0), mean + noise + extra * (not wild), mean - extra * wild, None)


def _mislabelled(share: float, rows: int, kind: str, random: np.random.Generator) -> Outcome:
    """A `share` of the labels are flipped, and the model is sure of most rows."""
    outcome = _classified(rows, kind, random, signal=12)
    return replace(outcome, y=outcome.y ^ (random.random(rows) < share))


# Many of these test sets hold no outlier.
OUTLIERS = {
    "1% of errors 10 times as large": Population(partial(_with_outliers, 0.01, 10), 100),
    "1% of errors 100 times as large": Population(partial(_with_outliers, 0.01, 100), 100),
    "0.2% of errors 30 times as large": Population(partial(_with_outliers, 0.002, 30), 500),
    "1% 10 times as large, weak model": Population(partial(_with_outliers, 0.01, 10, signal=0.3), 100),
    "1% 10 times as large, in the prediction": Population(partial(_with_outliers, 0.01, 10, wild=True), 100),
    "1% 10 times as large, weights": Population(partial(_with_outliers, 0.01, 10), 200, "weights"),
    "1% 10 times as large, groups": Population(partial(_with_outliers, 0.01, 10), 200, "groups"),
    "1% 10 times as large, time": Population(partial(_with_outliers, 0.01, 10), 200, "time"),
    "1% of labels flipped": Population(partial(_mislabelled, 0.01), 100),
}


def folds_of(layout: Layout, scheme: str, seed: int) -> list[Split]:
    if scheme == "one fold":
        return [layout.hold_out(0.25, seed)]
    if scheme == "overlapping":
        return [replace(layout.hold_out(0.25, 10 * seed + turn), repeat=turn) for turn in range(10)]
    if scheme == "repeated":
        return [replace(fold, repeat=turn) for turn in range(3) for fold in layout.folds(5, 3 * seed + turn)]
    return layout.folds(len(layout.y) if scheme == "leave-one-out" else 5, seed)


def context_of(y: np.ndarray, metric: str, scheme: str = "5 folds", seed: int = 0, weight=None, **terms) -> CVContext:
    """`scheme` is groups, time, or a way to split independent rows."""
    layout, classes = layout_of(y, scheme), y.max() + 1 if y.dtype.kind == "i" else 0
    rows = Dataset(None, y, weight, np.arange(len(y)), layout.groups, layout.time)
    context = CVContext(
        rows, folds_of(layout, scheme, seed), Objective.of(Target.unnamed(classes), metric), "accuracy", True, seed
    )
    return replace(context, **terms)


def least_squares(columns: Sequence[np.ndarray], context: CVContext) -> list[CVResult]:
    """The baseline, then model_1, model_2... which each see one of the (rows, columns) blocks of equal shape."""
    blocks, y, by_fold = np.array(columns), context.rows.y, []
    for fold in context.folds:
        mean, centred = y[fold.training].mean(), blocks - blocks[:, fold.training].mean(axis=1, keepdims=True)
        seen = centred[:, fold.training]
        slopes = np.linalg.solve(seen.mT @ seen, seen.mT @ (y[fold.training, None] - mean))
        moves = np.vstack([np.zeros(len(fold.held_out)), (centred[:, fold.held_out] @ slopes)[..., 0]])
        if context.objective.target.is_regression:
            by_fold.append(mean + moves)
        else:
            positive = expit(np.log(mean / (1 - mean)) + moves / (mean * (1 - mean)))
            by_fold.append(np.stack([1 - positive, positive], axis=-1))
    names = [("baseline", "baseline"), *((f"model_{number + 1}", "linear") for number in range(len(blocks)))]
    return [
        CVResult(Candidate(*name, {}), list(predictions), predictions[0], context.folds[0].held_out, {}, 1.0)
        for name, *predictions in zip(names, *by_fold, strict=True)
    ]
