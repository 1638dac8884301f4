"""Whether to ship, how good the model is, and what to worry about: once, for the terminal, notebook and report."""

from dataclasses import dataclass

from foldwise.families import BASELINE, family_of
from foldwise.fitted.leaderboard import BETTER, ENSEMBLE, NO_BETTER, NOT_SHOWN, Ranking
from foldwise.fitted.record import Fitted
from foldwise.report.figures import Figure, PairedScores, in_plain_words, leading_figures, metric_figures
from foldwise.report.wording import short
from foldwise.report.worries import Worry, worries_of
from foldwise.store.records import Json

_STANDINGS = {BETTER: "is better than", NOT_SHOWN: "is not shown to be better than", NO_BETTER: "is no better than"}


@dataclass(frozen=True)
class Verdict:
    headline: str
    performance: str  # a few plain sentences
    figures: list[Figure]  # what the reader decides on
    metric_figures: list[Figure]
    worries: list[Worry]  # gravest first

    @property
    def ships(self) -> bool:
        return not any(worry.blocks for worry in self.worries)

    def summary(self) -> dict[str, Json]:
        return {
            "headline": self.headline,
            "ships": self.ships,
            "performance": self.performance,
            "worries": [{"title": one.title, "evidence": one.evidence, "blocks": one.blocks} for one in self.worries],
        }


def verdict_of(fitted: Fitted) -> Verdict:
    """The headline is that of the gravest worry that blocks, and says "Ship" only if there is none."""
    ranking, scores = fitted.results.ranking, PairedScores.of(fitted)
    worries = worries_of(fitted, scores)
    headline = next((worry.headline for worry in worries if worry.blocks), f"Ship {_title(ranking)}")
    performance = f"{_standing(ranking)} {in_plain_words(fitted, scores)}"
    return Verdict(headline, performance, leading_figures(fitted, scores), metric_figures(fitted), worries)


def _title(ranking: Ranking) -> str:
    family = ranking.choice.family
    return "the ensemble" if family == ENSEMBLE else family_of(family).title or short(ranking.chosen)


def _standing(ranking: Ranking) -> str:
    standing = "is" if ranking.choice.family == BASELINE else _STANDINGS[ranking.against_baseline]
    return f"The model {standing} the baseline, which gives every row the same answer."
