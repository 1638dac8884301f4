"""What cannot be exported exactly, and the best model that can."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from foldwise.errors import InputError
from foldwise.families import FAMILIES
from foldwise.families.base import Settings
from foldwise.fitted.record import Fitted

# Whether another of these would fit is not known until it is fitted.
_LARGE_FAMILIES = ("forest", "boosting", "network")


@dataclass
class Obstacle(Exception):
    """Raised while translating. Without a cure, the refusal names another entry of the leaderboard."""

    cause: str
    cure: str | None = None
    is_size: bool = False


def _inexact(family: str, settings: Settings) -> str | None:
    """Which neighbours these find depends on details of the engine's search and rounding."""
    if family == "knn" and settings.get("metric") == "cosine":
        return "k-NN by cosine distance"
    return "approximate k-NN" if family == "knn" and float(settings.get("recall") or 1) < 1 else None


def require_no_text(fitted: Fitted) -> None:
    """Comes before the families, since no other entry of the leaderboard would cure it."""
    names = [column.name for column in fitted.schema.columns if column.kind == "text"]
    if names and any(member.family != "baseline" for member in fitted.blend.members):
        cure = f"Fit again with drop={names} (--drop), or use foldwise serve"
        if len(names) == len(fitted.schema.columns):
            cure = "The model has no other feature, so use foldwise serve"
        raise Obstacle(f"column {names[0]!r} is free text", cure)


def require_families(fitted: Fitted, families: Collection[str]) -> None:
    settings = {entry.name: entry.settings for entry in fitted.results.ranking.leaderboard}
    obstacles = {
        member.name: _inexact(member.family, settings.get(member.name, {}))
        or (None if member.family in families else member.family)
        for member in fitted.blend.members
    }
    if named := [f"{name} ({kind})" if kind not in name else name for name, kind in obstacles.items() if kind]:
        raise Obstacle(f"it has no exact form of {', '.join(named)}")


def refusal(fitted: Fitted, form: str, families: Collection[str], obstacle: Obstacle, file: Path | None) -> InputError:
    ranking = fitted.results.ranking
    start = f"Cannot export {ranking.chosen} to {form}: {obstacle.cause}."
    if obstacle.cure:
        return InputError(f"{start} {obstacle.cure}.")
    usable = [family for family in families if fitted.target.task in FAMILIES[family].tasks]
    usable = [family for family in usable if not (obstacle.is_size and family in _LARGE_FAMILIES)]
    fitting = {
        one.name for one in ranking.leaderboard if one.family in usable and not _inexact(one.family, one.settings)
    }
    entries = [one for one in ranking.leaderboard if one.name != ranking.chosen and one.family != "baseline"]
    models = [*(family for family in usable if family != "baseline"), "ensemble"]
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
