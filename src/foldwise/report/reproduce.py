"""The Python that gives a model again."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from foldwise.fitted.leaderboard import NAMED
from foldwise.fitted.options import OmittedOption, restored
from foldwise.fitted.record import Fitted

_LONGEST_VALUE = 20_000  # characters; a longer one is asked for, which keeps the page small
_ROLES = ("target", "weight", "group", "time")  # which a refit needs for its own rows too


def file_names(**tables: object) -> dict[str, str]:
    """Of the tables that were given as files. A page is passed on, so it names no folder above the working one."""
    names = {}
    for name, table in tables.items():
        if not isinstance(table, str | PathLike) or table in ("-", Path("-")):
            continue
        path = Path(table)
        if path.anchor and path.is_relative_to(folder := Path.cwd()) and folder != folder.parent:
            path = path.relative_to(folder)
        elif path.anchor:
            first = next((index for index, part in enumerate(path.parts) if set(part) & set("*?[")), -1)
            path = Path(*path.parts[first:])  # its last part, or all of a glob's pattern
        names[name] = path.as_posix()
    return names


def reproduction(fitted: Fitted, rows: bool, files: Mapping[str, str]) -> str:
    """A script, or where the run was given tables, arrays or objects, a function that takes them.

    Either runs as it stands: it uses no name that it does not define.
    """

    def given(name: str) -> str:
        return repr(files[name]) if name in files else name

    sources = {"data": given("data"), "target": repr(fitted.target.name)}
    for name, value in fitted.results.options.items():
        text = repr(restored(value))
        sources[name] = given(name) if isinstance(value, OmittedOption) or len(text) > _LONGEST_VALUE else text
    needed = [name for name, source in sources.items() if source == name]
    arguments = [source if name in ("data", "target") else f"{name}={source}" for name, source in sources.items()]
    lines = ["model = fw.fit(", *(f"    {argument}," for argument in arguments), ")"]

    if fitted.results.is_refit:
        ranking, roles = fitted.results.ranking, [name for name in needed if name in _ROLES]
        needed += ["rows"] * ("rows" not in files) + [f"rows_{name}" for name in roles]
        arguments = [given("rows"), *(f"{name}=rows_{name}" for name in roles)]
        arguments += [f"candidate={ranking.chosen!r}"] * (ranking.prefer == NAMED)
        lines.append(f"model = model.refit({', '.join(arguments)})")
    prevalence = _prevalence(fitted)
    if fitted.results.test is None and prevalence != restored(fitted.results.options.get("prevalence")):
        lines.append(f"model = model.with_prevalence({prevalence})")
    lines.append(f"model.report('report.html'{'' if rows else ', rows=False'})")

    if needed:
        call = f"reproduce({', '.join(needed)})"
        lines = [f"def {call}:", *(f"    {line}" for line in (*lines, "return model")), ""]
        lines += ["# The page holds none of your tables, arrays or objects. Give them as:", f"# model = {call}"]
    return "\n".join(["import foldwise as fw", "", *lines])


def _prevalence(fitted: Fitted) -> list[float] | float | None:
    prevalence, positive = fitted.decision.prevalence, fitted.target.positive
    if prevalence is None or prevalence.real is None:
        return None
    shares = [float(f"{share:.12g}") for share in prevalence.real]
    return shares if positive is None else shares[positive]
