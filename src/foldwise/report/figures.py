"""How good a model is, in the terms that its reader decides on, and always beside the baseline on the same rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from foldwise.fitted.record import Fitted, validated_outcome
from foldwise.objectives.metrics import ACCURACY, MAE, PRECISION, RECALL
from foldwise.report.wording import count, direction, metric_name, percent, quoted, score

COST = "cost"  # among the scores of a rule with costs, though it is no metric
_RARE = 0.2  # below this share of positives, accuracy says little

type Scores = Mapping[str, float | None]


@dataclass(frozen=True)
class Figure:
    """One card. `rows` names the rows that every number on it is from."""

    label: str
    value: str
    detail: str
    rows: str


@dataclass(frozen=True)
class PairedScores:
    """The model and the baseline on one set of rows."""

    rows: str  # such as "400 test rows"
    model: Scores
    baseline: Scores
    constant: str  # what the baseline does, such as "always answering “no”"
    is_tested: bool = False
    intervals: Mapping[str, tuple[float, ...] | None] = field(default_factory=dict)

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        """On the test rows if both were scored there, and otherwise on the validated rows."""
        results = fitted.results
        if results.test is None or results.test_baseline is None:
            return cls.validated(fitted)
        constant, intervals = _constant(fitted, results.baseline_class), results.test_intervals or {}
        return cls(tested_rows(fitted), results.test, results.test_baseline, constant, True, intervals)

    @classmethod
    def validated(cls, fitted: Fitted) -> Self:
        """The baseline gives the one answer that suits these rows best."""
        record, costs = fitted.validated, fitted.decision.rule.costs
        if fitted.target.is_regression:
            code, baseline = None, fitted.validated_constant_scores
        else:
            shares = validated_outcome(record, fitted.pipeline).class_totals[0]
            code = int(shares.argmax() if costs is None else (shares @ costs).argmin())
            baseline = {ACCURACY.name: shares[code]} | ({} if costs is None else {COST: shares @ costs[:, code]})
        return cls(validated_rows(fitted), fitted.validated_scores, baseline, _constant(fitted, code))

    def said(self, name: str) -> str:
        return score(self.model.get(name), name)

    def likely(self, name: str, form: str = " (likely {})") -> str:
        """The 95% interval, if there is one."""
        ends = self.intervals.get(name)
        return form.format(" to ".join(score(end, name) for end in ends)) if ends else ""

    def against(self, name: str) -> str:
        return f"against {score(self.baseline.get(name), name)} for {self.constant}"

    def saved(self, name: str) -> float | None:
        """The share of the baseline's loss that the model avoids. Costs with gains among them have no such share."""
        own, other = self.model.get(name), self.baseline.get(name)
        return None if own is None or other is None or own < 0 or other <= 0 else 1 - own / other


def validated_count(fitted: Fitted) -> int:
    return len(np.unique(fitted.validated.rows))


def validated_rows(fitted: Fitted) -> str:
    return f"{count(validated_count(fitted))} validated rows"


def tested_rows(fitted: Fitted) -> str:
    return f"{count(fitted.results.setup.test_rows)} test rows"


def _constant(fitted: Fitted, code: int | None) -> str:
    return (
        "guessing one value for every row"
        if code is None
        else f"always answering {quoted(fitted.target.classes[code])}"
    )


def seeks_cases(fitted: Fitted) -> bool:
    """Whether the job is to find the positive class, so that the share of right answers would mislead."""
    positive, decision = fitted.target.positive, fitted.decision
    if positive is None:
        return False
    if decision.rule.aim != "likeliest":
        return True
    rates = decision.prevalence
    return rates is not None and (rates.trained if rates.real is None else rates.real)[positive] < _RARE


def cases(fitted: Fitted) -> str:
    """Of a binary task."""
    target = fitted.target
    return f"the rows where {quoted(target.name)} is {quoted(target.classes[target.positive])}"


