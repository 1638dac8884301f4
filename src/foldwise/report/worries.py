"""All that argues against shipping a model, and all that its user should keep in mind."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from foldwise.families import BASELINE
from foldwise.fitted.leaderboard import NO_BETTER, NOT_SHOWN
from foldwise.fitted.record import Fitted
from foldwise.models.decision.conformal import USUAL_COVERAGE
from foldwise.objectives.metrics import ACCURACY, MAE, METRICS, PRECISION, RECALL, RMSE
from foldwise.report.figures import COST, PairedScores, cases, seeks_cases, tested_rows, validated_rows
from foldwise.report.wording import opening, percent, quoted, score

_MOST_OF_A_KIND = 2
_FEW_CAUGHT, _MOST_CAUGHT = 0.1, 0.5  # recall, under a rule that nobody chose
_WIDE = 2  # times the test RMSE, for the far end of its interval
_LOW_COVERAGE = 0.8  # of later rows, by intervals that are meant to hold `USUAL_COVERAGE`

_CHECK_TEST = "Check the test score before you ship"
_CHECK_RULE = "Check the decision rule before you ship"
# Findings by kind and action, gravest first: the title, and the headline if the finding stands in the way.
# Those with none describe the table, and the scores and their intervals already allow for them.
_FINDINGS = {
    ("leak", "kept"): ("A column gives the answer away", "Check the leak before you ship anything"),
    ("dominant", "kept"): ("One column does nearly all the work", "Check the dominant column before you ship"),
    ("spelling", "none"): ("One class may have two spellings", "Check the labels before you ship"),
    ("own_folds", "none"): ("The folds may flatter the scores", "Check the folds before you ship"),
    ("interrupted", "none"): ("The run is unfinished", "Finish the run before you ship"),
    ("leak", "dropped"): ("A column gives the answer away", ""),
    ("no_refit", "none"): ("The last training was left out", ""),
    ("task", "none"): ("Numbers were read as classes", ""),
    ("header", "none"): ("The columns have no names", ""),
    ("time", "none"): ("Later rows may differ", ""),
    ("group", "kept"): ("New entities may score worse", ""),
    ("small", "none"): ("There are few rows", ""),
    ("wide", "none"): ("There are many columns for the rows", ""),
    ("imbalance", "kept"): ("A class is rare", ""),
}
_DIAGNOSES = {
    "overfitting": "Check the overfitting before you ship",
    "underfitting": "Check that so small a gain is worth it before you ship",
    "overconfident": "Check the probabilities before you ship",
}


@dataclass(frozen=True)
class Worry:
    title: str
    evidence: str
    headline: str = ""  # what the verdict says in place of "Ship"; empty if this does not stand in the way

    @property
    def blocks(self) -> bool:
        return bool(self.headline)


def worries_of(fitted: Fitted, scores: PairedScores) -> list[Worry]:
    """Gravest first, so those that block come before the others."""
    worries = [
        *_about_baseline(fitted),
        *_about_findings(fitted),
        *_about_test_rows(fitted),
        *_about_answers(fitted, scores),
        *_about_diagnoses(fitted),
        *_about_missing_test(fitted),
        *_about_intervals(fitted),
    ]
    return sorted(worries, key=lambda worry: not worry.blocks)


def _about_baseline(fitted: Fitted) -> Iterator[Worry]:
    ranking = fitted.results.ranking
    if len(ranking.leaderboard) == 1:
        cure = "Allow more time." if "time_limit" in fitted.results.options else "Fit other families."
        evidence = f"It gives all rows the same answer. {cure}"
        yield Worry("This model ignores every column", evidence, "Only the baseline was ranked")
    elif ranking.against_baseline == NO_BETTER or ranking.choice.family == BASELINE:
        evidence = "One answer for all rows does as well. Look for columns that say more about the target."
        yield Worry("The columns add nothing", evidence, "Do not ship: it is no better than the baseline")
    elif ranking.against_baseline == NOT_SHOWN:
        evidence = "These rows cannot tell it from one answer for all rows. More rows would settle it."
        yield Worry("Any gain could be luck", evidence, "Do not ship yet: it is not shown to beat the baseline")


def _about_findings(fitted: Fitted) -> Iterator[Worry]:
    for (kind, action), (title, headline) in _FINDINGS.items():
        found = [one.message for one in fitted.results.setup.findings if (one.kind, one.action) == (kind, action)]
        said = [message + " It was dropped." * (action == "dropped") for message in found[:_MOST_OF_A_KIND]]
        if len(found) > len(said):
            said.append(f"The findings list {len(found) - len(said):,} more.")
        if said:
            yield Worry(title, " ".join(said), headline)


def _about_test_rows(fitted: Fitted) -> Iterator[Worry]:
    results, metric = fitted.results, fitted.objective.metric
    if results.test is None:
        return
    name, rows = metric.label, tested_rows(fitted)
    if (tested := results.test.get(metric.name)) is None:
        evidence = f"The {rows} leave its {name} undefined. Test it with evaluate on more rows."
        yield Worry("The test rows could not score it", evidence, _CHECK_TEST)
        return
    said = f"Its {name} is {score(tested, metric.name)} on the {rows}"
    if results.ranking.beats_baseline and (gain := results.test_gain(metric.name)) is not None:
        evidence = f"{said}, where the baseline has {score(tested - metric.sign * gain, metric.name)}."
        if gain <= 0:
            yield Worry("It did not beat the baseline on the test rows", evidence, _CHECK_TEST)
        elif _could_be_luck(fitted, metric.name):
            evidence += " On those rows alone the gap could be luck, so try it on more."
            yield Worry("The test rows do not confirm the gain", evidence, _CHECK_TEST)
    if not (ends := (results.test_intervals or {}).get(metric.name)):
        evidence = f"{said}, which are too few, or all of one group or moment, to say how others would score."
        yield Worry("The test score has no interval", evidence, _CHECK_TEST)
        return
    worst = ends[not metric.higher_is_better]
    if fitted.target.is_regression and _hangs_on_few_rows(fitted):
        evidence = f"{said}, but a few large errors could make it {score(worst, metric.name)} on others."
        yield Worry("The test score hangs on a few rows", evidence, _CHECK_TEST)
    # Behind by more than the errors of both. At another prevalence the two scores cannot be compared.
    expected = results.ranking.cv_corrected
    margin = math.hypot(tested - ends[metric.higher_is_better], 2 * results.ranking.choice.cv_se)
    if fitted.decision.shift is None and metric.sign * (expected - tested) > margin:
        why = "Later rows differ from earlier ones" if results.setup.split == "time" else "The test rows may differ"
        evidence = f"{said}, and {score(expected, metric.name)} on the {validated_rows(fitted)}. {why}"
        yield Worry("It did worse on the test rows", f"{evidence}, so expect the test score.", _CHECK_TEST)


def _hangs_on_few_rows(fitted: Fitted) -> bool:
    """By the RMSE, whatever the run's metric, so that the width has one scale."""
    results = fitted.results
    tested, ends = (results.test or {}).get(RMSE.name), (results.test_intervals or {}).get(RMSE.name)
    return tested is not None and ends is not None and ends[1] > _WIDE * tested


