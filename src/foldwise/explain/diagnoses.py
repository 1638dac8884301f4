"""What is wrong with a model, on what evidence, and what to try first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from foldwise.explain.learning_curve import LearningTrend
from foldwise.explain.losses import estimate, stratified_sample
from foldwise.explain.study import Study, best_of
from foldwise.explain.words import roughly
from foldwise.families import BASELINE, FAMILIES, family_of
from foldwise.families.base import MORE_COLUMNS, WORTHWHILE_GAIN, FoldModel, Sample
from foldwise.fitted.insights import Diagnosis, Segment
from foldwise.fitted.record import Fitted
from foldwise.models.encoders import Encoder

# Of the gain over the baseline on training rows, the share that new rows do not get.
OVERFIT_SHARE, TIGHT_SHARE = 0.6, 0.25
# Of the way from the baseline to a perfect score. With no flexible family on the leaderboard, more is doubted.
WEAK_SKILL, DOUBTED_SKILL = 0.15, 0.6
OVERCONFIDENCE = 0.03
NOTABLE_WEIGHT = 0.25


def about_gap(fitted: Fitted) -> Iterator[Diagnosis]:
    """Overfitting or underfitting, from the chosen model's scores on its training rows and in validation."""
    ranking, metric = fitted.results.ranking, fitted.objective.metric
    choice, baseline = ranking.choice, best_of(fitted, BASELINE)
    if baseline is None or choice.train_score is None or len(ranking.leaderboard) < 2 or np.isinf(metric.perfect):
        return
    perfect, sign = metric.perfect, metric.sign
    room, gain = sign * (perfect - baseline.cv_mean), sign * (choice.train_score - baseline.cv_mean)
    gap = sign * (choice.train_score - choice.cv_mean)
    evidence = (
        f"{choice.name} has a {metric.name} of {roughly(choice.train_score)} on its training rows and "
        f"{roughly(choice.cv_mean)} in validation, where the baseline has {roughly(baseline.cv_mean)}."
    )
    is_flexible = any(family_of(one.family).is_flexible for one in ranking.leaderboard)
    is_clear = gap > 2 * choice.cv_se
    if is_clear and gap > OVERFIT_SHARE * gain and gain > WEAK_SKILL * room:
        headline = "The model overfits: most of what it learned holds only for its training rows."
        remedies = (*_overfitting_remedies(fitted, gap), "Add rows.", "Drop columns of no importance.")
        yield Diagnosis("overfitting", True, headline, f"{evidence} Expect the validation score.", remedies)
    elif gain < (WEAK_SKILL if is_flexible else DOUBTED_SKILL) * room and not (is_clear and gap > TIGHT_SHARE * room):
        headline = "The model underfits: it leaves much unexplained even on its training rows."
        wider = ("Try flexible families: models=['boosting', 'forest'].", "Weaken the penalty or the pruning.")
        if is_flexible:
            evidence += " Flexible models did no better, so the columns may hold no more."
        remedies = (MORE_COLUMNS, "Check the labels for mistakes.") if is_flexible else (*wider, MORE_COLUMNS)
        yield Diagnosis("underfitting", gain < WEAK_SKILL * room, headline, evidence, remedies)


def _overfitting_remedies(fitted: Fitted, gap: float) -> Iterator[str]:
    for one in fitted.results.ranking.leaderboard:
        is_tight = one.train_score is not None and abs(one.train_score - one.cv_mean) < gap / 2
        if one.tied and is_tight and one.family != BASELINE:
            yield f"Ship {one.name}, which ties with it and has less than half the gap."
            break
    family = max(fitted.blend.members, key=lambda member: member.weight).family
    yield family_of(family).overfitting_remedy


