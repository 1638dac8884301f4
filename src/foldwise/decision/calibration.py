"""The choice of a calibrator: the simplest one, unless cross-validation clearly favours another."""

from dataclasses import replace

import numpy as np

from foldwise.decision.evidence import Evidence
from foldwise.decision.isotonic import isotonic_knots
from foldwise.decision.scaling import Scaling
from foldwise.models.decision.calibrator import LEAST, Calibrator, Method

FOLDS = 5
MIN_ROWS = 40
# To replace a simpler method, another must lower the log loss by this many standard errors, and by this share. For one
# parameter, a cross-validated gain of half a standard error is as strict as a test at the 5% level.
MIN_SURENESS: dict[Method, float] = {"temperature": 0.5, "sigmoid": 1.0, "isotonic": 1.5}
MIN_GAIN = 0.002
HARM_SURENESS = 2.5  # standard errors by which a method must raise the loss of one period, to be ruled out
MAX_OFFSET_CLASSES = 100  # a step of Newton's method costs rows times classes squared
# Larger evidence is sampled down to this many probabilities, though never below this many rows.
MAX_CELLS, MIN_SAMPLED_ROWS = 100_000, 1_500
EVEN_SHARE = 0.2  # of a sample is drawn evenly, and the rest by how wrong the row is
ZEROS_COST = 0.1  # the most that lifting exact zeros may add to the log loss summed over all rows


def methods_for(classes: int) -> list[Method]:
    """From the simplest."""
    methods: list[Method] = ["none", "temperature", "sigmoid", "isotonic"]
    return methods[: 4 if classes == 2 else 3 if classes <= MAX_OFFSET_CLASSES else 2]


def calibrate(evidence: Evidence, method: Method | None, seed: int) -> Calibrator:
    """Fit `method`, or with None the one that cross-validation picks."""
    classes = evidence.prediction.shape[1]
    plain = Calibrator("none", np.ones(classes))
    if method == "none":
        return plain
    if not evidence.prediction.all():  # a vote's zero says "rare", not "impossible"
        plain = replace(plain, floor=max(LEAST, ZEROS_COST / (classes * evidence.weight.sum())))
    if method is None and evidence.distinct_rows < MIN_ROWS:
        return plain
    methods = _Methods(_sampled(_without_lone_classes(evidence), seed), plain)
    return methods.fitted(method) if method else _chosen(methods, seed)


class _Methods:
    """Every method on the same rows."""

    def __init__(self, evidence: Evidence, plain: Calibrator) -> None:
        if evidence.prediction.shape[1] == 2:  # sorted once, for every isotonic fit
            evidence = evidence.take(np.argsort(evidence.prediction[:, 1], kind="stable"))
        self.evidence, self._plain = evidence, plain
        self._scaling = Scaling.of(evidence.prediction, evidence.y, evidence.weight, plain.floor)
        self._solutions: dict[Method, np.ndarray] = {}

    def fitted(self, method: Method) -> Calibrator:
        if method == "none":
            return self._plain
        if method == "isotonic":
            knots, levels = self._isotonic(np.arange(len(self.evidence)))
            return Calibrator(method, self._plain.factors, knots=knots, levels=levels)
        parameters = self._solution(method)
        factors = np.exp(parameters[1:]) if method == "sigmoid" else self._plain.factors
        return Calibrator(method, factors, float(parameters[0]), self._plain.floor)

    def losses(self, training: np.ndarray, held_out: np.ndarray) -> dict[Method, np.ndarray]:
        """The log loss of each held-out row under each method."""
        learner, tester = self._scaling.take(training), self._scaling.take(held_out)
        losses: dict[Method, np.ndarray] = {"none": tester.losses(tester.unchanged(with_offsets=False))}
        for method in methods_for(len(learner.logs))[1:]:
            if method == "isotonic":
                chance = np.interp(self.evidence.prediction[held_out, 1], *self._isotonic(training))
                losses[method] = -np.log(np.where(tester.y, chance, 1 - chance))
            else:  # the problem is convex, so a start from all rows changes only how soon the answer is reached
                losses[method] = tester.losses(learner.solve(self._solution(method)))
        return losses

    def _solution(self, method: Method) -> np.ndarray:
        if method not in self._solutions:
            start = self._scaling.unchanged(with_offsets=method == "sigmoid")
            start[0] = self._solution("temperature")[0] if method == "sigmoid" else 1
            self._solutions[method] = self._scaling.solve(start)
        return self._solutions[method]

    def _isotonic(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        evidence = self.evidence
        return isotonic_knots(evidence.prediction[:, 1][rows], evidence.y[rows], evidence.weight[rows])


def _chosen(methods: _Methods, seed: int) -> Calibrator:
    folds = methods.evidence.folds(FOLDS, seed)
    if not folds:
        return methods.fitted("none")
    by_fold = [methods.losses(fold.training, fold.held_out) for fold in folds]
    tested = methods.evidence.take(np.concatenate([fold.held_out for fold in folds]))
    losses = {method: np.concatenate([fold[method] for fold in by_fold]) for method in by_fold[0]}
    means: dict[str, float] = {method: float(np.average(losses[method], weights=tested.weight)) for method in losses}
    best, *others = losses
    harmful = _harmful_at_times(methods)
    for method in (method for method in others if method not in harmful):
        is_material = means[method] < (1 - MIN_GAIN) * means[best]
        if is_material and tested.sureness(losses[best] - losses[method]) > MIN_SURENESS[method]:
            best = method
    return replace(methods.fitted(best), losses=means)


def _harmful_at_times(methods: _Methods) -> set[Method]:
    """A fault that comes and goes, as with the seasons, may be gone or reversed for the rows to come."""
    evidence, harmful = methods.evidence, set[Method]()
    if evidence.time is None:
        return harmful
    for period in np.array_split(np.argsort(evidence.time, kind="stable"), min(FOLDS, len(evidence))):
        losses, rows = methods.losses(np.arange(len(evidence)), period), evidence.take(period)
        harmful |= {method for method in losses if rows.sureness(losses[method] - losses["none"]) > HARM_SURENESS}
    return harmful


def _without_lone_classes(evidence: Evidence) -> Evidence:
    """A class of one row was unknown to the model that validated it, but is known to the one that ships."""
    sizes = np.bincount(evidence.y, 1 / evidence.appearances)[evidence.y]
    known = np.flatnonzero(sizes > 1.5)
    return evidence.take(known) if 0 < len(known) < len(evidence) else evidence


def _sampled(evidence: Evidence, seed: int) -> Evidence:
    """Local case-control sampling (Fithian and Hastie, 2014): it keeps the rare mistakes that settle a calibration."""
    rows, classes = evidence.prediction.shape
    wanted = max(MIN_SAMPLED_ROWS, MAX_CELLS // classes)
    if rows <= wanted:
        return evidence
    wrongness = evidence.weight * (1 + LEAST - np.minimum(evidence.prediction[np.arange(rows), evidence.y], 1))
    rarity = 1 / np.bincount(evidence.y)[evidence.y]
    even = (1 / rows + rarity / rarity.sum()) / 2  # over rows and over classes: class weights make a rare class easy
    chances = np.minimum(1, wanted * (EVEN_SHARE * even + (1 - EVEN_SHARE) * wrongness / wrongness.sum()))
    drawn = np.flatnonzero(np.random.default_rng(seed).random(rows) < chances)
    sample = evidence.take(drawn)
    return replace(sample, weight=sample.weight / chances[drawn])
