"""How a `Model` and an `Audit` show themselves: a line in a console, tables in a notebook."""

from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

from foldwise.fitted.record import Fitted
from foldwise.fitted.summary import run_summary
from foldwise.models.finding import listed

SHOWN_CANDIDATES = 10


def as_line(fitted: Fitted) -> str:
    target, ranking = fitted.target, fitted.results.ranking
    rivals = sum(standing.tied and standing.name != ranking.chosen for standing in ranking.leaderboard)
    tie = f", tied with {rivals} other{'s' * (rivals > 1)}," if rivals and ranking.choice.tied else ""
    return f"<foldwise.Model: {ranking.chosen}{tie} for {target.name!r} ({target.task}), {_scores(fitted)}>"


def as_html(fitted: Fitted) -> str:
    target, ranking, summary = fitted.target, fitted.results.ranking, run_summary(fitted)
    board = [
        [
            one.name,
            _score(one.cv_mean),
            _score(one.cv_se),
            "chosen" if one.name == ranking.chosen else "tied" * one.tied,
        ]
        for place, one in enumerate(ranking.leaderboard)
        if place < SHOWN_CANDIDATES or one.name == ranking.chosen or one.family == "baseline"
    ]
    said = ranking.verdict
    if ends := summary["test_interval"]:
        said += f" The test score's 95% interval is {_score(ends[0])} to {_score(ends[1])}."
    if (threshold := fitted.decision.rule.threshold) is not None:
        said += f" It answers {summary['positive']!r} above a probability of {threshold:.4g}."
    return _box(
        "Model",
        f"for {target.name!r} ({target.task}): {_scores(fitted)}",
        f"<p>{escape(said)}</p>",
        _table(["model", summary["metric"], "standard error", ""], board),
        _findings(summary),
        "<p>See <code>.report()</code>, <code>.explain()</code> and <code>.leaderboard</code> for more.</p>",
    )


def audit_as_html(summary: Mapping[str, Any]) -> str:
    rows, types = summary["rows"], summary["types"]
    kinds = [[kind, listed([name for name in types if types[name] == kind])] for kind in sorted(set(types.values()))]
    task = summary["task"] + f", positive class {summary['positive']!r}" * (summary["task"] == "binary")
    sizes = f"{rows['train']:,} rows to train and {rows['test']:,} to test"
    heading = f"of {summary['target']!r} ({task}): a {summary['split']['kind']} split, {sizes}"
    return _box("Audit", heading, _table(["type", "columns"], kinds), _findings(summary))


def _findings(summary: Mapping[str, Any]) -> str:
    rows = [[one[key] for key in ("kind", "action", "message", "overrule")] for one in summary["findings"]]
    return _table(["finding", "action", "", "to overrule"], rows) if rows else "<p>The audit found nothing.</p>"


def _box(name: str, heading: str, *parts: str) -> str:
    # Without these classes, notebooks would typeset what stands between two dollar signs in a column's name.
    title = f"<p><b>foldwise.{name}</b> {escape(heading)}</p>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{title}{"".join(parts)}</div>'


def _table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [_row("th", headings), *(_row("td", row) for row in rows)]
    return f"<table><thead>{lines[0]}</thead><tbody>{''.join(lines[1:])}</tbody></table>"


def _score(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= value < 1e12 else f"{value:.4g}"


def _scores(fitted: Fitted) -> str:
    setup, choice, test = fitted.results.setup, fitted.results.ranking.choice, fitted.results.test
    scores = f"{setup.metric} {_score(choice.cv_mean)} +/- {_score(choice.cv_se)} in cross-validation"
    if fitted.decision.shift is not None:
        scores += " before the move to another prevalence"
    tested = (test or {}).get(setup.metric)
    return scores if tested is None else f"{scores}, {_score(tested)} on {setup.test_rows:,} test rows"


def _row(tag: str, cells: Iterable[str]) -> str:
    """Notebooks would set the cells flush right, which suits no sentence."""
    return "<tr>" + "".join(f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"
