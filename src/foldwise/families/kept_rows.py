"""Which members of a model put training rows in its file, as k-NN does."""

from foldwise.families import BASELINE, FAMILIES, family_of
from foldwise.fitted.leaderboard import ENSEMBLE
from foldwise.fitted.record import Fitted
from foldwise.models.finding import listed
from foldwise.objectives.tasks import ALL_TASKS


def rows_kept_by(fitted: Fitted) -> list[str]:
    """The members' names."""
    return list(dict.fromkeys(one.name for one in fitted.blend.members if family_of(one.family).keeps_rows))


def describe_kept_rows(members: list[str], as_flag: bool = False) -> str:
    """A line for whoever is about to share the file."""
    safe = [name for name, family in FAMILIES.items() if not family.keeps_rows and set(family.tasks) == set(ALL_TASKS)]
    models = [*(name for name in safe if name != BASELINE), ENSEMBLE]
    cure = (
        f"without --store-rows and with --models {','.join(models)}"
        if as_flag
        else f"without store_rows and with models={models}"
    )
    return f"The model file holds training rows that can be decoded, in {listed(members)}. For none, fit {cure}."
