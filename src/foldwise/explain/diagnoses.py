"""What is wrong with a model, on what evidence, and what to try first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from foldwise.engines.trees.cart.forest import AveragedTrees
from foldwise.explain.curve import Learning
from foldwise.explain.losses import drawn, estimate
from foldwise.explain.refits import best_of
from foldwise.explain.study import Study
from foldwise.explain.words import roughly
from foldwise.fitted.insights import Diagnosis, Segment
from foldwise.fitted.record import Fitted
from foldwise.models.blend import Member
from foldwise.models.svm.expansion import KernelExpansion
from foldwise.objectives.metrics import METRICS

# Of the gain over the baseline on training rows, the share that new rows do not get.
OVERFIT_SHARE, TIGHT_SHARE = 0.6, 0.25
# Of the way from the baseline to a perfect score. With no flexible family on the leaderboard, more is doubted.
WEAK_SKILL, DOUBTED_SKILL = 0.15, 0.6
WORTHWHILE_GAIN = 0.02
SUPPORT_SHARE = 0.9
OVERCONFIDENCE = 0.03
NOTABLE_WEIGHT = 0.25
_FLEXIBLE = ("forest", "boosting", "svm", "network")
_TREES_IN_GROUP, _FOREST_ROWS = 8, 500
_RESTRAINTS = {
    "linear": "Raise the linear model's penalty.",
    "tree": "Prune harder, or raise min_leaf_rows.",
    "knn": "Raise n_neighbors.",
    "svm": "Lower C, and then gamma.",
    "adaboost": "Lower max_depth or rounds.",
    "forest": "Raise min_leaf_rows. More trees will not close the gap.",
    "boosting": "Lower max_leaves or rounds, and raise min_leaf_rows and l2.",
}
_MORE_COLUMNS = "Add columns that bear on the target."


def about_gap(fitted: Fitted) -> Iterator[Diagnosis]:
    """Overfitting or underfitting, from the chosen model's scores on its training rows and in validation."""
    ranking, metric = fitted.results.ranking, fitted.results.setup.metric
    choice, baseline = ranking.choice, best_of(fitted, "baseline")
    if baseline is None or choice.train_score is None or len(ranking.leaderboard) < 2:
        return
    perfect, sign = (1.0, 1) if METRICS[metric].higher_is_better else (0.0, -1)
    room, gain = sign * (perfect - baseline.cv_mean), sign * (choice.train_score - baseline.cv_mean)
    gap = sign * (choice.train_score - choice.cv_mean)
    evidence = (
        f"{choice.name} has a {metric} of {roughly(choice.train_score)} on its training rows and "
        f"{roughly(choice.cv_mean)} in validation, where the baseline has {roughly(baseline.cv_mean)}."
    )
    is_flexible = any(one.family in _FLEXIBLE for one in ranking.leaderboard)
    is_clear = gap > 2 * choice.cv_se
    if is_clear and gap > OVERFIT_SHARE * gain and gain > WEAK_SKILL * room:
        headline = "The model overfits: most of what it learned holds only for its training rows."
        remedies = (*_restraints(fitted, gap), "Add rows.", "Drop columns of no importance.")
        yield Diagnosis("overfitting", True, headline, f"{evidence} Expect the validation score.", remedies)
    elif gain < (WEAK_SKILL if is_flexible else DOUBTED_SKILL) * room and not (is_clear and gap > TIGHT_SHARE * room):
        headline = "The model underfits: it leaves much unexplained even on its training rows."
        wider = ("Try flexible families: models=['boosting', 'forest'].", "Weaken the penalty or the pruning.")
        if is_flexible:
            evidence += " Flexible models did no better, so the columns may hold no more."
        remedies = (_MORE_COLUMNS, "Check the labels for mistakes.") if is_flexible else (*wider, _MORE_COLUMNS)
        yield Diagnosis("underfitting", gain < WEAK_SKILL * room, headline, evidence, remedies)


def _restraints(fitted: Fitted, gap: float) -> Iterator[str]:
    for one in fitted.results.ranking.leaderboard:
        is_tight = one.train_score is not None and abs(one.train_score - one.cv_mean) < gap / 2
        if one.tied and is_tight and one.family != "baseline":
            yield f"Ship {one.name}, which ties with it and has less than half the gap."
            break
    family = max(fitted.blend.members, key=lambda member: member.weight).family
    yield _RESTRAINTS.get(family, "Make the model smaller, or penalise it more.")