def in_plain_words(fitted: Fitted, scores: PairedScores) -> str:
    target = fitted.target
    where = f"On {scores.rows}, " + (
        "which played no part in the choice" if scores.is_tested else "each predicted by a model that had not seen it"
    )
    if fitted.decision.shift is not None:
        where += ", weighted to the prevalence that was given"
    if target.is_regression:
        error = f"off by {scores.said(MAE.name)} on average"
        return f"{where}, its predictions of {quoted(target.name)} are {error}, {scores.against(MAE.name)}."
    if not seeks_cases(fitted):
        right = f"right for {scores.said(ACCURACY.name)}"
        words = f"{where}, it gets {quoted(target.name)} {right}"
        words += "." if COST in scores.model else f", {scores.against(ACCURACY.name)}."
    elif scores.model.get(RECALL.name):
        found = f"it catches {scores.said(RECALL.name)} of {cases(fitted)}"
        words = f"{where}, {found}, and {scores.said(PRECISION.name)} of its flags are right."
    else:
        words = f"{where}, it catches none of {cases(fitted)}."
    if COST in scores.model:
        words += f" Its answers there cost {scores.said(COST)} a row, {scores.against(COST)}."
    return words


def leading_figures(fitted: Fitted, scores: PairedScores) -> list[Figure]:
    """What the reader decides on, the weightiest first."""
    rows = scores.rows + ", at the given prevalence" * (fitted.decision.shift is not None)

    def figure(label: str, name: str, detail: str) -> Figure:
        return Figure(label, scores.said(name), detail + scores.likely(name, ". On new rows, likely {}"), rows)

    if fitted.target.is_regression:
        error = figure("Typical error", MAE.name, f"the average miss, in the units of {quoted(fitted.target.name)}")
        return [error, *_saving("Error", MAE.name, scores, rows)]
    figures = []
    if COST in scores.model:
        figures += _saving("Cost", COST, scores, rows, " a row") or [figure("Cost a row", COST, scores.against(COST))]
    elif not seeks_cases(fitted):
        figures.append(figure("Right answers", ACCURACY.name, scores.against(ACCURACY.name)))
    if fitted.target.is_binary:
        figures.append(figure("Cases caught", RECALL.name, f"of {cases(fitted)}"))
        if scores.model.get(RECALL.name):
            figures.append(figure("Flags that are right", PRECISION.name, "the others are false alarms"))
        return figures
    if COST in scores.model:
        figures.append(figure("Right answers", ACCURACY.name, "whatever they cost"))
    return [*figures, figure("Cases caught", RECALL.name, "in the average class, whether rare or common")]


def _saving(what: str, name: str, scores: PairedScores, rows: str, unit: str = "") -> list[Figure]:
    if (saved := scores.saved(name)) is None:
        return []
    detail = f"{scores.said(name)}{unit}, {scores.against(name)}"
    return [Figure(f"{what} {'saved' if saved >= 0 else 'added'}", percent(abs(saved)), detail, rows)]


def metric_figures(fitted: Fitted) -> list[Figure]:
    """The metric that the candidates were ranked by."""
    results, metric = fitted.results, fitted.results.setup.metric
    name, figures, is_moved = metric_name(metric), [], fitted.decision.shift is not None

    def detail(note: str, baseline: float | None) -> str:
        beside = "" if baseline is None else f"; the baseline has {score(baseline, metric)}"
        return f"{note}{beside}; {direction(metric)}"

    if results.test is not None:
        ends = (results.test_intervals or {}).get(metric)
        note = f"95% interval {' to '.join(score(end, metric) for end in ends)}" if ends else "no interval"
        words = detail(note, (results.test_baseline or {}).get(metric))
        rows = tested_rows(fitted) + ", at the given prevalence" * is_moved
        figures.append(Figure(f"Test {name}", score(results.test.get(metric), metric), words, rows))
    baseline = None if results.ranking.baseline is None else results.ranking.baseline.cv_mean
    # The leaderboard stays at the table's own base rates, so it cannot be compared with a score at others.
    rows = "the rows validated in the search, before the refit" if results.is_refit else validated_rows(fitted)
    rows += ", at the table\N{RIGHT SINGLE QUOTATION MARK}s own prevalence" * is_moved
    words = detail("with the luck of choosing removed", baseline)
    return [*figures, Figure(f"Cross-validated {name}", score(results.ranking.cv_corrected, metric), words, rows)]
