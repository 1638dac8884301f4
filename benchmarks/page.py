"""What the report adds to a run, in time and in bytes."""

import re
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import polars as pl

import foldwise as fw
from benchmarks.report import extent, progress, seconds, setting, table
from foldwise.explain import regions

# Rows, columns and classes, with 0 for a regression.
CASES = {
    "binary, 50,000 x 20": (50_000, 20, 2),
    "26 classes, 50,000 x 20": (50_000, 20, 26),
    "regression, 50,000 x 20": (50_000, 20, 0),
    "binary, 500,000 x 8": (500_000, 8, 2),
    "binary, 1,000 x 2,000": (1_000, 2_000, 2),
}
# In a new process, so that the imports and the templates' compilation count, as they do for `--report`.
_WRITE = """
import sys, time, foldwise
model = foldwise.load(sys.argv[1])
start = time.perf_counter()
model.report(sys.argv[2])
print(time.perf_counter() - start)
"""


def noisy_table(rows: int, columns: int, classes: int) -> pl.DataFrame:
    """Noise makes ragged regions, which are the largest to draw."""
    random = np.random.default_rng(0)
    values = random.normal(size=(rows, columns))
    target = values[:, 0] + np.sin(2 * values[:, 1]) + values[:, 2] * values[:, 3] / 2 + random.normal(size=rows)
    if classes:
        codes = np.searchsorted(np.quantile(target, np.arange(1, classes) / classes), target)
        target = np.char.add("class ", codes.astype(str))
    return pl.DataFrame(values).with_columns(target=target)


def _measure(data: pl.DataFrame, threads: int, folder: Path) -> tuple[float, float, float]:
    with patch.object(regions, "draw_regions", wraps=regions.draw_regions) as drawing:
        fw.fit(data, "target", effort="quick", threads=threads).save(folder / "model.fw")
    start = time.perf_counter()
    regions.draw_regions(*drawing.call_args.args)
    drawn = time.perf_counter() - start
    command = [sys.executable, "-c", _WRITE, str(folder / "model.fw"), str(folder / "report.html")]
    page = float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
    return drawn, page, (folder / "report.html").stat().st_size / 1e6


def run(options: Namespace) -> str:
    rows, found, forms = [], [], (seconds, seconds, "{:.2f} MB".format)
    with TemporaryDirectory() as folder:
        for case, shape in CASES.items():
            if re.search(options.only or "", case):
                found.append(_measure(noisy_table(*shape), options.threads, Path(folder)))
                rows.append([case, *(form(value) for form, value in zip(forms, found[-1], strict=True))])
                progress(*rows[-1])
    header = ["table", "regions, inside `fit`", "writing the page", "size"]
    _, writing, size = map(extent, zip(*found, strict=True), forms)
    figure = f"- Writing the page takes {writing}, and it holds {size}."
    return "\n\n".join([setting(options.threads, ["jinja2", "contourpy"]), figure, table(header, rows)])
