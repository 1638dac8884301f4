"""Fits that exist only to be looked at."""

from foldwise.families import FAMILIES
from foldwise.families.base import Sample, Settings
from foldwise.features.encoders import MAX_INDICATORS
from foldwise.features.sources import Sources
from foldwise.fitted.record import Fitted
from foldwise.models.blend import Blend, Member
from foldwise.selection.standings import LeaderboardRow
from foldwise.table.dataset import Dataset


def best_of(fitted: Fitted, family: str) -> LeaderboardRow | None:
    """None if the family did not run, and so has not compiled its kernels."""
    return next((standing for standing in fitted.results.ranking.leaderboard if standing.family == family), None)


def fit_alone(
    fitted: Fitted, family: str, settings: Settings, rows: Dataset, seed: int, readable: bool = False
) -> Blend:
    """A `readable` fit ignores target statistics, which mean nothing to a user."""
    encoder, matrix = FAMILIES[family].encoder_for(settings).learn(rows, seed)
    if readable:
        sources = Sources.of(encoder, rows.inputs)
        for source, start in zip(sources.runs, sources.starts, strict=False):
            if source.kind == "statistic":
                matrix[:, start : start + source.width] = 0
    sample = Sample.of(rows, encoder, matrix, len(fitted.target.classes))
    predictor = FAMILIES[family].fit(sample, [settings], seed, 1)[0].predictor
    return Blend((encoder,), (Member(family, family, 1.0, 0, predictor),))


def dense_width(fitted: Fitted) -> int:
    """About how many columns the table has once categories are one-hot, without its texts."""
    encoder = fitted.blend.encoders[0]
    indicators = sum(min(len(levels.values), MAX_INDICATORS) for levels in encoder.levels) + sum(
        encoder.calendar.periods
    )
    return len(fitted.schema.columns) - len(encoder.levels) + indicators