def about_learning(learning: LearningTrend) -> Iterator[Diagnosis]:
    curve, least, most = learning.curve, learning.least_gain, learning.most_gain
    steps = ", ".join(
        f"{roughly(score)} with {rows:,}" for rows, score in zip(curve.rows, curve.validation, strict=True)
    )
    evidence = f"The validation {curve.metric} of {curve.model} is {steps} training rows."
    # A jagged curve can have a level trend, so the last step must be level too.
    doublings = np.log2(curve.rows[-1] / curve.rows[-2])
    is_level = abs(curve.validation[-2] - curve.validation[-1]) <= WORTHWHILE_GAIN * doublings * curve.validation[-1]
    if least.mean > max(WORTHWHILE_GAIN / 2, 2 * least.error) and most.mean > WORTHWHILE_GAIN:
        evidence += (
            f" At that pace, doubling the table would take off {least.mean:.0%} to {most.mean:.0%}. {curve.source}"
        )
        remedies = ("Collect or label more rows.", "Once the test score is known, train on all rows: refit='all'.")
        yield Diagnosis("more_rows", False, "More rows would help.", evidence, remedies)
    elif is_level and most.mean + most.error < WORTHWHILE_GAIN:
        evidence += f" At that pace, doubling the table would take off under {WORTHWHILE_GAIN:.0%}. {curve.source}"
        remedies = (MORE_COLUMNS, "Search more widely: effort='thorough'.")
        yield Diagnosis("enough_rows", False, "More rows of the same kind would help little.", evidence, remedies)


def about_families(fitted: Fitted, study: Study) -> Iterator[Diagnosis]:
    """What each family that matters to the blend says of its heaviest member."""
    split, blend = study.folds[-1]
    settings = {one.name: one.settings for one in fitted.results.ranking.leaderboard}
    classes = fitted.target.n_classes

    def held_out(encoder: Encoder, count: int) -> Sample:
        indices, weight = stratified_sample(study.rows, split.held_out, count, np.random.default_rng(study.seed))
        rows = replace(study.rows.take(indices), weight=weight)
        return Sample.of(rows, encoder, encoder.transform(rows.inputs), classes)

    for name, family in FAMILIES.items():
        members = [member for member in blend.members if member.family == name]
        if sum(member.weight for member in members) < NOTABLE_WEIGHT:
            continue
        member = max(members, key=lambda member: member.weight)
        draw = partial(held_out, blend.encoders[member.encoder])
        model = FoldModel(member.name, settings[member.name], member.predictor, len(split.training), classes, draw)
        if diagnosis := family.diagnose(model):
            yield diagnosis


def about_confidence(fitted: Fitted) -> Iterator[Diagnosis]:
    if fitted.target.is_regression:
        return
    record, decision = fitted.out_of_fold, fitted.decision

    def overconfidence(prediction: np.ndarray) -> tuple[bool, str]:
        confidence, is_right = prediction.max(axis=1), prediction.argmax(axis=1) == record.y
        excess, claim = estimate(confidence - is_right, record.weight), estimate(confidence, record.weight).mean
        text = f"claims {claim:.0%} on average and is right {claim - excess.mean:.0%} of the time"
        return excess.mean > max(OVERCONFIDENCE, 2.5 * excess.error), text

    was_over, before = overconfidence(record.prediction)
    if not was_over:
        return
    is_over, after = overconfidence(replace(decision, prevalence=None).adjust(record.prediction))
    evidence = f"Out of fold, the likeliest class {before}." + f" Once calibrated, it {after}." * (after != before)
    if is_over:
        remedies = ("Calibrate: calibration='auto'.", "Rank by metric='log_loss', which punishes overconfidence.")
        yield Diagnosis("overconfident", True, "The probabilities are overconfident.", evidence, remedies)
    else:
        headline = "The raw probabilities are overconfident, and calibration corrects them."
        yield Diagnosis("overconfident", False, headline, evidence, ("Keep the calibration on.",))


def about_segments(segments: Sequence[Segment]) -> Iterator[Diagnosis]:
    for worst in segments[:1]:
        evidence = (
            f"On {worst.rows:,} such rows the out-of-fold {worst.metric} is {roughly(worst.score)}, against "
            f"{roughly(worst.others)} on the others."
        )
        remedies = (
            "Check those rows for wrong labels or units.",
            "Add columns that tell those rows apart, or more rows like them.",
            "Trust the model less there.",
        )
        yield Diagnosis("weak_segment", False, f"The model is worst where {worst.condition}.", evidence, remedies)