def _could_be_luck(fitted: Fitted, name: str) -> bool:
    """Whether the paired interval of the gain on the test rows reaches down to 0."""
    ends = (fitted.results.test_gain_intervals or {}).get(name)
    return ends is not None and ends[0] <= 0


def _about_answers(fitted: Fitted, scores: PairedScores) -> Iterator[Worry]:
    """A model can beat the baseline by its metric, and still give answers that are of no use."""
    if not fitted.results.ranking.beats_baseline:
        yield from filter(None, [_silent_rule(fitted, scores)])  # that it gains nothing has been said
        return
    if fitted.target.is_regression:
        if _is_behind(scores, MAE.name):
            evidence = f"On the {scores.rows} it is {scores.said(MAE.name)}, {scores.against(MAE.name)}."
            yield Worry("Its typical error is no smaller", evidence, "Check the typical error before you ship")
        return
    # The page shows the rule on the validated rows too, so it has to hold on both.
    for paired in (scores, *([PairedScores.validated(fitted)] if scores.is_tested else [])):
        if worry := _silent_rule(fitted, paired) or _useless_rule(fitted, paired):
            yield worry
            return
    rule, recall = fitted.decision.rule, scores.model.get(RECALL.name)
    if scores.is_tested and _could_be_luck(fitted, COST):
        evidence = f"On the {scores.rows} it costs {scores.said(COST)} a row, {scores.against(COST)}."
        yield Worry("The size of the saving is unsure", f"{evidence} On those rows alone the gap could be luck.")
    elif rule.required is not None:
        name = (RECALL if rule.aim == "min_recall" else PRECISION).name
        if (reached := scores.model.get(name)) is not None and reached < rule.required:
            evidence = f"Its {name} is {scores.said(name)}{scores.likely(name)} on the {scores.rows}"
            title, asked = "The rule misses its aim", f", and {percent(rule.required)} was asked for."
            yield Worry(title, evidence + asked, _CHECK_RULE)
    elif fitted.target.is_binary and rule.aim == "likeliest" and recall is not None and recall < _MOST_CAUGHT:
        yield Worry("It misses most cases", _few_caught(fitted, scores))


