"""What cannot be exported exactly, and the best model that can."""

import shlex
from pathlib import Path

from foldwise.errors import InputError
from foldwise.families import BASELINE, FAMILIES, family_of
from foldwise.families.base import ExportFormat
from foldwise.fitted.leaderboard import ENSEMBLE
from foldwise.fitted.record import Fitted
from foldwise.models.graph import Obstacle


def exportable_families(form: ExportFormat) -> list[str]:
    """Those that every format takes come first."""
    names = [name for name, family in FAMILIES.items() if form in family.export_formats]
    return sorted(names, key=lambda name: -len(FAMILIES[name].export_formats))


def require_no_text(fitted: Fitted) -> None:
    """Comes before the families, since no other entry of the leaderboard would cure it."""
    names = [column.name for column in fitted.schema.columns if column.kind == "text"]
    if names and any(member.family != BASELINE for member in fitted.blend.members):
        cure = f"Fit again with drop={names} (--drop), or use foldwise serve"
        if len(names) == len(fitted.schema.columns):
            cure = "The model has no other feature, so use foldwise serve"
        raise Obstacle(f"column {names[0]!r} is free text", cure)


def require_families(fitted: Fitted, form: ExportFormat) -> None:
    settings = {entry.name: entry.settings for entry in fitted.results.ranking.leaderboard}
    obstacles = {
        member.name: family_of(member.family).inexact_export(settings.get(member.name, {}))
        or (None if form in family_of(member.family).export_formats else member.family)
        for member in fitted.blend.members
    }
    if named := [f"{name} ({kind})" if kind not in name else name for name, kind in obstacles.items() if kind]:
        raise Obstacle(f"it has no exact form of {', '.join(named)}")


def refusal(fitted: Fitted, form: ExportFormat, obstacle: Obstacle, file: Path | None) -> InputError:
    ranking = fitted.results.ranking
    start = f"Cannot export {ranking.chosen} to {form}: {obstacle.cause}."
    if obstacle.cure:
        return InputError(f"{start} {obstacle.cure}.")
    usable = [family for family in exportable_families(form) if fitted.target.task in FAMILIES[family].tasks]
    # Whether another large model would fit is not known until it is fitted.
    usable = [family for family in usable if not (obstacle.is_size and FAMILIES[family].may_be_large)]
    fitting = {
        one.name
        for one in ranking.leaderboard
        if one.family in usable and not FAMILIES[one.family].inexact_export(one.settings)
    }
    entries = [one for one in ranking.leaderboard if one.name != ranking.chosen and one.family != BASELINE]
    models = [*(family for family in usable if family != BASELINE), ENSEMBLE]
    again = f"fit again with --models {','.join(models)}" if file else f"fit again with models={models}"
    if obstacle.is_size and form != "ONNX":
        again = f"export to ONNX, or {again}"
    best = next((one for one in entries if fitting.issuperset(ranking.shares(one.name))), None)
    if best is None:
        return InputError(f"{start}\nNo other model on the leaderboard can be exported: {again}.")
    ours, theirs = (
        f"{one.cv_mean:,.0f}" if one.cv_mean >= 1e3 else f"{one.cv_mean:.4g}" for one in (best, ranking.choice)
    )
    scores = f"{fitted.results.setup.metric} {ours} against {theirs}{', and tied for best' * best.tied}"
    return InputError(
        f"{start}\nThe best {'small ' * obstacle.is_size}entry that can be exported is {best.name} ({scores}): "
        f"{_refitting(best.name, file)}, or {again}."
    )


def _refitting(name: str, file: Path | None) -> str:
    if file is None:
        return f"use model.refit(data, candidate={name!r})"
    words = "foldwise", "refit", file, "DATA", "--candidate", name, "--out", file.with_stem(f"{file.stem}-{name}")
    return f"run `{shlex.join(map(str, words))}`"
