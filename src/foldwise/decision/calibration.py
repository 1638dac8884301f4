"""Temperature, sigmoid (Platt) or isotonic calibration: the simplest, unless cross-validation favours another."""

from dataclasses import replace

import numpy as np

from foldwise.decision.calibration_set import CalibrationSet, least_entries, spaced
from foldwise.decision.scaling import TemperatureScaling
from foldwise.models.decision.calibrator import MIN_PROBABILITY, Calibrator, Method

FOLDS = 5
MIN_ROWS = 40
# Isotonic bins are cut at the quantiles of each class, so that a rare class is resolved as finely as a common one.
BINS_PER_CLASS = 64
# To replace a simpler method, another must lower the log loss by this many standard errors, and by this share. For one
# parameter, a cross-validated gain of half a standard error is as strict as a test at the 5% level.
MIN_Z_SCORE: dict[Method, float] = {"temperature": 0.5, "sigmoid": 1.0, "isotonic": 1.5}
MIN_GAIN = 0.002
HARM_Z_SCORE = 2.5  # standard errors by which a method must raise the loss of one period, to be ruled out
MAX_OFFSET_CLASSES = 100  # a step of Newton's method costs rows times classes squared
# A larger calibration set is sampled down to this many probabilities, though never below this many rows.
MAX_CELLS, MIN_SAMPLED_ROWS = 100_000, 1_500
EVEN_SHARE = 0.2  # of a sample is drawn evenly, and the rest by how wrong the row is
ZEROS_COST = 0.1  # the most that lifting exact zeros may add to the log loss summed over all rows


def methods_for(classes: int) -> list[Method]:
    """From the simplest."""
    methods: list[Method] = ["none", "temperature", "sigmoid", "isotonic"]
    return methods[: 4 if classes == 2 else 3 if classes <= MAX_OFFSET_CLASSES else 2]


def calibrate(cal_set: CalibrationSet, method: Method | None, seed: int, min_count: int = 1) -> Calibrator:
    """Fit `method`, or with None the one that cross-validation picks. An isotonic knot rests on `min_count` rows."""
    classes = cal_set.prediction.shape[1]
    plain = Calibrator("none", np.ones(classes))
    if method == "none":
        return plain
    if not cal_set.prediction.all():  # a vote's zero says "rare", not "impossible"
        plain = replace(plain, floor=max(MIN_PROBABILITY, ZEROS_COST / (classes * cal_set.weight.sum())))
    if method is None and cal_set.distinct_rows < MIN_ROWS:
        return plain
    methods = _Methods(_sampled(_without_lone_classes(cal_set), seed), plain, min_count)
    return methods.fitted(method) if method else _chosen(methods, seed)


