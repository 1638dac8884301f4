"""The Python calls that give this model again."""

from typing import Any

from foldwise.fitted.record import Fitted
from foldwise.selection.standings import NAMED

# The command line passes every flag, also those that were left out.
_UNSET = ("None", "{}", "[]", "()")
_OFF_BY_DEFAULT = ("pad_rows", "rename_repeats")


def recipe_view(fitted: Fitted) -> dict[str, Any]:
    results, later = fitted.results, []
    if results.is_refit:
        ranking = results.ranking
        later.append(f".refit(rows{f', candidate={ranking.chosen!r}' if ranking.prefer == NAMED else ''})")
    if (prevalence := _prevalence(fitted)) != results.options.get("prevalence", "None") and results.test is None:
        later.append(f".with_prevalence({prevalence})")
    options = {
        name: text
        for name, text in results.options.items()
        if text not in _UNSET and not (name in _OFF_BY_DEFAULT and text == "False")
    }
    return {"target": repr(fitted.target.name), "options": options, "later": later}


def _prevalence(fitted: Fitted) -> str:
    prevalence, positive = fitted.decision.prevalence, fitted.target.positive
    if prevalence is None or prevalence.real is None:
        return "None"
    shares = [float(f"{share:.12g}") for share in prevalence.real]
    return repr(shares if positive is None else shares[positive])
