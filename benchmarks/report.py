"""Results as Markdown, and their place in the docs."""

import platform
import re
import sys
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from llvmlite import binding
from numba.core.registry import cpu_target

PAGES = Path(__file__).parent.parent / "docs" / "benchmarks"
MARK = "<!-- Written by the benchmark from here on. -->"


def table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    names = list(header)
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (names, ["---"] * len(names), *rows))


def progress(*cells: Any) -> None:
    print(*cells, sep=" | ", file=sys.stderr, flush=True)


def seconds(value: float | None) -> str:
    return "" if value is None else f"{value:.3g} s" if value >= 1 else f"{value * 1000:.3g} ms"


def summary(ratios: dict[str, float]) -> str:
    """It names every case that a peer wins."""
    named = sorted((name for name in ratios if ratios[name] < 1), key=ratios.__getitem__)
    lowest = ", ".join(f"{ratios[name]:.2f}x ({name})" for name in named or [min(ratios, key=ratios.__getitem__)])
    mean = geometric_mean(ratios.values())
    return f"**{mean:.2f}x** in the geometric mean; {'**we lose** at' if named else 'lowest'} {lowest}"


def extent(values: Iterable[float], form: Callable[[float], str]) -> str:
    ordered = sorted(values)
    return f"{form(ordered[0])} to {form(ordered[-1])}"


def setting(threads: int, packages: Iterable[str]) -> str:
    features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    vectors = next((name for name in ("avx512f", "avx2", "neon") if f"+{name}" in features), "generic")
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    machine = f"{binding.get_host_cpu_name()} ({platform.machine()}, compiled for {vectors})"
    return f"{threads} threads on {machine}; {versions}."


def publish(suite: str, text: str) -> None:
    """The items of lists, which sum the suite up, go to its section of the overview; the rest to its own page."""
    figures, cases, heading = [], [], ""
    for paragraph in text.strip().split("\n\n"):
        if paragraph.startswith("- "):
            figures += [f"- {heading}{item[2:]}" for item in paragraph.splitlines()]
        else:
            cases.append(paragraph)
            heading = f"{paragraph.lstrip('# ')}. " if paragraph.startswith("#") else heading
    page, overview = PAGES / f"{suite}.md", PAGES / "README.md"
    page.write_text("\n\n".join([page.read_text("utf-8").partition(MARK)[0].rstrip(), MARK, *cases]) + "\n", "utf-8")
    section = rf"(?m)(^### .*\({suite}\.md\).*\n\n)(- .*\n)+"
    overview.write_text(
        re.sub(section, lambda found: found[1] + "\n".join(figures) + "\n", overview.read_text("utf-8")), "utf-8"
    )
