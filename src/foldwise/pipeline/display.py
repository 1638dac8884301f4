"""How a `Model` shows itself: one line in a console, a table in a notebook."""

from collections.abc import Iterable
from html import escape

from foldwise.fitted.record import Fitted

SHOWN_CANDIDATES = 10


def as_line(fitted: Fitted) -> str:
    target, ranking = fitted.target, fitted.results.ranking
    rivals = sum(standing.tied and standing.name != ranking.chosen for standing in ranking.leaderboard)
    tie = f", tied with {rivals} other{'s' * (rivals > 1)}," if rivals and ranking.choice.tied else ""
    return f"<foldwise.Model: {ranking.chosen}{tie} for {target.name!r} ({target.task}), {_scores(fitted)}>"


def as_html(fitted: Fitted) -> str:
    target, ranking = fitted.target, fitted.results.ranking
    rows = [_row("th", ["model", fitted.results.setup.metric, "standard error", ""])]
    for place, standing in enumerate(ranking.leaderboard):
        is_chosen = standing.name == ranking.chosen
        if place < SHOWN_CANDIDATES or is_chosen:
            mark = "chosen" if is_chosen else "tied" if standing.tied else ""
            rows.append(_row("td", [standing.name, f"{standing.cv_mean:.4g}", f"{standing.cv_se:.2g}", mark]))
    heading = escape(f"for {target.name!r} ({target.task}): {_scores(fitted)}")
    findings = "".join(f"<li>{escape(finding.message)}</li>" for finding in fitted.results.setup.findings)
    # Without these classes, notebooks would typeset what stands between two dollar signs in a column's name.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>foldwise.Model</b> {heading}</p>'
        f"<p>{escape(ranking.verdict)}</p><table>{''.join(rows)}</table><ul>{findings}</ul></div>"
    )


def _scores(fitted: Fitted) -> str:
    setup, choice, test = fitted.results.setup, fitted.results.ranking.choice, fitted.results.test
    scores = f"{setup.metric} {choice.cv_mean:.4g} +/- {choice.cv_se:.2g} in cross-validation"
    if fitted.decision.shift is not None:
        scores += " before the move to another prevalence"
    tested = (test or {}).get(setup.metric)
    return scores if tested is None else f"{scores}, {tested:.4g} on {setup.test_rows:,} test rows"


def _row(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
