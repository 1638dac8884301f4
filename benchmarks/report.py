"""Results as Markdown, and their place in the docs."""

import platform
import sys
from collections.abc import Iterable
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
    worst = min(ratios, key=ratios.__getitem__)
    return f"**{geometric_mean(ratios.values()):.2f}x** in the geometric mean; lowest {ratios[worst]:.2f}x ({worst})"


def setting(threads: int, packages: Iterable[str]) -> str:
    features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    vectors = next((name for name in ("avx512f", "avx2", "neon") if f"+{name}" in features), "generic")
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    machine = f"{binding.get_host_cpu_name()} ({platform.machine()}, compiled for {vectors})"
    return f"{threads} threads on {machine}; {versions}."


def publish(suite: str, text: str) -> None:
    """Replace what follows the mark on the suite's page."""
    page = PAGES / f"{suite}.md"
    page.write_text(f"{page.read_text('utf-8').partition(MARK)[0].rstrip()}\n\n{MARK}\n\n{text}\n", "utf-8")
