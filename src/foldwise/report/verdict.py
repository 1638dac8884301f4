"""The opening of the page: what to ship, how good it is, and what to worry about."""

import math
from dataclasses import dataclass

from foldwise.families import BASELINE, family_of
from foldwise.families.kept_rows import describe_kept_rows, rows_kept_by
from foldwise.fitted.leaderboard import ENSEMBLE
from foldwise.fitted.record import Fitted
from foldwise.models.finding import Finding
from foldwise.objectives.metrics import METRICS, Outcome
from foldwise.report.rendering import Context
from foldwise.report.wording import count, direction, metric_name, number, opening, percent, quoted, score, short

_MAX_WORRIES = 5
# Findings that bear on whether the score can be trusted, gravest first.
_WORRYING = {
    "leak": "A column gives the answer away",
    "dominant": "One column does nearly all the work",
    "own_folds": "The folds may flatter the scores",
    "interrupted": "The run is unfinished",
    "no_refit": "The last training was left out",
    "task": "Check the kind of target",
    "header": "Check the header",
    "spelling": "Check the labels",
    "small": "There are few rows",
    "wide": "There are many columns for the rows",
    "imbalance": "A class is rare",
}
_RARE = 0.2  # below this share of positives, accuracy says little


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    detail: str


def verdict_view(fitted: Fitted, outcome: Outcome) -> Context:
    ranking, findings, worries = fitted.results.ranking, fitted.results.setup.findings, _worries(fitted)
    keepers = rows_kept_by(fitted)
    if ranking.beats_baseline:
        title = "the ensemble" if ranking.choice.family == ENSEMBLE else family_of(ranking.choice.family).title
        headline = f"Ship {title or short(ranking.chosen)}"
        if any(finding.kind == "leak" and finding.action == "kept" for finding in findings):
            headline = "Check the leak before you ship anything"
        elif _shortfall(fitted):
            headline = "Check the test score before you ship"
        elif any(finding.kind == "dominant" for finding in findings):
            headline = "Check the dominant column before you ship"
    elif len(ranking.leaderboard) == 1:
        headline = "Only the baseline was ranked"
    else:
        headline = "Ship nothing yet: no model clearly beats the baseline"
    return {
        "headline": headline,
        "lede": _in_plain_words(fitted, outcome) + _saving(fitted),
        "figures": _figures(fitted),
        "worries": worries[:_MAX_WORRIES],
        "more_worries": len(worries[_MAX_WORRIES:]),
        "kept_rows": describe_kept_rows(keepers) if keepers else "",
    }


def _in_plain_words(fitted: Fitted, outcome: Outcome) -> str:
    results, target, decision = fitted.results, fitted.target, fitted.decision

    def scored(metric: str) -> str:
        if results.test is None:
            return score(METRICS[metric].score(outcome), metric)
        ends = (results.test_intervals or {}).get(metric)
        likely = f" (likely {' to '.join(score(end, metric) for end in ends)})" if ends else ""
        return score(results.test.get(metric), metric) + likely

    where = "In cross-validation"
    if results.test is not None:
        where = f"On {count(results.setup.test_rows)} rows that played no part in the choice"
    if decision.shift is not None:
        where += ", weighted to the prevalence that was given"
    if target.is_regression:
        spread = outcome.mean(abs(outcome.y - outcome.mean(outcome.y)))
        return (
            f"{where}, its predictions of {quoted(target.name)} are off by {scored('mae')} on average. "
            f"Always answering the mean is off by about {number(spread)}."
        )
    shares = outcome.class_totals[0]
    if target.positive is not None and (decision.rule.aim != "likeliest" or shares[target.positive] < _RARE):
        if (outcome.decisions == target.positive).any():
            return (
                f"{where}, it finds {scored('recall')} of the rows where {quoted(target.name)} is "
                f"{quoted(target.classes[target.positive])}, which were {percent(shares[target.positive])} of the "
                "validated rows. "
                f"Of the rows that it flags, {scored('precision')} are right."
            )
        return (
            f"Under its rule it almost never answers {quoted(target.classes[target.positive])}, which is "
            f"{percent(shares[target.positive])} of all rows: give costs, or choose a threshold below. "
            f"{where}, it ranks rows with a ROC AUC of {scored('roc_auc')}."
        )
    return (
        f"{where}, it gets {quoted(target.name)} right for {scored('accuracy')}. Always answering "
        f"{quoted(target.classes[shares.argmax()])} is right for about {percent(shares.max())}."
    )