def _silent_rule(fitted: Fitted, scores: PairedScores) -> Worry | None:
    target, recall = fitted.target, scores.model.get(RECALL.name)
    if not target.is_binary or recall is None or recall > _FEW_CAUGHT * (fitted.decision.rule.aim == "likeliest"):
        return None
    title = f"It almost never answers {quoted(target.classes[target.positive])} when it should"
    return Worry(title, _few_caught(fitted, scores), _CHECK_RULE)


def _useless_rule(fitted: Fitted, scores: PairedScores) -> Worry | None:
    if _is_behind(scores, COST):
        evidence = f"On the {scores.rows} it costs {scores.said(COST)} a row, {scores.against(COST)}."
        return Worry("The rule saves nothing", evidence, _CHECK_RULE)
    if COST not in scores.model and not seeks_cases(fitted) and _is_behind(scores, ACCURACY.name):
        right = f"{scores.said(ACCURACY.name)}, {scores.against(ACCURACY.name)}"
        return Worry("It is right no more often", f"On the {scores.rows} it is right for {right}.", _CHECK_RULE)
    return None


def _few_caught(fitted: Fitted, scores: PairedScores) -> str:
    caught = f"On the {scores.rows} it catches {scores.said(RECALL.name)} of {cases(fitted)}."
    if fitted.decision.rule.costs is not None:
        return f"{caught} At these costs a flag is seldom worth it, so check them."
    return f"{caught} To catch more, give what a miss and a false alarm cost, or the recall that you need."


def _is_behind(scores: PairedScores, name: str) -> bool:
    """Or level, short of rounding."""
    own, other = scores.model.get(name), scores.baseline.get(name)
    if own is None or other is None:
        return False
    return (METRICS[name].sign if name in METRICS else -1) * (own - other) <= 1e-9 * abs(other)


def _about_diagnoses(fitted: Fitted) -> Iterator[Worry]:
    for one in fitted.insights.diagnoses if fitted.insights else ():
        if one.is_worry:
            headline = _DIAGNOSES.get(one.kind, "Check the diagnosis before you ship")
            yield Worry(opening(one.headline).rstrip("."), one.evidence, headline)


def _about_missing_test(fitted: Fitted) -> Iterator[Worry]:
    results = fitted.results
    if results.test is not None:
        return
    if results.is_refit:
        why = "The model was refitted after the search. The leaderboard and the audit are still those of the search."
    elif results.setup.test_rows:
        why = "It was measured at another prevalence, so these figures are from cross-validation alone."
    else:
        why = "These figures are from cross-validation alone."
    evidence = f"{why} Test it with evaluate on new rows."
    yield Worry("There is no test score", evidence, "Test it on new rows before you ship")


def _about_intervals(fitted: Fitted) -> Iterator[Worry]:
    conformal = fitted.decision.conformal
    if conformal and conformal.later_coverage is not None and conformal.later_coverage < _LOW_COVERAGE:
        covered = f"{USUAL_COVERAGE:.0%} bounds covered {percent(conformal.later_coverage)} of the later rows"
        yield Worry("Its bounds on single predictions are too narrow", f"In validation, {covered}.")