class _Methods:
    """Every method on the same rows."""

    def __init__(self, cal_set: CalibrationSet, plain: Calibrator, min_count: int) -> None:
        if cal_set.prediction.shape[1] == 2:  # sorted once, for every isotonic fit
            cal_set = cal_set.take(np.argsort(cal_set.prediction[:, 1], kind="stable"))
        self.cal_set, self._plain = cal_set, plain
        self._least = least_entries(min_count, cal_set.appearances)
        self._scaling = TemperatureScaling.of(cal_set.prediction, cal_set.y, cal_set.weight, plain.floor)
        self._solutions: dict[Method, np.ndarray] = {}

    def fitted(self, method: Method) -> Calibrator:
        if method == "none":
            return self._plain
        if method == "isotonic":
            knots, levels = self._isotonic(np.arange(len(self.cal_set)))
            return Calibrator(method, self._plain.factors, knots=knots, levels=levels)
        parameters = self._solution(method)
        factors = np.exp(parameters[1:]) if method == "sigmoid" else self._plain.factors
        return Calibrator(method, factors, float(parameters[0]), self._plain.floor)

    def losses(self, training: np.ndarray, held_out: np.ndarray) -> dict[Method, np.ndarray]:
        """The log loss of each held-out row under each method."""
        on_training, on_held_out = self._scaling.take(training), self._scaling.take(held_out)
        losses: dict[Method, np.ndarray] = {"none": on_held_out.losses(on_held_out.unchanged(with_offsets=False))}
        for method in methods_for(len(on_training.logs))[1:]:
            if method == "isotonic":
                proba = np.interp(self.cal_set.prediction[held_out, 1], *self._isotonic(training))
                losses[method] = -np.log(np.where(on_held_out.y, proba, 1 - proba))
            else:  # the problem is convex, so a start from all rows changes only how soon the answer is reached
                losses[method] = on_held_out.losses(on_training.solve(self._solution(method)))
        return losses

    def _solution(self, method: Method) -> np.ndarray:
        if method not in self._solutions:
            start = self._scaling.unchanged(with_offsets=method == "sigmoid")
            start[0] = self._solution("temperature")[0] if method == "sigmoid" else 1
            self._solutions[method] = self._scaling.solve(start)
        return self._solutions[method]

    def _isotonic(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cal_set = self.cal_set
        return _isotonic_knots(cal_set.prediction[:, 1][rows], cal_set.y[rows], cal_set.weight[rows], self._least)


def _chosen(methods: _Methods, seed: int) -> Calibrator:
    folds = methods.cal_set.folds(FOLDS, seed)
    if not folds:
        return methods.fitted("none")
    by_fold = [methods.losses(fold.training, fold.held_out) for fold in folds]
    tested = methods.cal_set.take(np.concatenate([fold.held_out for fold in folds]))
    losses = {method: np.concatenate([fold[method] for fold in by_fold]) for method in by_fold[0]}
    means: dict[str, float] = {method: float(np.average(losses[method], weights=tested.weight)) for method in losses}
    best, *others = losses
    harmful = _harmful_at_times(methods)
    for method in (method for method in others if method not in harmful):
        is_material = means[method] < (1 - MIN_GAIN) * means[best]
        if is_material and tested.z_score(losses[best] - losses[method]) > MIN_Z_SCORE[method]:
            best = method
    return replace(methods.fitted(best), losses=means)


def _harmful_at_times(methods: _Methods) -> set[Method]:
    """A fault that comes and goes, as with the seasons, may be gone or reversed for the rows to come."""
    cal_set, harmful = methods.cal_set, set[Method]()
    if cal_set.time is None:
        return harmful
    for period in np.array_split(np.argsort(cal_set.time, kind="stable"), min(FOLDS, len(cal_set))):
        losses, rows = methods.losses(np.arange(len(cal_set)), period), cal_set.take(period)
        harmful |= {method for method in losses if rows.z_score(losses[method] - losses["none"]) > HARM_Z_SCORE}
    return harmful


def _without_lone_classes(cal_set: CalibrationSet) -> CalibrationSet:
    """A class of one row was unknown to the model that validated it, but is known to the one that ships."""
    sizes = np.bincount(cal_set.y, 1 / cal_set.appearances)[cal_set.y]
    known = np.flatnonzero(sizes > 1.5)
    return cal_set.take(known) if 0 < len(known) < len(cal_set) else cal_set


def _sampled(cal_set: CalibrationSet, seed: int) -> CalibrationSet:
    """Local case-control sampling (Fithian and Hastie, 2014): it keeps the rare mistakes that settle a calibration."""
    rows, classes = cal_set.prediction.shape
    wanted = max(MIN_SAMPLED_ROWS, MAX_CELLS // classes)
    if rows <= wanted:
        return cal_set
    wrongness = cal_set.weight * (1 + MIN_PROBABILITY - np.minimum(cal_set.prediction[np.arange(rows), cal_set.y], 1))
    rarity = 1 / np.bincount(cal_set.y)[cal_set.y]
    even = (1 / rows + rarity / rarity.sum()) / 2  # over rows and over classes: class weights make a rare class easy
    proba = np.minimum(1, wanted * (EVEN_SHARE * even + (1 - EVEN_SHARE) * wrongness / wrongness.sum()))
    drawn = np.flatnonzero(np.random.default_rng(seed).random(rows) < proba)
    sample = cal_set.take(drawn)
    return replace(sample, weight=sample.weight / proba[drawn])


def _isotonic_knots(scores: np.ndarray, y: np.ndarray, weight: np.ndarray, least: int) -> tuple[np.ndarray, np.ndarray]:
    """Knots from 0 to 1 and the probability of class 1 at each, from `scores` in ascending order.

    Lines join the centres of the pooled blocks, so that rows keep their order. A block has `least` entries or more.
    """
    from scipy.optimize import isotonic_regression  # slow to import, and only two classes need it

    by_class = scores[y == 0], scores[y == 1]
    edges = np.concatenate([scores[:1], *(part[:: 1 + len(part) // BINS_PER_CLASS] for part in by_class)])
    starts = np.searchsorted(scores, np.unique(edges))
    bins = np.add.reduceat([weight, weight * y, weight * scores], starts, axis=1)
    blocks = isotonic_regression(bins[1] / bins[0], weights=bins[0]).blocks
    ends = spaced(np.append(starts, len(scores))[blocks[1:]], least)
    totals, positives, moments = np.add.reduceat(bins, np.searchsorted(starts, [0, *ends][:-1]), axis=1)
    # Half a pseudo-row of each class keeps a pure block away from 0 and 1.
    levels = (positives + 0.5) / (totals + 1)
    # That draws small blocks towards a half, possibly past their neighbours, so order is restored from the middle out.
    low, high = np.split(levels, [np.searchsorted(positives / totals, 0.5)])
    levels = np.r_[np.minimum.accumulate(low[::-1])[::-1], np.maximum.accumulate(high)]
    knots, firsts = np.unique(np.r_[moments / totals, 0, 1], return_index=True)
    return knots, np.r_[levels, levels[0] / 2, (1 + levels[-1]) / 2][firsts]