def about_learning(learning: Learning) -> Iterator[Diagnosis]:
    curve, least, most = learning.curve, learning.least_gain, learning.most_gain
    steps = ", ".join(
        f"{roughly(score)} with {rows:,}" for rows, score in zip(curve.rows, curve.validation, strict=True)
    )
    evidence = f"The validation {curve.metric} of {curve.model} is {steps} training rows."
    # A jagged curve can have a level trend, so the last step must be level too.
    doublings = np.log2(curve.rows[-1] / curve.rows[-2])
    is_level = abs(curve.validation[-2] - curve.validation[-1]) <= WORTHWHILE_GAIN * doublings * curve.validation[-1]
    if least.mean > max(WORTHWHILE_GAIN / 2, 2 * least.error) and most.mean > WORTHWHILE_GAIN:
        evidence += f" At that pace, doubling the table would take off {least.mean:.0%} to {most.mean:.0%}."
        remedies = ("Collect or label more rows.", "Once the test score is known, train on all rows: refit='all'.")
        yield Diagnosis("more_rows", False, "More rows would help.", evidence, remedies)
    elif is_level and most.mean + most.error < WORTHWHILE_GAIN:
        evidence += f" At that pace, doubling the table would take off under {WORTHWHILE_GAIN:.0%}."
        remedies = (_MORE_COLUMNS, "Search more widely: effort='thorough'.")
        yield Diagnosis("enough_rows", False, "More rows of the same kind would help little.", evidence, remedies)


def about_forest(study: Study) -> Iterator[Diagnosis]:
    """The squared error of n trees is that of endless trees plus a single tree's variance over n."""
    split, blend = study.folds[-1]
    for member in _notable(blend.members, "forest"):
        forest = member.predictor
        assert isinstance(forest, AveragedTrees)
        count = len(forest.trees.outputs)
        if not (group := min(_TREES_IN_GROUP, count // 2)):
            return
        held, weight = drawn(study.rows, split.held_out, _FOREST_ROWS, np.random.default_rng(study.seed))
        features, y = blend.encoders[member.encoder].encode(study.rows.inputs.take(held)), study.rows.y[held]
        first, second = (forest.trees.select(np.arange(group) + shift).predict(features) for shift in (0, group))
        wanted = y[:, None] == np.arange(first.shape[1]) if forest.for_classes else y[:, None]
        errors = forest.predict(features).reshape(first.shape) - wanted
        if unit := np.abs(errors).max():
            noise, error = (weight @ np.square(one / unit).sum(axis=1) for one in (first - second, errors))
            if (share := noise / (2 * group * count) / error) < WORTHWHILE_GAIN:
                evidence = (
                    f"The luck of its {count} trees is {share:.1%} of the squared error of {member.name} on held-out "
                    "rows. The trees share the rest, so no number of them averages it away."
                )
                remedies = ("Tune min_leaf_rows and column_share.", "Try boosting, which attacks bias.", _MORE_COLUMNS)
                yield Diagnosis("enough_trees", False, "More trees cannot help the forest.", evidence, remedies)


def about_support(fitted: Fitted, study: Study) -> Iterator[Diagnosis]:
    rows, blend = len(study.folds[-1][0].training), study.folds[-1][1]
    for member in _notable(blend.members, "svm"):
        settings = next(one.settings for one in fitted.results.ranking.leaderboard if one.name == member.name)
        expansion: KernelExpansion = member.predictor.expansion  # type: ignore[attr-defined]
        used, vectors = min(rows, int(settings.get("max_rows") or rows)), len(expansion.vectors)
        if settings.get("solver") == "exact" and vectors >= SUPPORT_SHARE * used:
            evidence = (
                f"{member.name} keeps {vectors:,} of a fold's {used:,} training rows. Either it memorises them, or its "
                "margin is too wide to part them; both make it slow to predict."
            )
            first = (
                "Raise epsilon." if fitted.target.task == "regression" else "Raise C, if the training score is poor."
            )
            remedies = ("Lower gamma, so that each row reaches further.", first, "Drop columns of no importance.")
            yield Diagnosis("support_vectors", True, "Nearly every row is a support vector.", evidence, remedies)


def _notable(members: Sequence[Member], family: str) -> list[Member]:
    """The family's heaviest member, if the family matters to the blend."""
    own = sorted((member for member in members if member.family == family), key=lambda member: -member.weight)
    return own[:1] if sum(member.weight for member in own) >= NOTABLE_WEIGHT else []


def about_confidence(fitted: Fitted) -> Iterator[Diagnosis]:
    record, decision = fitted.results.out_of_fold, fitted.decision
    if fitted.target.task == "regression":
        return

    def judge(prediction: np.ndarray) -> tuple[bool, str]:
        claimed, is_right = prediction.max(axis=1), prediction.argmax(axis=1) == record.y
        excess, claim = estimate(claimed - is_right, record.weight), estimate(claimed, record.weight).mean
        text = f"claims {claim:.0%} on average and is right {claim - excess.mean:.0%} of the time"
        return excess.mean > max(OVERCONFIDENCE, 2.5 * excess.error), text

    was_over, before = judge(record.prediction)
    if not was_over:
        return
    is_over, after = judge(replace(decision, prevalence=None).adjust(record.prediction))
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
