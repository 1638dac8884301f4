"""The Python calls that give this model again."""

from typing import Any

from foldwise.fitted.record import Fitted
from foldwise.fitted.results import Results
from foldwise.selection.standings import NAMED

# The command line passes every flag, also those that were left out.
_UNSET = ("None", "{}", "[]", "()")
_OFF_BY_DEFAULT = ("pad_rows", "rename_repeats")


def recipe_view(fitted: Fitted) -> dict[str, Any]:
    results, later = fitted.results, []
    if is_refit(results):
        ranking = results.ranking
        later.append(f".refit(rows{f', candidate={ranking.chosen!r}' if ranking.prefer == NAMED else ''})")
    if (prevalence := _prevalence(fitted)) != results.options.get("prevalence", "None") and results.test is None:
        later.append(f".with_prevalence({prevalence})")
    options = {
        name: text
        for name, text in results.options.items()
        if text not in _UNSET and not (name in _OFF_BY_DEFAULT and text == "False")
    }
    return {"target": repr(fitted.target.name), "options": options, "later": later, "is_refit": is_refit(results)}


def is_refit(results: Results) -> bool:
    """Whether `Model.refit` made it. After a fit with no test rows, that shows only if a candidate was named."""
    was_tested = results.options.get("test_size") not in ("0", "0.0") or results.options.get("test", "None") != "None"
    return results.ranking.prefer == NAMED or (was_tested and not results.setup.test_rows)


def _prevalence(fitted: Fitted) -> str:
    prevalence, positive = fitted.decision.prevalence, fitted.target.positive
    if prevalence is None or prevalence.real is None:
        return "None"
    shares = [float(f"{share:.12g}") for share in prevalence.real]
    return repr(shares if positive is None else shares[positive])