def _saving(fitted: Fitted) -> str:
    expected = fitted.decision.expected
    if expected is None or fitted.decision.rule.costs is None:
        return ""
    cheapest = expected.constant_costs.argmin()
    return (
        f" Expect a cost of {number(expected.cost)} a row, against {number(expected.constant_costs[cheapest])} "
        f"for always answering {quoted(fitted.target.classes[cheapest])}."
    )


def _figures(fitted: Fitted) -> list[Figure]:
    results, metric = fitted.results, fitted.results.setup.metric
    name, figures = metric_name(metric), []
    # The leaderboard stays at the table's own base rates, so it cannot be compared with a score at others.
    is_moved = fitted.decision.shift is not None
    own_rates = "; at the table\N{RIGHT SINGLE QUOTATION MARK}s own prevalence" * is_moved
    if results.test is not None:
        ends = (results.test_intervals or {}).get(metric)
        detail = f"95% interval {' to '.join(score(end, metric) for end in ends)}" if ends else "no interval"
        detail += "; at the given prevalence" * is_moved
        figures.append(Figure(f"Test {name}", score(results.test.get(metric), metric), detail))
    corrected = score(results.ranking.cv_corrected, metric)
    figures.append(Figure(f"Cross-validated {name}", corrected, "with the luck of choosing removed" + own_rates))
    for entry in results.ranking.leaderboard:
        if entry.family == BASELINE:
            detail = f"ignoring the features; {direction(metric)}{own_rates}"
            return [*figures, Figure(f"Baseline {name}", score(entry.cv_mean, metric), detail)]
    return figures


def _worries(fitted: Fitted) -> list[tuple[str, str]]:
    def described(finding: Finding) -> str:
        return finding.message + " It was dropped." * (finding.kind == "leak" and finding.action == "dropped")

    worries = _shortfall(fitted)
    for kind, headline in _WORRYING.items():
        worries += [(headline, described(one)) for one in fitted.results.setup.findings if one.kind == kind][:2]
    diagnoses = fitted.insights.diagnoses if fitted.insights else ()
    worries += [(opening(one.headline).rstrip("."), one.evidence) for one in diagnoses if one.is_worry]
    if fitted.results.test is None:
        worries.insert(0, ("There is no test score", _why_untested(fitted)))
    if len(fitted.results.ranking.leaderboard) == 1:
        cure = "Allow more time." if "time_limit" in fitted.results.options else "Fit other families."
        worries.insert(0, ("This model ignores every column", f"It gives all rows the same answer. {cure}"))
    return worries


def _shortfall(fitted: Fitted) -> list[tuple[str, str]]:
    """A worry if the test score is behind the cross-validated one by more than the errors of both."""
    results, metric = fitted.results, fitted.results.setup.metric
    tested, ends = (results.test or {}).get(metric), (results.test_intervals or {}).get(metric)
    if tested is None or not ends or fitted.decision.shift is not None:
        return []
    expected, is_higher = results.ranking.cv_corrected, METRICS[metric].higher_is_better
    margin = math.hypot(tested - ends[is_higher], 2 * results.ranking.choice.cv_se)
    if (expected - tested if is_higher else tested - expected) <= margin:
        return []
    rows = "Later rows differ from earlier ones" if results.setup.split == "time" else "The test rows may differ"
    scores = f"Its {metric_name(metric)} is {score(tested, metric)} there, against {score(expected, metric)}"
    return [("It did worse on the test rows", f"{scores} in cross-validation. {rows}, so expect the test score.")]


def _why_untested(fitted: Fitted) -> str:
    if fitted.results.is_refit:
        return (
            "The model was refitted after the search. The leaderboard, its scores above and the audit are still "
            "those of the search; the rest is from cross-validating the refit. Test it with evaluate on new rows."
        )
    if fitted.results.setup.test_rows:
        return "It was measured at another prevalence, so these figures are from cross-validation alone."
    return "These figures are from cross-validation alone."
